"""A knowledge graph: labels, and splits of triples that index them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, check_choice
from npembed.graph.triples.events import Events
from npembed.graph.triples.sets import deduplicate_triples, find_triple_indices

SPLITS = ("train", "valid", "test")
_MAX_WEIGHT_RATIO = 3.0  # between the factor of any fact and that of the median fact
_MAX_LOG_WEIGHT_STD = 0.3
LINK = "linked_to"  # the relation of a graph that has no column for one


def _make_empty_triples() -> Array:
    return np.empty((0, 3), np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A knowledge graph: labels, and splits of triples that index them. `read_graph` makes one from any source.

    Attributes:
        entities: The label of each entity id.
        relations: The label of each relation id.
        train: An (n, 3) integer array of (head, relation, tail), as `valid` and `test` are.
        valid_false: Triples labelled false, for triple classification, as `test_false` are.
        notes: Messages on what reading skipped or merged.
        weights: By the name of a split, a weight for each of its rows. It scales that fact's loss.
        names: Readable names, by label.
        times: By the name of a split, the time of each of its rows. Either every split with rows has times, or none.
        has_dates: Whether times are seconds since 1970 in UTC. Otherwise they are plain numbers, such as years.

    Raises:
        InputError: If a label is repeated, or an id, a weight or a time is out of range.

    Example:
        >>> import npembed
        >>> graph = npembed.Graph(["Ada", "Bob"], ["knows"], train=[[0, 0, 1]])
        >>> graph.labelled(graph.train)
        [('Ada', 'knows', 'Bob')]
    """

    entities: Sequence[str]
    relations: Sequence[str]
    train: Array
    valid: Array = field(default_factory=_make_empty_triples)
    test: Array = field(default_factory=_make_empty_triples)
    valid_false: Array = field(default_factory=_make_empty_triples)
    test_false: Array = field(default_factory=_make_empty_triples)
    notes: tuple[str, ...] = ()
    weights: dict[str, Array] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    times: dict[str, Array] = field(default_factory=dict)
    has_dates: bool = False

    def __post_init__(self) -> None:
        for kind in ("entities", "relations"):
            labels = list(map(str, getattr(self, kind)))
            if len(set(labels)) < len(labels):
                raise InputError(f"The label {Counter(labels).most_common(1)[0][0]!r} is among the {kind} twice.")
            object.__setattr__(self, kind, labels)
        for split in (*SPLITS, "valid_false", "test_false"):
            object.__setattr__(self, split, self._validate_ids(split, np.asarray(getattr(self, split))))
        object.__setattr__(self, "weights", {split: self._validate_weights(split) for split in self.weights})
        if self.times:
            for split in self.times:
                check_choice("split", split, SPLITS)
            object.__setattr__(self, "times", {split: self._validate_times(split) for split in SPLITS})

    def _validate_times(self, split: str) -> Array:
        times = np.asarray(self.times.get(split, ()), np.float64)
        row_count = len(getattr(self, split))
        if times.shape != (row_count,):
            raise InputError(f"{split} has {row_count:,} triples, but its times have the shape {times.shape}.")
        if not np.isfinite(times).all():
            raise InputError(f"The times of {split} must be finite.")
        return times

    def _validate_weights(self, split: str) -> Array:
        check_choice("split", split, SPLITS)
        weights = np.asarray(self.weights[split], np.float32)
        row_count = len(getattr(self, split))
        if weights.shape != (row_count,):
            raise InputError(f"{split} has {row_count:,} triples, but its weights have the shape {weights.shape}.")
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(f"The weights of {split} must be finite and not negative.")
        return weights

    def _validate_ids(self, split: str, ids: Array) -> Array:
        if ids.size == 0:
            return _make_empty_triples()
        if ids.ndim != 2 or ids.shape[1] != 3 or ids.dtype.kind not in "iu":
            raise InputError(f"{split} must be integers of shape (n, 3), not {ids.dtype} of shape {ids.shape}.")
        # NumPy would wrap a negative id and JAX would clamp a large one.
        limits = np.array([len(self.entities), len(self.relations), len(self.entities)])
        if ids.min() < 0 or any(column.max() >= limit for column, limit in zip(ids.T, limits, strict=True)):
            row, column = np.argwhere((ids < 0) | (ids >= limits))[0]
            raise InputError(
                f"Row {row} of {split} has the {('head', 'relation', 'tail')[column]} id {ids[row, column]}, "
                f"but ids run from 0 to {limits[column] - 1}."
            )
        return ids.astype(np.int32, copy=False)

    def weights_of(self, split: str) -> Array:
        """Return the weight of each row of `split`, or 1 for each if it has none."""
        if split in self.weights:
            return self.weights[split]
        return np.ones(len(getattr(self, split)), np.float32)

    def compute_loss_weights(self) -> Array:
        """Return the factor of each training fact's loss. The factors have the order of the weights, and mean 1.

        The ratio of a weight to the median is compressed into a bounded range and spread. Otherwise a few heavy facts
        would take over training, and the light ones would not be learned. A weight of 0 stays 0.
        """
        weights = self.weights_of("train").astype(np.float64)
        is_positive = weights > 0
        if not is_positive.any():
            raise InputError("Every training fact has the weight 0, so there is nothing to train on.")
        log_weights = np.log(weights[is_positive])
        log_ratios = log_weights - np.median(log_weights)
        log_ratios /= np.hypot(1, log_ratios / np.log(_MAX_WEIGHT_RATIO))
        log_ratios /= max(1, log_ratios.std() / _MAX_LOG_WEIGHT_STD)
        weights[is_positive] = np.exp(log_ratios)
        return (weights / weights.mean()).astype(np.float32)

    def get_events(self, split: str) -> Events:
        """Return the triples of `split` with their times. The graph must have times."""
        return Events(getattr(self, split), self.times[split])

    def select_rows(self, split: str, rows: Array) -> "Graph":
        """Return this graph with only `rows` of `split`, and their weights and times. `rows` is a mask or indices."""

        def select_values(by_split: dict[str, Array]) -> dict[str, Array]:
            return {name: values[rows] if name == split else values for name, values in by_split.items()}

        triples = {split: getattr(self, split)[rows]}
        return replace(self, weights=select_values(self.weights), times=select_values(self.times), **triples)

    def drop_times(self) -> "Graph":
        """Return this graph without times. A triple then occurs once in each split, with its largest weight."""
        if not self.times:
            return self
        triples = {split: deduplicate_triples(getattr(self, split)) for split in SPLITS}
        weights = {split: np.zeros(len(triples[split]), np.float32) for split in self.weights}
        for split, merged in weights.items():
            np.maximum.at(merged, find_triple_indices(getattr(self, split), triples[split]), self.weights[split])
        return replace(self, weights=weights, times={}, has_dates=False, **triples)

    def labelled(self, triples: Array) -> list[tuple[str, str, str]]:
        """Return (n, 3) `triples` of ids, such as `graph.test`, as labels."""
        return [(self.entities[h], self.relations[r], self.entities[t]) for h, r, t in triples.tolist()]

    def __repr__(self) -> str:
        sizes = " / ".join(f"{len(getattr(self, split)):,}" for split in SPLITS)
        return (
            f"Graph({len(self.entities):,} entities, {len(self.relations):,} relations, train / valid / test {sizes})"
        )
