"""Explain a forecast by the earlier events of its head and tail, each under the temporal rule that it grounds."""

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.predictor import Predictor
from npembed.graph.reasoning.explanation import DatedReason
from npembed.graph.rules.path_rules import CONFIDENCE_PSEUDOCOUNT
from npembed.graph.triples.adjacency import encode_pairs
from npembed.graph.triples.events import format_time
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.history import History

_MAX_EVENT_COUNT = 100_000  # of a relation, to count a rule on
_MAX_CITED_COUNT = 3  # events of a reason


def find_reasons(
    model: Predictor, history: History, triple: list[int], time: float, has_dates: bool
) -> list[DatedReason]:
    """Return a reason for each relation that has linked the head and the tail before `time`, most confident first."""
    head, relation, tail = triple
    _, edges, ages = history.by_source.find_latest(np.array([head]), np.array([time]))
    is_pair = edges[:, 1] == tail
    name = model.names.get(model.relations[relation], model.relations[relation])
    reasons = []
    for body, indices in group_indices(edges[is_pair, 0]):
        is_inverse, body_relation = divmod(body, history.relation_count)
        (fact,) = model.labelled(np.array([(tail, body_relation, head) if is_inverse else (head, body_relation, tail)]))
        times = time - ages[is_pair][indices][::-1][:_MAX_CITED_COUNT]
        support, body_support = _count_rule(history, relation, body, time)
        rule = f"{name}(x, y) <- earlier {model.names.get(fact[1], fact[1])}({'y, x' if is_inverse else 'x, y'})"
        formatted_times = tuple(format_time(event_time, has_dates) for event_time in times.tolist())
        confidence = support / (body_support + CONFIDENCE_PSEUDOCOUNT)
        reasons.append(DatedReason(rule, confidence, support, (fact,), formatted_times))
    return sorted((reason for reason in reasons if reason.support), key=lambda reason: -reason.confidence)


def _count_rule(history: History, head: int, body: int, time: float) -> tuple[int, int]:
    """Return the number of pairs whose first `body` event was followed by a `head` event, and of all with `body`."""

    def find_pairs(directed_relation: int) -> tuple[Ids, Array]:
        _, edges, ages = history.by_relation.find_latest(
            np.array([directed_relation]), np.array([time]), _MAX_EVENT_COUNT
        )
        return encode_pairs(edges[:, 0], edges[:, 1]), ages

    body_pairs, body_ages = find_pairs(body)
    head_pairs, head_ages = find_pairs(head)
    body_pairs, first_indices = np.unique(body_pairs, return_index=True)
    indices = np.minimum(body_pairs.searchsorted(head_pairs), len(body_pairs) - 1)
    is_followed = (body_pairs[indices] == head_pairs) & (head_ages < body_ages[first_indices[indices]])
    return len(np.unique(head_pairs[is_followed])), len(body_pairs)
