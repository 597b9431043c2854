"""PyKEEN's training loop and evaluator, with regularizers and constraints disabled as for npembed."""

import inspect
import logging
import time

import numpy as np
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import model_resolver
from pykeen.regularizers import NoRegularizer
from pykeen.training import LCWATrainingLoop, SLCWATrainingLoop
from pykeen.training.callbacks import TrainingCallback
from pykeen.triples import CoreTriplesFactory

from bench.support.measure import acquire_timing_lock, measure_throughput
from bench.support.workloads import BATCH_SIZE, sample_batches

logging.getLogger("pykeen").setLevel(logging.ERROR)
logging.getLogger("torch_max_mem").setLevel(logging.ERROR)


def build_model(name, factory, dim, **options):
    model = model_resolver.lookup(name)
    base_options = {"regularizer": NoRegularizer(), "entity_constrainer": None, "scoring_fct_norm": 2}
    base_options |= {"relation_regularizer": NoRegularizer()}
    supported_options = {
        key: value for key, value in base_options.items() if key in inspect.signature(model).parameters
    }
    # PyKEEN's dimension counts complex numbers, and npembed's counts floats.
    return model(
        triples_factory=factory,
        embedding_dim=dim // 2 if name == "complex" else dim,
        random_seed=0,
        **(supported_options | options),
    )


class BatchTimer(TrainingCallback):
    def __init__(self):
        super().__init__()
        self.times = []

    def post_batch(self, **_):
        acquire_timing_lock()
        self.times.append(time.perf_counter())


def measure_workload(workload, dataset, device):
    is_slow = device == "cpu" and (workload.negatives != 1 or workload.model == "ntn" or dataset.entity_count > 10**5)
    sample = torch.from_numpy(sample_batches(dataset, 5 if is_slow else 25)).long()
    factory = CoreTriplesFactory(sample, dataset.entity_count, dataset.relation_count)
    model = build_model(
        workload.model, factory, workload.dim, loss="marginranking" if workload.negatives else "crossentropy"
    ).to(device)
    if workload.negatives is None:
        test_count = (
            {"ntn": 2, "transh": 24, "transe": 64}.get(workload.model, 256)
            * 14_500
            // max(dataset.entity_count, 14_500)
        )
        test_count = max(test_count, 8) if device == "cpu" else 4096
        test, known_triples = torch.from_numpy(dataset.test[:test_count]).long(), torch.from_numpy(dataset.train).long()
        options = {"additional_filter_triples": [known_triples], "use_tqdm": False}
        options["batch_size"] = (
            {"ntn": 1, "transh": 2, "transe": 2}.get(workload.model, 128) if device == "cpu" else 128
        )
        options["batch_size"] = max(1, options["batch_size"] * 14_500 // max(dataset.entity_count, 14_500))
        return measure_throughput(lambda: RankBasedEvaluator().evaluate(model, test, **options), 2 * len(test))
    options = {
        "model": model,
        "triples_factory": factory,
        "optimizer": "adagrad",
        "automatic_memory_optimization": False,
    }
    if workload.negatives:
        loop = SLCWATrainingLoop(negative_sampler_kwargs={"num_negs_per_pos": workload.negatives}, **options)
    else:
        loop = LCWATrainingLoop(**options)
    timer = BatchTimer()
    loop.train(factory, num_epochs=1, batch_size=BATCH_SIZE, use_tqdm=False, callbacks=timer, pin_memory=False)
    return BATCH_SIZE / np.median(np.diff(timer.times))
