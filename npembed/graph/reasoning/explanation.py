"""Explain a triple by the rules that predict it, each with the facts that ground its body."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npembed.core.errors import escape_control_chars
from npembed.core.results import Results
from npembed.graph.predictor import Predictor
from npembed.graph.reasoning.features import GraphSources
from npembed.graph.rules.path_search import search_paths
from npembed.graph.triples.adjacency import invert_relation
from npembed.graph.triples.grouping import expand_ranges

type Fact = tuple[str, str, str]
_MIN_CONFIDENCE = 0.01


class Reason(NamedTuple):
    """A rule that predicts a triple, with its smoothed PCA `confidence`, and the `facts` that ground its body."""

    rule: str
    confidence: float
    support: int
    facts: tuple[Fact, ...]


class DatedReason(NamedTuple):
    """A `Reason` of a forecast, with the latest `times` of its one fact."""

    rule: str
    confidence: float
    support: int
    facts: tuple[Fact, ...]
    times: tuple[str, ...]


class Explanation(Results[Reason | DatedReason]):
    """The result of `explain`: reasons for `triple`, most confident first.

    `probability` is None for a training fact. `vectors_alone` is true if no rule predicts the triple, so that its
    probability comes from the embeddings. `names` has the readable names of the labels that occur.
    """

    def __init__(
        self,
        reasons: Sequence[Reason | DatedReason],
        triple: Fact,
        probability: float | None,
        has_embeddings: bool,
        names: Mapping[str, str],
    ) -> None:
        self.triple = triple
        self.probability = probability
        self.vectors_alone = has_embeddings and not reasons
        labels = (label for fact in (triple, *(fact for reason in reasons for fact in reason.facts)) for label in fact)
        self.names = {label: names[label] for label in labels if label in names}
        status = "a training fact" if probability is None else f"probability {probability:.3g}"
        title = f"{self._format_fact(triple)}: {status}"
        if not reasons:
            title += ". No rule applies" + (": the score comes from the vectors alone." if has_embeddings else ".")
        super().__init__(reasons, title)

    def _format_fact(self, fact: Fact) -> str:
        head, relation, tail = (self.names.get(label, label) for label in fact)
        return f"{head} --{relation}--> {tail}"

    def _format_text(self, limit: int | None) -> str:
        lines = [self.title]
        for rank, reason in enumerate(self, 1):
            lines.append(f"{rank}. {reason.rule}  (confidence {reason.confidence:.2f}, support {reason.support:,})")
            times = f" at {', '.join(reason.times)}" if isinstance(reason, DatedReason) else ""
            lines += [f"     {self._format_fact(fact)}{times}" for fact in reason.facts]
        return "\n".join(map(escape_control_chars, lines))


class _Grounding(NamedTuple):
    confidence: float
    support: int
    nodes: list[int]  # the entities along the body's edges
    body: list[int]  # directed relations
    has_constants: bool


def find_reasons(model: Predictor, sources: GraphSources, triple: list[int], top: int) -> list[Reason]:
    """Return the `top` most confident rules for the head and tail queries of `triple`, each with a distinct path."""
    head, relation, tail = triple
    relation_count = len(model.relations)
    groundings: list[_Grounding] = []
    for edge in ((head, relation, tail), (tail, invert_relation(relation, relation_count), head)):
        groundings += _iter_path_groundings(sources, *edge)
        groundings += _iter_constant_groundings(sources, *edge)
    reasons: dict[tuple[int, ...], Reason] = {}
    for grounding in sorted(groundings, key=lambda grounding: (-grounding.confidence, len(grounding.body))):
        if grounding.confidence < _MIN_CONFIDENCE or len(reasons) == top:
            break
        if not grounding.has_constants and grounding.nodes[0] != head:  # list every path from head to tail
            inverse_body = [invert_relation(step, relation_count) for step in reversed(grounding.body)]
            grounding = grounding._replace(nodes=grounding.nodes[::-1], body=inverse_body)
        triples = [
            (source, step, target) if step < relation_count else (target, invert_relation(step, relation_count), source)
            for source, step, target in zip(grounding.nodes, grounding.body, grounding.nodes[1:], strict=False)
        ]
        rule = _format_rule(model, grounding, [(head, relation, tail), *triples])
        facts = tuple(model.labelled(np.array(triples)))
        reasons.setdefault(tuple(grounding.nodes), Reason(rule, grounding.confidence, grounding.support, facts))
    return list(reasons.values())


def _iter_path_groundings(
    sources: GraphSources, anchor: int, directed_relation: int, answer: int
) -> Iterator[_Grounding]:
    """Yield one grounding of each path rule that predicts `answer` and has significant support."""
    adjacency = sources.path_rules.index.adjacency
    rules = sources.path_rules.rules
    config = sources.path_rules.search_config
    degrees = sources.degrees.relation_degrees[directed_relation]
    # The probability that a random entity answers a query that has some answer.
    density = degrees.sum() / max(np.count_nonzero(degrees) * len(degrees), 1)
    _, _, matches = sources.path_rules.find_rules(np.array([anchor]), np.array([directed_relation]))
    rule_ids_by_body = {int(rules.bodies[rule_id]): rule_id for rule_id in matches.rule_ids}
    for step in search_paths(adjacency, np.array([anchor]), config):
        indices = np.flatnonzero(step.targets == answer)
        bodies = step.keys.take(indices)
        paths = step.get_paths(indices)
        for row in range(len(indices)):
            if (rule_id := rule_ids_by_body.pop(int(bodies[row]), None)) is None:
                continue
            support = int(rules.support[rule_id])
            body = config.decode_body(int(bodies[row]))
            expected_support = density * rules.pca_body_support[rule_id]
            if _is_significant(support, expected_support, config.directed_relation_count ** len(body)):
                nodes = [int(column[row]) for column in paths]
                yield _Grounding(float(rules.compute_pca_confidence(rule_id)), support, nodes, body, False)


def _is_significant(support: int, expected_support: float, rule_count: int) -> bool:
    """Return whether none of `rule_count` random rules would reach `support`, by the Poisson Chernoff bound."""
    expected_support = max(expected_support, 1e-9)
    if support <= expected_support:
        return False
    return support * math.log(support / expected_support) - (support - expected_support) > math.log(rule_count)


def _iter_constant_groundings(
    sources: GraphSources, anchor: int, directed_relation: int, answer: int
) -> Iterator[_Grounding]:
    """Yield the grounding of each rule with constants whose body holds for `anchor` and that predicts `answer`."""
    index = sources.constant_rules.rules
    rules = index.count_anchor_rules(directed_relation, np.array([anchor]))
    atom_indices, entries = expand_ranges(rules.starts, rules.counts)
    for row in np.flatnonzero(rules.constants[entries] == answer):
        body_relation, constant = index.decode_body_atom(rules.body_atoms[atom_indices[row]])
        confidence = float(rules.confidence[entries[row]])
        support = round(confidence * rules.smoothed_body_support[atom_indices[row]])
        yield _Grounding(confidence, support, [anchor, constant], [body_relation], True)


def _format_rule(model: Predictor, grounding: _Grounding, triples: list[tuple[int, int, int]]) -> str:
    """Return `head(x, y) <- body` for the head triple and the body's `triples`, with constants by readable name."""

    def get_name(label: str) -> str:
        return model.names.get(label, label)

    head, _, tail = triples[0]
    if grounding.has_constants:
        subject, constant = grounding.nodes
        terms = {entity: get_name(model.entities[entity]) for entity in (head, tail, constant)} | {subject: "x"}
    else:
        terms = dict(zip(grounding.nodes[1:-1], "abcde", strict=False)) | {head: "x", tail: "y"}
    atoms = [f"{get_name(model.relations[r])}({terms[h]}, {terms[t]})" for h, r, t in triples]
    return f"{atoms[0]} <- {', '.join(atoms[1:])}"
