"""The workloads on npembed."""

from functools import partial

import numpy as np

import npembed
from bench.support.measure import acquire_timing_lock, measure_throughput
from bench.support.workloads import BATCH_SIZE
from npembed.core.backend_choice import choose_backend
from npembed.graph.labels import get_triple_ids
from npembed.graph.ranking.validation import MrrValidator
from npembed.graph.recipes.resolve import resolve_recipe
from npembed.graph.recipes.size import GraphSize
from npembed.graph.scoring.scorer import Scorer
from npembed.graph.settings import TrainingSettings
from npembed.graph.training.initialization import InitialRows
from npembed.graph.training.setup import build_trainer

BASE_OPTIONS = {"batch_size": BATCH_SIZE, "penalty": "none", "relation_prediction": 0, "init_scale": 0.1}


def make_graph(dataset):
    labels = (list(map(str, range(count))) for count in dataset[:2])
    return npembed.Graph(*labels, dataset.train, test=dataset.test)


def get_train_options(workload):
    """Return the options with which `npembed.train` runs exactly `workload`."""
    options = {"dim": workload.dim, "reciprocal": False, "sampling": "uniform", "frequency_weighting": False}
    if workload.model in ("transh", "transe"):
        options["norm"] = "squared" if workload.model == "transh" else "l2"
    if workload.negatives:
        options |= {"loss": "margin", "negatives": workload.negatives, "shared_negatives": workload.shared_negatives}
    return BASE_OPTIONS | {"negatives": "all", "precision": workload.precision} | options


def make_untrained_embedding(workload, dataset):
    graph = make_graph(dataset._replace(test=dataset.ranking_triples))
    options = get_train_options(workload._replace(negatives=1))
    return npembed.train(graph, workload.model, epochs=0, backend="numpy", **options), graph


def measure_training(dataset, model, **options):
    """Return positive triples per second of the trainer that `npembed.train` builds, including sampling."""
    size = GraphSize(dataset.entity_count, dataset.relation_count, len(dataset.train))
    model, settings = resolve_recipe(model, "default", size, BASE_OPTIONS | options)
    trainer, plan = build_trainer(make_graph(dataset), model, settings, InitialRows())
    triples_per_step = len(dataset.train) * (2 if settings.sampling == "both" else 1) / plan.step_count
    step_count = plan.steps_per_call if trainer.backend.name == "jax" else 4  # NumPy gains nothing from long calls
    return measure_throughput(lambda: float(trainer.run_steps(step_count)), step_count * triples_per_step)


def measure_workload(workload, dataset, backend):
    if workload.negatives is not None:
        return measure_training(dataset, workload.model, backend=backend, **get_train_options(workload))
    embedding, graph = make_untrained_embedding(workload, dataset)
    return measure_throughput(lambda: npembed.evaluate(embedding, graph, backend=backend), 2 * len(graph.test))


# For a GPU. Each returns its throughput and the peak device memory in MB.


def _add_peak_memory(throughput):
    import jax

    return throughput, jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20


def measure_gpu_training(workload, dataset):
    """Measure the median epoch of a complete call of `npembed.train`."""
    options = {
        "backend": "jax",
        "epochs": 5 if workload.shared_negatives else 25,
        "averaging": False,
        "validate_every": 0,
    }
    options |= {"on_epoch": lambda _: acquire_timing_lock(), "progress": False, **get_train_options(workload)}
    history = npembed.train(make_graph(dataset), workload.model, **options).history
    return _add_peak_memory(len(dataset.train) / np.median(np.diff([epoch.seconds for epoch in history])))


def measure_gpu_ranking(workload, dataset):
    return _add_peak_memory(measure_workload(workload, dataset, "jax"))


def measure_gpu_validation(workload, dataset):
    """Measure ranking as in validation, with the entity table on the device and the answer index built."""
    (embedding, graph), backend = make_untrained_embedding(workload, dataset), choose_backend("jax")
    params = embedding.params | {"entity": backend.put(embedding.params["entity"])}
    test = get_triple_ids(embedding, graph.labelled(graph.test))
    validation_graph = npembed.Graph(embedding.entities, embedding.relations, embedding.facts, test)
    validation = MrrValidator(validation_graph, len(test), backend, TrainingSettings.memory_budget)
    scorer = partial(Scorer, embedding.model, params, len(embedding.entities), backend)
    return _add_peak_memory(measure_throughput(lambda: validation.compute_mrr(scorer()), 2 * len(test)))


def measure_softmax_mrr(directory, precision):
    graph = npembed.read_graph(directory)
    options = {"dim": 200, "negatives": "all", "precision": precision, "backend": "jax", "progress": False}
    models = (npembed.train(graph, "distmult", seed=seed, **options) for seed in range(3))
    return [npembed.evaluate(model, graph, split="valid", backend="jax").mrr for model in models]
