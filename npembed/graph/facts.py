"""A model's training facts, and what follows from them: known answers, kinds, and constraints on candidates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npembed.core.arrays import Ids, Triples
from npembed.graph.kinds import EntityKinds, infer_entity_kinds
from npembed.graph.labels import LabeledModel, get_relation_id
from npembed.graph.metadata import GraphMetadata
from npembed.graph.triples.answer_index import AnswerIndex, KnownAnswers, get_queries
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.types import CandidateConstraint, TypeConstraint, Types


class FactModel(LabeledModel):
    """The labels, facts and metadata of a `Predictor`, which documents the arguments. Indexes are built on demand."""

    def __init__(
        self,
        entities: Sequence[str],
        relations: Sequence[str],
        facts: Triples | None = None,
        *,
        valid_facts: Triples | None = None,
        names: Mapping[str, str] | None = None,
        types: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(entities, relations)
        self.facts = facts
        self._metadata = GraphMetadata(dict(names or {}), dict(types or {}), valid_facts)
        self._answer_indexes: dict[str, tuple[Triples | None, AnswerIndex]] = {}
        self._side_prefixes: dict[tuple[int, int], tuple[Triples | None, set[str]]] = {}
        self._type_constraint: tuple[Types, TypeConstraint] | None = None
        self._entity_kinds: tuple[Triples | None, EntityKinds | None] = None, None
        self._reflexive_relations: tuple[Triples | None, set[int]] = None, set()

    @property
    def types(self) -> dict[str, Any]:
        """Each entity's type or types."""
        return self._metadata.types

    @types.setter
    def types(self, types: dict[str, Any]) -> None:
        self._metadata = replace(self._metadata, types=types)

    @property
    def valid_facts(self) -> Triples | None:
        """The (n, 3) triples that the model was validated on."""
        return self._metadata.valid_facts

    @valid_facts.setter
    def valid_facts(self, valid_facts: Triples | None) -> None:
        self._metadata = replace(self._metadata, valid_facts=valid_facts)

    # A subclass that has indexed its facts overrides the next two methods.

    def _get_graph_index(self) -> GraphIndex:
        return GraphIndex(_get_facts(self), len(self.entities), len(self.relations))

    def _build_answer_index(self, side: str) -> AnswerIndex:
        return KnownAnswers(_get_facts(self), side)

    def _get_side_prefixes(self, relation: int, column: int) -> set[str] | None:
        """Return the prefixes of the entities in `column` of the first facts of `relation`."""
        if (entity_kinds := get_entity_kinds(self)) is not None:
            return {entity_kinds.prefixes[entity_kinds.side_kinds[relation, column // 2]].removesuffix(":")}
        if self.facts is None:
            return None
        facts, kinds = self._side_prefixes.get((relation, column), (None, set()))
        if facts is not self.facts:
            rows = self.facts[self.facts[:, 1] == relation, column][:1000]
            kinds = {self.entities[row].partition(":")[0] for row in rows}
            self._side_prefixes[relation, column] = self.facts, kinds
        return kinds

    def _resolve_triple(self, triple: Sequence[Any], missing_id: int | None = None) -> list[int]:
        """Swap the ends if their kinds are reversed, as when a film comes before its user."""
        head, relation, tail = triple
        kinds = get_entity_kinds(self)
        if kinds is not None and relation in self._relation_rows:
            end_kinds = find_entity_kind(self, head), find_entity_kind(self, tail)
            if kinds.is_reversed(get_relation_id(self, relation), *end_kinds):
                triple = tail, relation, head
        return super()._resolve_triple(triple, missing_id)

    def _find_excluded_ids(
        self, side: str, include_known: bool, include_anchor: bool, constraint: CandidateConstraint | None, query: Ids
    ) -> Ids:
        excluded_ids = [np.empty(0, int)]
        if not include_known:
            excluded_ids.append(get_known_answers(self, side).find_answers(query[None])[1])
        if not include_anchor and not self._allows_self_links(query[1]):
            excluded_ids.append(query[:1])
        if constraint is not None:
            excluded_ids.append(np.flatnonzero(~constraint.get_allowed_mask(query[1], side)))
        return np.concatenate(excluded_ids)

    def _allows_self_links(self, relation: int) -> bool:
        """Return whether a training fact of `relation` links an entity to itself, or the facts are unknown."""
        if self.facts is not None and self._reflexive_relations[0] is not self.facts:
            self._reflexive_relations = self.facts, set(self.facts[self.facts[:, 0] == self.facts[:, 2], 1].tolist())
        return self.facts is None or relation in self._reflexive_relations[1]

    def _find_known_answers(self, query: Ids) -> Ids:
        """Return the known answers to a triple with −1 for its missing part."""
        part = ("head", "relation", "tail")[query.argmin()]
        key = query[None, ::2] if part == "relation" else get_queries(query[None], part)
        return get_known_answers(self, part).find_answers(key)[1]


def _get_facts(model: FactModel) -> Triples:
    return np.empty((0, 3), np.int32) if model.facts is None else model.facts


def replace_metadata[M: FactModel](model: M, **changes: Any) -> M:
    """Return a shallow copy of `model` with `changes` to its `GraphMetadata`: `names`, `types` or `valid_facts`."""
    model_copy = object.__new__(type(model))  # `copy.copy` would omit the caches that are not pickled
    vars(model_copy).update(vars(model), _metadata=replace(model._metadata, **changes))
    return model_copy


def get_known_answers(model: FactModel, part: str) -> AnswerIndex:
    """Return the index of the training facts for "head", "tail" or "relation", whose query is (head, tail)."""
    if part not in model._answer_indexes or model._answer_indexes[part][0] is not model.facts:
        is_relation = part == "relation"
        index = (
            KnownAnswers(_get_facts(model)[:, [0, 2, 1]], "tail") if is_relation else model._build_answer_index(part)
        )
        model._answer_indexes[part] = model.facts, index
    return model._answer_indexes[part][1]


def get_entity_kinds(model: FactModel) -> EntityKinds | None:
    """Return the kinds of entity that the facts keep apart, such as users and films, if there are any."""
    if model.facts is not None and model._entity_kinds[0] is not model.facts:
        model._entity_kinds = model.facts, infer_entity_kinds(model.entities, model.relations, model.facts)
    return model._entity_kinds[1]


def drop_facts(model: FactModel) -> None:
    """Remove the training facts, and keep the entity kinds inferred from them."""
    model._entity_kinds = None, get_entity_kinds(model)
    model.facts = None


def find_entity_kind(model: FactModel, label: str | None) -> int:
    """Return the kind of the entity `label`, or the kind that its prefix names, or −1."""
    kinds = get_entity_kinds(model)
    if kinds is None or label is None:
        return -1
    if label in model._entity_rows:
        return int(kinds.entity_kinds[model._entity_rows[label]])
    return kinds.find_kind(str(label))


def resolve_bare_id(model: FactModel, label: str, kind: int) -> str:
    """Return the label that `label` stands for where `kind` is expected: by readable name, or with a prefix."""
    kinds = get_entity_kinds(model)
    assert kinds is not None
    prefixed = kinds.add_prefix(label, kind)
    named = [other for other in model._find_named_labels(label) if find_entity_kind(model, other) == kind]
    return named[0] if len(named) == 1 and prefixed not in model._entity_rows else prefixed


def get_candidate_constraint(model: FactModel, types: Types | None) -> CandidateConstraint | None:
    """Return the constraint that a `types` argument selects, if any."""
    if types is not None:
        return None if types == "none" else TypeConstraint(types, model.entities, model.facts)
    if not model.types or model.facts is None:
        return get_entity_kinds(model)
    if model._type_constraint is None or model._type_constraint[0] != model.types:
        model._type_constraint = dict(model.types), TypeConstraint(model.types, model.entities, model.facts)
    return model._type_constraint[1]


def get_id_prefixes(model: FactModel, relation: int, column: int) -> frozenset[str] | None:
    """Return the prefixes that a bare id may have in `column` of `relation`, or None if it may have any."""
    prefixes = model._get_side_prefixes(relation, column) if model._prefixes else None
    return None if prefixes is None else frozenset(prefixes)


def has_entity(model: FactModel, label: str, prefixes: Collection[str] | None) -> bool:
    """Return whether `get_entity_id` finds a match. Its error is too slow for a batch, since it suggests labels."""
    prefixed = (f"{prefix}:{label}" for prefix in model._prefixes if prefixes is None or prefix in prefixes)
    return any(variant in model._entity_rows for variant in (label, *prefixed, *model._find_named_labels(label)))


def has_relation(model: FactModel, label: str) -> bool:
    """Return whether `label` is the label or the readable name of a relation."""
    return any(variant in model._relation_rows for variant in (label, *model._find_named_labels(label)))


def has_unknown_label(model: FactModel, query: Sequence[Any]) -> bool:
    """Return whether `query` has exactly one None, and a label that `model` lacks in that position."""
    head, relation, tail = query
    if [head, relation, tail].count(None) != 1:
        return False
    if relation is not None and not has_relation(model, relation):
        return True
    for label, column in ((head, 0), (tail, 2)):
        if label is not None and label not in model._entity_rows:
            prefixes = None if relation is None else get_id_prefixes(model, get_relation_id(model, relation), column)
            if not has_entity(model, label, prefixes):
                return True
    return False
