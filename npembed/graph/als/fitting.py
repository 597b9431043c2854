"""An ALS run: iterate until the loss converges, and keep the epoch with the best validation MRR."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array, Triples
from npembed.core.backend import Backend
from npembed.core.backend_choice import choose_backend
from npembed.core.epochs import EpochResult, run_epochs
from npembed.core.errors import InputError
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.progress import defer_interrupts, show_progress_bar
from npembed.core.random import sample_normal_rows
from npembed.core.stopping import EarlyStopping
from npembed.core.updates import Params
from npembed.graph.als import equations
from npembed.graph.als.settings import AlsSettings, resolve_als_settings
from npembed.graph.als.tensor import SparseTensor, build_tensor
from npembed.graph.embedding import Embedding
from npembed.graph.graph import Graph
from npembed.graph.ranking.validation import MrrValidator
from npembed.graph.recipes.size import GraphSize
from npembed.graph.scoring.scorer import Scorer, check_finite
from npembed.graph.trained import EpochRecord
from npembed.graph.triples.sets import deduplicate_triples, find_triple_indices
from npembed.graph.triples.statistics import compute_degrees
from npembed.models import RESCAL

_ZERO_SCORE_THRESHOLD = 1e-6  # on the largest possible score, where a fact's target is 1


class _Iterate(NamedTuple):
    params: Params
    loss: float


def fit_als(
    graph: Graph,
    model: str,
    recipe: str,
    *,
    pretrained: Any = None,
    freeze: bool = False,
    checkpoint: Any = None,
    resume: bool = False,
    progress: bool | None = None,
    on_epoch: Callable[[EpochRecord], object] | None = None,
    **options: Any,
) -> Embedding:
    """Run `train(graph, "rescal-als")`. The loss in the history is 2 × the objective / facts, which is 1 for A = 0."""
    if checkpoint or resume or freeze or pretrained is not None:
        raise InputError(f"{model} supports neither pre-trained vectors nor a checkpoint. Omit them, or train rescal.")
    facts = deduplicate_triples(graph.train)
    fact_indices = find_triple_indices(facts, graph.train)
    size = GraphSize(len(graph.entities), len(graph.relations), len(facts))
    settings = resolve_als_settings(recipe, size, options)
    # A cell's squared error grows with the square of its value, so the root of a weight scales its loss.
    values = np.sqrt(graph.compute_loss_weights()[fact_indices]).astype(settings.dtype)
    scales = _compute_entity_scales(facts, size.entity_count, settings)
    values /= scales[facts[:, 0]] * scales[facts[:, 2]]
    run = _AlsRun(graph, size, settings, scales)
    run.fit_tensor(build_tensor(facts, values), progress, on_epoch)

    # A settings file is also read for gradient training, so an option of ALS alone is stored only if it is in use.
    is_default = {
        name: getattr(settings, name) == getattr(AlsSettings, name) for name in ("tolerance", "degree_weighting")
    }
    stored_settings = {"model": model} | {
        name: value for name, value in asdict(settings).items() if not is_default.get(name)
    }
    embedding = Embedding(
        RESCAL(),
        run.best_params,
        graph.entities,
        graph.relations,
        facts=facts,
        fact_weights=graph.weights_of("train")[fact_indices] if graph.weights else None,
        settings=stored_settings,
        history=run.history,
        epoch=run.stopping.best_epoch or len(run.history),
    )
    embedding.interrupted = run.is_interrupted
    return embedding


def _compute_entity_scales(facts: Triples, entity_count: int, settings: AlsSettings) -> Array:
    """Return s. Fitting X[h, t] / (s[h] s[t]), and then multiplying A by s, weights a cell by 1 / (s[h] s[t])²."""
    degrees = np.maximum(compute_degrees(facts, entity_count), 1)
    return ((degrees / degrees.mean()) ** (settings.degree_weighting / 2)).astype(settings.dtype)


class _AlsRun:
    """The state of a run. `fit_tensor` fills `history`, and sets `best_params` and `is_interrupted`."""

    def __init__(self, graph: Graph, size: GraphSize, settings: AlsSettings, entity_scales: Array) -> None:
        self._entity_scales = entity_scales
        self._size = size
        self._settings = settings
        self._backend = _choose_als_backend(size, settings)
        validation_size = settings.validation_size if settings.validate_every else 0
        self._validator = MrrValidator(graph, validation_size, self._backend, settings.memory_budget)
        self._start_time = time.perf_counter()
        self.stopping = EarlyStopping(settings.patience)
        self.history: list[EpochRecord] = []
        self.best_params: Params = {}
        self.is_interrupted = False

    def fit_tensor(
        self, tensor: SparseTensor, progress: bool | None, on_epoch: Callable[[EpochRecord], object] | None
    ) -> None:
        """Run epochs until convergence, early stopping, Ctrl-C, or `on_epoch` returning True."""
        settings = self._settings
        stopping = self.stopping
        iterates = _iter_iterates(tensor, self._size, settings, self._backend, self._entity_scales)
        current: _Iterate
        is_last_epoch = False

        def train_epoch(epoch: int) -> float:
            nonlocal current, is_last_epoch
            previous_loss = current.loss
            current = next(iterates)
            has_converged = abs(previous_loss - current.loss) < settings.tolerance
            is_last_epoch = epoch == settings.epochs or has_converged or interrupt.is_set()
            return current.loss

        def validate_epoch(epoch: int) -> float | None:
            if not self._validator or not (is_last_epoch or epoch % settings.validate_every == 0):
                return None
            scorer = Scorer(RESCAL(), current.params, self._size.entity_count, NumpyBackend())
            return self._validator.compute_mrr(scorer)

        def record_epoch(result: EpochResult) -> bool:
            if result.is_best or stopping.best_epoch is None:
                self.best_params = current.params
            self.history.append(
                EpochRecord(result.epoch, result.loss, result.metric, time.perf_counter() - self._start_time)
            )
            report(result.epoch, self.history[-1].format_progress(settings.epochs))
            return (on_epoch is not None and on_epoch(self.history[-1]) is True) or is_last_epoch

        with defer_interrupts() as interrupt, show_progress_bar(settings.epochs, progress) as report:
            current = next(iterates)
            self.best_params = current.params
            epochs = range(1, settings.epochs + 1)
            run_epochs(epochs, train_epoch, validate=validate_epoch, stopping=stopping, on_epoch_end=record_epoch)
        self.is_interrupted = interrupt.is_set()


def _iter_iterates(
    tensor: SparseTensor, size: GraphSize, settings: AlsSettings, backend: Backend, entity_scales: Array
) -> Iterator[_Iterate]:
    """Yield the parameters and the loss after initialization, and then after each epoch."""
    subspace_size = equations.choose_subspace_size(size.entity_count, settings.dim)
    random_basis = sample_normal_rows(
        settings.seed, "entity", range(size.entity_count), (subspace_size,), settings.dtype
    )
    A = backend.put(equations.compute_leading_eigenvectors(tensor, random_basis, settings.dim))
    del random_basis  # as large as A, and a generator keeps its locals
    penalty = backend.put(np.asarray(settings.penalty_weight, settings.dtype))
    tensor = SparseTensor(*map(backend.put, tensor))
    with backend.make_context():
        update_relations = backend.compile(equations.update_relations, static=2)
        R, objective = update_relations(backend, size.relation_count, tensor, A, penalty)
    while True:
        params = {"entity": backend.get(A) * entity_scales[:, None], "relation": np.array(backend.get(R))}
        loss = float(check_finite(backend.get(objective), "The loss of ALS")) * 2 / size.triple_count
        max_score = float(np.vecdot(params["entity"], params["entity"]).max() * np.linalg.norm(params["relation"]))
        if max_score < _ZERO_SCORE_THRESHOLD:
            raise InputError(
                f"penalty_weight {settings.penalty_weight:g} shrinks every score to zero on this graph. Lower it."
            )
        yield _Iterate(params, loss)
        with backend.make_context():
            A, R, objective = backend.compile(equations.update_factors, static=1)(backend, tensor, A, R, penalty)


def _choose_als_backend(size: GraphSize, settings: AlsSettings) -> Backend:
    """Return the fastest backend for the run, or raise InputError if the run does not fit in its memory."""
    dim = settings.dim
    flops = 2 * dim**2 * (3 * size.triple_count + 3 * size.entity_count + 8 * size.relation_count * dim)
    seconds = min(settings.epochs, 30) * (flops * 1e-11 + size.triple_count * dim * 1e-8)
    # The solves amplify the error of reduced-precision products.
    backend = choose_backend(settings.backend, settings.dtype, numpy_seconds=seconds, precision="highest")
    float_count = dim * (6 * size.entity_count + 6 * size.relation_count * dim + 4 * dim)
    required_bytes = np.dtype(settings.dtype).itemsize * float_count
    if required_bytes > backend.get_memory_bytes():
        raise InputError(
            f"rescal-als at dim {dim:,} needs about {required_bytes / 1e9:,.0f} GB on this graph, but "
            f"{backend.get_memory_bytes() / 1e9:,.0f} GB are available. Lower dim."
        )
    return backend
