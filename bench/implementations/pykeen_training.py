"""Read a graph and train with PyKEEN, printing the elapsed time and the validation MRR after each epoch."""

import json
import sys
import time
from pathlib import Path

import torch
from pykeen.regularizers import PowerSumRegularizer
from pykeen.training import LCWATrainingLoop, SLCWATrainingLoop
from pykeen.training.callbacks import TrainingCallback
from pykeen.triples import TriplesFactory

from bench.implementations.pykeen import build_model


def compute_validation_mrr(directory, name, model, train):
    """Rank PyKEEN's vectors with npembed's evaluator, which is faster. bench.oracle verifies that they agree."""
    import npembed
    from npembed.models import make_model

    vectors = (x[0]().detach() for x in (model.entity_representations, model.relation_representations))
    entity, relation = ((torch.cat([x.real, x.imag], 1) if x.is_complex() else x).numpy() for x in vectors)
    params = {"entity": entity, "relation": relation[::2], "relation_reciprocal": relation[1::2]}
    labels = (sorted(ids, key=ids.get) for ids in (train.entity_to_id, train.relation_to_id))
    embedding = npembed.Embedding(make_model(name), params, *labels)
    return npembed.evaluate(embedding, directory, split="valid", drop_unseen=True, backend="numpy").mrr


def main(directory, start_time, target_mrr, timeout, settings):
    train = TriplesFactory.from_path(next(Path(directory).glob("train.*")), create_inverse_triples=True)
    init_options = {"std": settings["init"]}
    model_options = {
        f"{kind}_initializer": lambda x: torch.nn.init.normal_(x, **init_options) for kind in ("entity", "relation")
    }
    if "n3" in settings:
        model_options["regularizer"] = PowerSumRegularizer(weight=settings["n3"], p=3)
    model = build_model(settings["model"], train, settings["dim"], loss="crossentropy", **model_options)
    options = {"model": model, "triples_factory": train, "automatic_memory_optimization": False}
    options |= {"optimizer": "adagrad", "optimizer_kwargs": {"lr": settings["rate"]}}
    if negatives := settings.get("negatives"):
        loop = SLCWATrainingLoop(
            negative_sampler_kwargs={"num_negs_per_pos": negatives, "corruption_scheme": ["tail"]}, **options
        )
    else:
        loop = LCWATrainingLoop(**options)

    class ValidationCallback(TrainingCallback):
        excluded_seconds = 0.0

        def post_epoch(self, epoch, epoch_loss, **_):
            now = time.time()
            elapsed = now - start_time - self.excluded_seconds
            mrr = compute_validation_mrr(directory, settings["model"], model, train)
            print(json.dumps([elapsed, mrr]), flush=True)
            if mrr >= target_mrr or elapsed > timeout:
                sys.exit()
            self.excluded_seconds += time.time() - now

    loop.train(
        train,
        num_epochs=1000,
        batch_size=settings["batch"],
        use_tqdm=False,
        callbacks=ValidationCallback(),
        pin_memory=False,
    )


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
