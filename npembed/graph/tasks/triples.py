"""Triple classification (Socher et al. 2013): predict whether a triple is true, and with what probability."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array, sigmoid
from npembed.core.errors import InputError, check_count
from npembed.core.results import Results
from npembed.graph.graph import SPLITS
from npembed.graph.labels import get_triple_ids
from npembed.graph.matching import read_graph_for
from npembed.graph.predictor import as_predictor
from npembed.graph.tasks.calibration import find_best_threshold, fit_calibration
from npembed.graph.tasks.metrics import calibration_error, log_likelihood
from npembed.graph.tasks.scores import convert_to_model_ids, is_seen, score_triples
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.sets import contains_triples

_MIN_CLASS_SIZE = 5  # of positives and of negatives, for a relation to get a separate threshold
_MAX_CORRUPTION_ATTEMPTS = 20


class ClassificationMetrics(NamedTuple):
    """The metrics of a group of test triples, whose number is `triples`."""

    group: str
    triples: int
    accuracy: float
    log_likelihood: float
    calibration_error: float


class TripleClassifier:
    """A threshold and a probability curve for each relation, fitted on the validation split of `graph`.

    If that split has no negatives, one is generated from each positive. Probabilities are calibrated for the
    validation distribution, in which about half of the triples are then true.

    Args:
        embedding: A trained model, or any other predictor.
        graph: Anything that `read_graph` reads.
        seed: The seed of the generated negatives.

    Raises:
        InputError: If the validation split has no positives or no negatives that the model can score.

    Example:
        >>> import npembed
        >>> from npembed.graph.tasks import TripleClassifier
        >>> classifier = TripleClassifier(npembed.train("family", dim=32, epochs=6), "family")
        >>> classifier.predict([("Ada", "mother", "Priya")]).tolist()
        [True]
    """

    def __init__(self, embedding: Any, graph: Any, *, seed: int = 0) -> None:
        check_count("seed", seed, 0)
        self.embedding = embedding = as_predictor(embedding)
        self._seed = seed
        triples, truth, _ = self._load_examples(graph, "valid")
        has_labels = is_seen(embedding, triples)
        self._unseen_logit = float(np.log((truth[~has_labels].sum() + 1) / ((~truth[~has_labels]).sum() + 1)))
        triples = triples[has_labels]
        truth = truth[has_labels]
        if truth.all() or not truth.any():
            raise InputError("graph.valid must have both true and false triples whose labels are in the model.")
        scores = score_triples(embedding, triples)
        relations = triples[:, 1]
        self._calibration = fit_calibration(truth, scores, relations, len(embedding.relations))
        global_threshold = find_best_threshold(truth, scores, float(np.median(scores)))
        self._thresholds = np.full(len(embedding.relations), global_threshold)
        for relation, rows in group_indices(relations):
            if min(truth[rows].sum(), (~truth[rows]).sum()) >= _MIN_CLASS_SIZE:
                fallback = global_threshold if np.isfinite(global_threshold) else 0.0
                self._thresholds[relation] = find_best_threshold(truth[rows], scores[rows], fallback)

    @property
    def thresholds(self) -> dict[str, float]:
        """The score above which a relation's triples count as true. Relations rare in validation share one."""
        return dict(zip(self.embedding.relations, self._thresholds.tolist(), strict=True))

    def predict(self, triples: Iterable[Sequence[str]]) -> Array:
        """Return whether each (head, relation, tail) scores above its relation's threshold."""
        return self._classify_ids(get_triple_ids(self.embedding, triples))[0]

    def probability(self, triples: Iterable[Sequence[str]]) -> Array:
        """Return the calibrated probability that each (head, relation, tail) is true."""
        return sigmoid(self._classify_ids(get_triple_ids(self.embedding, triples))[1])

    def evaluate(self, graph: Any) -> Results[ClassificationMetrics]:
        """Return the metrics on the test split of `graph`: for all triples, and then by relation.

        A triple with a label that is not in the model gets the majority class of such triples in validation.
        """
        triples, truth, source = self._load_examples(graph, "test")
        predictions, logits = self._classify_ids(triples)

        def compute_metrics(group: str, rows: Array) -> ClassificationMetrics:
            return ClassificationMetrics(
                group,
                len(rows),
                float(np.mean(predictions[rows] == truth[rows])),
                log_likelihood(truth[rows], logits[rows]),
                calibration_error(truth[rows], sigmoid(logits[rows])),
            )

        names = self.embedding.relations
        by_relation = [compute_metrics(names[r], rows) for r, rows in group_indices(triples[:, 1]) if r < len(names)]
        title = f"{truth.sum():,} true test triples and {(~truth).sum():,} {source} false ones"
        if unseen_count := int((~is_seen(self.embedding, triples)).sum()):
            title += f"; {unseen_count:,} have labels the model lacks"
        return Results([compute_metrics("all", np.arange(len(truth))), *by_relation], title)

    def _classify_ids(self, triples: Array) -> tuple[Array, Array]:
        """Return the predicted class and the logit of each of `triples`."""
        has_labels = is_seen(self.embedding, triples)
        scores = score_triples(self.embedding, triples[has_labels])
        relations = triples[has_labels, 1]
        logits = np.full(len(triples), self._unseen_logit)
        predictions = logits > 0
        logits[has_labels] = self._calibration.compute_logits(scores, relations)
        predictions[has_labels] = scores > self._thresholds[relations]
        return predictions, logits

    def _load_examples(self, source: Any, split: str) -> tuple[Array, Array, str]:
        """Return the triples of `split` in the model's ids, whether each is true, and the origin of the negatives."""
        graph = read_graph_for(self.embedding, source).drop_times()
        # Fitting must not read the test split, even to filter negatives.
        visible_facts = [getattr(graph, name) for name in SPLITS[: SPLITS.index(split) + 1]]
        negatives, *visible_facts = convert_to_model_ids(
            self.embedding, graph, getattr(graph, f"{split}_false"), *visible_facts
        )
        positives = visible_facts[-1]
        if self.embedding.facts is not None:
            positives = positives[~contains_triples(positives, self.embedding.facts)]
            visible_facts.append(self.embedding.facts)
        if not len(positives):
            raise InputError(
                f"The graph has no {split} triples that the model did not train on. Split it before training."
            )
        has_negatives = len(negatives) > 0
        if not has_negatives:
            negatives = _corrupt_triples(
                positives, np.concatenate(visible_facts), np.random.default_rng([self._seed, SPLITS.index(split)])
            )
        return (
            np.concatenate([positives, negatives]),
            np.arange(len(positives) + len(negatives)) < len(positives),
            "given" if has_negatives else "generated",
        )


def _corrupt_triples(positives: Array, known: Array, generator: np.random.Generator) -> Array:
    """Return a negative outside `known` for each positive, with a head or tail from another fact of its relation."""
    known = known[np.argsort(known[:, 1], kind="stable")]
    batches = []
    for _ in range(_MAX_CORRUPTION_ATTEMPTS):
        start, stop = (known[:, 1].searchsorted(positives[:, 1], side) for side in ("left", "right"))
        column = 2 * generator.integers(2, size=len(positives))
        negatives = positives.copy()
        negatives[np.arange(len(positives)), column] = known[generator.integers(start, stop), column]
        is_known = contains_triples(negatives, known)
        batches.append(negatives[~is_known])
        if not len(positives := positives[is_known]):
            break
    return np.concatenate(batches)
