"""Constrain the candidates on a side of a relation by entity type."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, Protocol

import numpy as np

from npembed.core.arrays import Array, Triples
from npembed.core.errors import InputError
from npembed.graph.triples.answer_index import get_answers

# Each entity's type or types; "seen" for the entities that train has on that side; or "none" for no constraint.
type Types = Literal["seen", "none"] | Mapping[str, str | Collection[str]]


class CandidateConstraint(Protocol):
    """A constraint on the entities that can answer a query."""

    def get_allowed_mask(self, relation: int, side: str) -> Array:
        """Return a mask of the entities that are allowed on `side` of `relation`."""


class TypeConstraint:
    """Allows the entities that occur on a side of a relation in `facts`, or that share a type with one that does."""

    def __init__(self, types: Types, entities: Sequence[str], facts: Triples | None) -> None:
        self._facts = facts
        self._entity_count = len(entities)
        self._memberships = np.empty((2, 0), int)  # entity ids and type ids
        self._masks: dict[tuple[int, str], Array] = {}
        if isinstance(types, Mapping):
            type_ids: dict[str, int] = {}
            memberships = [
                (entity, type_ids.setdefault(type_name, len(type_ids)))
                for entity, type_names in enumerate(types.get(label, ()) for label in entities)
                for type_name in ([type_names] if isinstance(type_names, str) else type_names)
            ]
            if not memberships:
                raise InputError("None of the model's entities has a type in `types`. Use entity labels as its keys.")
            self._memberships = np.array(memberships).T
        elif types != "seen":
            raise InputError(f"types must be 'seen', 'none' or a mapping from entity to type, not {types!r}.")

    def get_allowed_mask(self, relation: int, side: str) -> Array:
        """Return a mask of the entities allowed on `side` of `relation`. An untyped entity must occur there."""
        if self._facts is None:
            raise InputError("types requires the training facts, but this model was saved without them.")
        if (relation, side) not in self._masks:
            observed = get_answers(self._facts, side)[self._facts[:, 1] == relation]
            self._masks[relation, side] = self.expand_by_type(observed)
        return self._masks[relation, side]

    def expand_by_type(self, entities: Array) -> Array:
        """Return a mask of `entities` and of all entities that share a type with one of them."""
        entity_ids, type_ids = self._memberships
        mask = np.zeros(self._entity_count, bool)
        mask[entities] = True
        mask[entity_ids[np.isin(type_ids, type_ids[mask[entity_ids]])]] = True
        return mask
