"""Cross-validation over every cell of a small graph's tensor, as in the RESCAL and LFM papers."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Unpack

import numpy as np

from npembed.core.arrays import Array, softmax, unit_vjp
from npembed.core.errors import InputError, check_choice, check_count
from npembed.core.results import Results
from npembed.graph.fitting import train
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import extend_labels
from npembed.graph.options import TrainOptions
from npembed.graph.predictor import Predictor, compute_checked_scores
from npembed.graph.reading.read import read_graph
from npembed.graph.tasks.calibration import fit_calibration
from npembed.graph.tasks.metrics import auc_pr, log_likelihood
from npembed.models import Model

_MAX_CELL_COUNT = 5 * 10**7
# Each acts on the scores of one pair of entities under all relations.
_NORMALIZATIONS = {"none": lambda scores: scores, "length": lambda scores: unit_vjp(scores)[0], "softmax": softmax}


class FoldMetrics(NamedTuple):
    """The metrics of one fold."""

    fold: int
    auc_pr: float
    log_likelihood: float  # per cell, in nats


class CrossValidationResults(Results[FoldMetrics]):
    """A row for each fold, with the means as attributes."""

    @property
    def auc_pr(self) -> float:
        """The mean area under the precision-recall curve."""
        return float(np.mean([fold.auc_pr for fold in self]))

    @property
    def log_likelihood(self) -> float:
        """The mean log-likelihood per cell."""
        return float(np.mean([fold.log_likelihood for fold in self]))


def cross_validate_cells(
    graph: Graph | Any,
    model: str | Model = "rescal-als",
    recipe: str = "default",
    *,
    folds: int = 10,
    runs: int | None = None,
    normalise: str = "none",
    **options: Unpack[TrainOptions],
) -> CrossValidationResults:
    """Set each fold of the cells to false, `train` on the rest, and score the fold.

    The facts of all splits are pooled, and every other cell is treated as false. For the log-likelihood, each half of
    a fold is calibrated on the other.

    Args:
        graph: Anything that `read_graph` reads, with up to 50 million cells.
        model: As for `train`, as `recipe` and `options` are.
        folds: The number of folds.
        runs: Stop after this many folds.
        normalise: "length" or "softmax" rescales a pair's scores across relations. It suits one relation per pair.

    Returns:
        A row for each fold, with the means as `auc_pr` and `log_likelihood`.

    Raises:
        InputError: If the tensor is too large, or has too few facts for the folds.

    Example:
        >>> from npembed.graph.tasks import cross_validate_cells
        >>> len(cross_validate_cells("family", runs=1, dim=10, epochs=2))
        1
    """
    graph = read_graph(graph)
    check_count("folds", folds, 2)
    check_count("runs", folds if runs is None else runs)
    check_choice("normalization", normalise, _NORMALIZATIONS)
    results = CrossValidationResults()
    for fold_number, (tensor, cells) in enumerate(split_cells(graph, folds, options.get("seed", 0)), 1):
        train_tensor = tensor.copy()
        train_tensor.flat[cells] = False
        train_graph = Graph(graph.entities, graph.relations, np.argwhere(train_tensor)[:, [0, 2, 1]])
        embedding = train(train_graph, model, recipe, **options)
        scores = _NORMALIZATIONS[normalise](_score_all_cells(embedding, graph))
        results.append(FoldMetrics(fold_number, *evaluate_cells(tensor, cells, scores)))
        if fold_number == runs:
            break
    results.title = f"AUC-PR {results.auc_pr:.4f}, log-likelihood {results.log_likelihood:.4f}, by fold:"
    return results


def split_cells(graph: Graph, fold_count: int, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yield the (head, tail, relation) tensor with each fold's shuffled flat indices. The folds are stratified."""
    check_count("seed", seed, 0)
    shape = len(graph.entities), len(graph.entities), len(graph.relations)
    if (cell_count := shape[0] * shape[1] * shape[2]) > _MAX_CELL_COUNT:
        raise InputError(
            f"The tensor has {cell_count:,} cells, and the limit is {_MAX_CELL_COUNT:,}. Use `evaluate` instead."
        )
    tensor = np.zeros(shape, bool)
    facts = np.concatenate([getattr(graph, name) for name in SPLITS])
    tensor[facts[:, 0], facts[:, 2], facts[:, 1]] = True
    generator = np.random.default_rng(seed)
    true_cells, false_cells = (generator.permutation(np.flatnonzero(tensor == value)) for value in (True, False))
    if min(len(true_cells), len(false_cells)) < 2 * fold_count:
        raise InputError(
            f"{fold_count} folds need {2 * fold_count} true and as many false cells, "
            f"but there are {len(true_cells)} and {len(false_cells)}."
        )
    for fold in range(fold_count):
        yield tensor, np.concatenate([true_cells[fold::fold_count], false_cells[fold::fold_count]])


def evaluate_cells(tensor: Array, cells: Array, scores: Array) -> tuple[float, float]:
    """Return the AUC-PR and the log-likelihood of the tensor `scores` at the flat indices `cells`."""
    truth = tensor.flat[cells]
    scores = scores.flat[cells].astype(np.float64)
    relations = cells % tensor.shape[2]
    logits = np.empty(len(cells))
    halves = (slice(0, None, 2), slice(1, None, 2))
    for scored_half, fitting_half in (halves, halves[::-1]):
        calibration = fit_calibration(
            truth[fitting_half], scores[fitting_half], relations[fitting_half], tensor.shape[2]
        )
        logits[scored_half] = calibration.compute_logits(scores[scored_half], relations[scored_half])
    return auc_pr(truth, scores), log_likelihood(truth, logits)


def _score_all_cells(embedding: Predictor, graph: Graph) -> Array:
    """Return (head, tail, relation) scores in the graph's ids. Labels missing from the model score lowest."""
    entities = extend_labels(graph.entities, embedding.entities)[1]
    scores = np.full((len(graph.entities), len(graph.entities), len(graph.relations)), np.nan)
    for model_relation, relation in enumerate(extend_labels(graph.relations, embedding.relations)[1].tolist()):
        queries = np.stack(np.broadcast_arrays(np.arange(len(entities)), model_relation), axis=1)
        tail_scores = compute_checked_scores(embedding, queries, "tail")
        head_scores = compute_checked_scores(embedding, queries, "head")
        scores[entities[:, None], entities, relation] = (tail_scores + head_scores.T) / 2
    return np.nan_to_num(scores, copy=False, nan=np.nanmin(scores))
