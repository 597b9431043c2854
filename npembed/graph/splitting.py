"""`split`: hold out triples for validation and testing."""

from collections.abc import Collection
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.errors import InputError, check_choice, check_count, format_option
from npembed.graph.graph import Graph
from npembed.graph.labels import compute_relation_mask
from npembed.graph.reading.edges import Facts
from npembed.graph.reading.read import read_graph
from npembed.graph.triples.holdout_pool import HoldoutPool
from npembed.graph.triples.redundancy import group_redundant_facts
from npembed.graph.triples.sets import contains_triples, deduplicate_triples, find_triple_indices
from npembed.graph.triples.time_cuts import find_head_cuts, find_time_cuts
from npembed.io.table_reader import format_count

SPLIT_METHODS = ("time", "latest", "random")
MIN_HOLDOUT_SIZE = 5
_MAX_HOLDOUT_SIZE = 5000  # triples in each of valid and test


def split(
    source: Any,
    valid: float = 0.1,
    test: float = 0.1,
    seed: int = 0,
    *,
    relations: str | Collection[str] | None = None,
    by: str | None = None,
) -> Graph:
    """Split a graph into train, valid and test: chronologically if it has times, and otherwise at random.

    At random, every entity and relation stays in train. A fact is held out together with its mirror, (b, r, a) for
    (a, r, b), and with its inverse or duplicate under any relation that is mostly redundant with r, so that no answer
    leaks. By time, events with one timestamp stay together, so sizes are approximate, and entities may be new.

    Args:
        source: A graph, or anything that `read_graph` reads.
        valid: A fraction below 1, or a number of triples. With 0, the graph's valid split is unchanged; otherwise it
            is pooled with train and redrawn.
        test: The same, for the test split.
        seed: The random seed.
        relations: Hold out only facts of these relations. Sizes then refer to those facts. By time, the later events
            of other relations leave train too.
        by: "time" for the latest events of the graph, "latest" for those of each head, or "random", which drops the
            times. The default is "time", unless the graph has no times or only one.

    Returns:
        A graph with the same labels. Facts keep their weights and times, and false triples are divided among the
        drawn splits.

    Raises:
        InputError: If too few facts can be held out. The message gives the maximum, or the cause.

    Example:
        >>> import npembed
        >>> npembed.split("family", valid=50, test=100)
        Graph(288 entities, 6 relations, train / valid / test ... / 50 / 100)
    """
    graph = read_graph(source)
    check_count("seed", seed, 0)
    by = _resolve_method(graph, by)
    if by == "random":
        graph = graph.drop_times()
    requested = {"valid": _validate_size("valid", valid), "test": _validate_size("test", test)}
    drawn = [name for name, size in requested.items() if size]
    facts = _pool_facts(graph, ["train", *drawn])
    is_target = compute_relation_mask(facts.triples, graph.relations, relations)
    sizes = [int(size) if size >= 1 else max(1, round(size * is_target.sum())) for size in requested.values() if size]
    if not drawn:
        return _replace_splits(graph, facts, {"train": np.arange(len(is_target))})

    generator = np.random.default_rng(seed)
    if facts.times is None:
        # A fact that is also in the unchanged split must not be held out a second time.
        is_pinned = np.zeros(len(is_target), bool)
        for name in requested.keys() - drawn:
            is_pinned |= contains_triples(facts.triples, getattr(graph, name))
        held_out_rows = HoldoutPool(facts.triples, is_target, is_pinned).draw_splits(sizes, generator)
    else:
        held_out_rows = _select_late_rows(facts.triples[:, 0], facts.times, is_target, sizes, by)
    train_rows = np.delete(np.arange(len(is_target)), np.concatenate(held_out_rows))
    graph = _replace_splits(graph, facts, {"train": train_rows} | dict(zip(drawn, held_out_rows, strict=True)))
    if by == "time" and "valid" not in drawn:
        _check_valid_is_between(graph)
    negatives = np.concatenate([getattr(graph, f"{name}_false") for name in drawn])
    negatives = generator.permutation(deduplicate_triples(negatives))
    boundaries = np.cumsum(sizes[:-1], dtype=int) * len(negatives) // sum(sizes)
    false_parts = zip(drawn, np.split(negatives, boundaries), strict=True)
    changes: dict[str, Any] = {f"{name}_false": part for name, part in false_parts}
    return replace(graph, **changes)


def drop_constant_times(graph: Graph) -> Graph:
    """Return `graph`, without its times if they are all equal and so give no order."""
    times = [split_times for split_times in graph.times.values() if len(split_times)]
    return graph if any((split_times != times[0][0]).any() for split_times in times) else graph.drop_times()


def _resolve_method(graph: Graph, by: str | None) -> str:
    if by is None:
        return "time" if drop_constant_times(graph).times else "random"
    check_choice("split method", by, SPLIT_METHODS)
    if by != "random" and not graph.times:
        raise InputError(
            f"{format_option('by', by)} requires times, but the graph has none. "
            f"Select their column, as in {format_option('columns', 'head=1,tail=2,time=3')}."
        )
    return by


def _pool_facts(graph: Graph, names: list[str]) -> Facts:
    """Return the distinct facts of the splits `names`, each with the weight of its first occurrence."""
    pooled = Facts(
        np.concatenate([getattr(graph, name) for name in names]),
        np.concatenate([graph.weights_of(name) for name in names]) if graph.weights else None,
        np.concatenate([graph.times[name] for name in names]) if graph.times else None,
    )
    keys = pooled.to_keyed_triples()
    unique_keys = deduplicate_triples(keys)
    return pooled if len(unique_keys) == len(keys) else pooled.select_rows(find_triple_indices(unique_keys, keys))


def _replace_splits(graph: Graph, facts: Facts, rows: dict[str, Ids]) -> Graph:
    """Return `graph` with each split in `rows` replaced by those rows of `facts`."""

    def select_values(values: Array | None) -> dict[str, Any]:
        return {} if values is None else {name: values[split_rows] for name, split_rows in rows.items()}

    weights = graph.weights | select_values(facts.weights)
    times = graph.times | select_values(facts.times)
    return replace(graph, weights=weights, times=times, **select_values(facts.triples))


def _select_late_rows(heads: Ids, times: Array, is_target: Array, sizes: list[int], by: str) -> list[Ids]:
    """Return the rows of each held-out split. Only targets count toward `sizes`, but a cut applies to every row."""
    target_times = times[is_target]
    if sum(sizes) >= len(target_times):
        raise InputError(
            f"Cannot hold out {sum(sizes):,} of {len(target_times):,} events, since train would have none. "
            "Reduce valid and test, or add facts."
        )
    remedy = f"Pass {format_option('by', 'random')} to ignore the times."
    if (time_count := len(np.unique(target_times))) <= len(sizes):
        raise InputError(
            f"The events have {format_count(time_count, 'distinct time')}, "
            f"but {len(sizes) + 1} splits by time require as many. {remedy}"
        )
    if by == "time":
        split_ids = find_time_cuts(target_times, sizes).searchsorted(times, "right")
    else:
        fractions = [size / len(target_times) for size in sizes]
        cuts = find_head_cuts(heads[is_target], target_times, fractions, int(heads.max()) + 1)
        split_ids = np.sum([times >= head_cuts[heads] for head_cuts in cuts], axis=0)
    rows = [np.flatnonzero(split_ids == split_id) for split_id in range(1, len(sizes) + 1)]
    if not all(map(len, rows)):
        raise InputError(
            f"No head has enough events at distinct times to fill every split. Increase valid and test. {remedy}"
        )
    return rows


def _check_valid_is_between(graph: Graph) -> None:
    """Reject a new cut between train and test that an unchanged validation split overlaps."""
    times = graph.times
    if len(graph.valid) and not (
        times["train"].max() < times["valid"].min() <= times["valid"].max() < times["test"].min()
    ):
        raise InputError(
            "With valid 0, the unchanged valid split would not lie between train and test in time. Give valid a size."
        )


def most_held_out(source: Any, relations: str | Collection[str] | None = None) -> int:
    """Return how many training triples, or how many of `relations`, a random `split` can hold out with any seed."""
    graph = read_graph(source)
    facts = deduplicate_triples(graph.train)
    return HoldoutPool(facts, compute_relation_mask(facts, graph.relations, relations)).compute_max_size()


def split_for_holdout_run(
    graph: Graph, relations: str | Collection[str] | None = None, include_test: bool = True
) -> Graph | None:
    """Return a split of `graph.train` with about a tenth each as valid and test, or None if too few can be held out.

    With times it is chronological, and two distinct times give no test split.
    """
    weights = {"train": graph.weights["train"]} if "train" in graph.weights else {}
    times = {"train": graph.times["train"]} if graph.times else {}
    metadata: dict[str, Any] = {"names": graph.names, "weights": weights, "times": times, "has_dates": graph.has_dates}
    graph = drop_constant_times(Graph(graph.entities, graph.relations, graph.train, **metadata))
    is_target = compute_relation_mask(graph.train, graph.relations, relations)
    size = min(int(is_target.sum()) // 10, _MAX_HOLDOUT_SIZE)
    if graph.times:
        time_count = len(np.unique(graph.times["train"][is_target]))
        if time_count < 2:
            return None
        include_test = include_test and time_count > 2
    else:
        size = min(size, most_held_out(graph, relations) // 4)
    if size < MIN_HOLDOUT_SIZE:
        return None
    return split(graph, size, size if include_test else 0, relations=relations)


def draw_target_holdout(graph: Graph, relations: str | Collection[str] | None) -> Graph | None:
    """Return a split of `graph.train` to validate `relations` on, or None if they are None or in `graph.valid`."""
    if relations is None or compute_relation_mask(graph.valid, graph.relations, relations).any():
        return None
    if (holdout_graph := split_for_holdout_run(graph, relations, include_test=False)) is None:
        raise make_holdout_error(graph)
    return holdout_graph


def return_valid_to_train(graph: Graph) -> Graph:
    """Return `graph` with its validation triples, and their weights and times, as a part of train."""
    weights = {}
    if "train" in graph.weights:
        weights["train"] = np.concatenate([graph.weights_of("train"), graph.weights_of("valid")])
    times = {}
    if graph.times:
        times = {"train": np.concatenate([graph.times["train"], graph.times["valid"]]), "test": graph.times["test"]}
    train = np.concatenate([graph.train, graph.valid])
    return replace(graph, train=train, valid=graph.valid[:0], weights=weights, times=times)


def make_holdout_error(graph: Graph) -> InputError:
    """Return the error for a job that requires a holdout, where none can be drawn from `graph.train`."""
    if graph.times:
        return InputError(
            f"The graph's {len(graph.train):,} training events are too few to hold any out, or those to hold out "
            f"have one time. Add events, or call split with {format_option('by', 'random')} first."
        )
    return InputError(
        f"The graph's {len(graph.train):,} training triples are too few or too sparsely connected to hold any out. "
        "Add facts, or provide a validation split."
    )


def halve_validation(graph: Graph) -> Graph:
    """Return `graph` with half of valid as its test split.

    With times it is the later half, which is empty if valid has one time. A triple and its mirror stay together.
    """
    if not graph.times:
        groups = group_redundant_facts(graph.valid)
        is_test = (np.random.default_rng(0).permutation(groups.max() + 1) % 2 == 1)[groups]
        return replace(graph.select_rows("valid", ~is_test), test=graph.valid[is_test])
    times = graph.times["valid"]
    if times.min() == times.max():
        return graph
    is_test = times >= find_time_cuts(times, [len(times) // 2])[0]
    halved = graph.select_rows("valid", ~is_test)
    return replace(halved, test=graph.valid[is_test], times=halved.times | {"test": times[is_test]})


def _validate_size(name: str, size: Any) -> float:
    if not isinstance(size, Real) or not (0 <= float(size) < 1 or (isinstance(size, Integral) and int(size) > 0)):
        raise InputError(f"{name} must be a fraction below 1, such as 0.1, or an integer triple count, not {size!r}.")
    return float(size)
