"""Mined rules, and the new facts that they imply."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from npembed.core.errors import check_count
from npembed.core.results import Results
from npembed.graph.rules.confidence import CountedRule
from npembed.graph.rules.exact_paths import Body, PathEnumerator
from npembed.graph.triples.adjacency import encode_pairs, name_directed_relations


class Rule(NamedTuple):
    """body[0](a, b) and body[1](b, c) imply head(a, c)."""

    head: str
    body: tuple[str, ...]
    confidence: float  # support / pairs: the standard confidence, without smoothing
    support: int  # the pairs for which the head is a known fact
    pairs: int  # the distinct (a, c) that the body joins
    similarity: float  # the cosine of the composed body and the head


class ImpliedFact(NamedTuple):
    """A triple that is not among the facts, with the most confident rule that implies it."""

    head: str
    relation: str
    tail: str
    confidence: float
    body: tuple[str, ...]
    path: tuple[str, ...]  # from head to tail; body[i] joins path[i] to path[i + 1]


class Rules(Results[Rule]):
    """The result of `mine_rules`, most confident first. `candidates` and `counted` are chain counts by body length."""

    def __init__(
        self,
        counted_rules: list[CountedRule],
        enumerator: PathEnumerator,
        entities: Sequence[str],
        relations: Sequence[str],
        candidates: dict[int, int],
        counted: dict[int, int],
    ) -> None:
        self._enumerator = enumerator
        self._entities = entities
        self._relation_names = name_directed_relations(relations)
        self._counted_rules = sorted(
            counted_rules,
            key=lambda rule: (-rule.confidence, -len(rule.supporting_edges), len(rule.body), rule.head, rule.body),
        )
        self.candidates = candidates
        self.counted = counted
        super().__init__(
            map(self._label_rule, self._counted_rules),
            f"Counted {sum(counted.values()):,} of {sum(candidates.values()):,} candidate chains; "
            f"rules found: {len(counted_rules):,}",
        )

    def implied(self, top: int | None = 100) -> Results[ImpliedFact]:
        """Return the `top` new facts, or all of them if `top` is None, most confident first."""
        if top is not None:
            check_count("top", top)
        return Results(islice(self._iter_implied_facts(), top))

    def _label_rule(self, rule: CountedRule) -> Rule:
        head = self._relation_names[rule.head]
        support = len(rule.supporting_edges)
        return Rule(head, self._label_body(rule.body), rule.confidence, support, rule.body_support, rule.similarity)

    def _label_body(self, body: Body) -> tuple[str, ...]:
        return tuple(self._relation_names[directed_relation] for directed_relation in body)

    def _iter_implied_facts(self) -> Iterator[ImpliedFact]:
        seen_by_head: dict[int, set[int]] = {}
        for rule in self._counted_rules:
            if rule.confidence == 1:
                continue
            if rule.head not in seen_by_head:
                edge_keys = encode_pairs(*self._enumerator.index.get_relation_edges(rule.head))
                seen_by_head[rule.head] = set(edge_keys.tolist())
            seen_keys = seen_by_head[rule.head]
            relation = self._relation_names[rule.head]
            body = self._label_body(rule.body)
            for paths in chain(*self._enumerator.create_traversals(rule.body)):
                keys, rows = np.unique(encode_pairs(paths[0], paths[-1]), return_index=True)
                for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
                    if key not in seen_keys:
                        seen_keys.add(key)
                        path = tuple(self._entities[nodes[row]] for nodes in paths)
                        yield ImpliedFact(path[0], relation, path[-1], rule.confidence, body, path)
