"""Kinds of entity: the users and the films of a graph whose relation goes from one kind to another."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.graph import LINK
from npembed.graph.triples.answer_index import SIDES

MAX_KIND_COUNT = 50
_PREFIX = re.compile(r"(\w+):(?![:/\s])")  # as in user:24, but not a URL, Gene::24 or "Alien: Resurrection"
_POSITIONAL_PREFIX = re.compile("^(head|tail):")  # for the ids of columns without a name


class EntityKinds(NamedTuple):
    """The kind of each entity, and of each relation's heads and tails. A kind is an index into `prefixes`."""

    prefixes: list[str]  # what a kind's labels start with, such as "user:", or ""
    entity_kinds: Ids  # (entities,)
    side_kinds: Ids  # (relations, 2)

    def get_allowed_mask(self, relation: int, side: str) -> Array:
        """Return a mask of the entities whose kind stands on `side` of `relation`."""
        return self.entity_kinds == self.side_kinds[relation, SIDES.index(side)]

    def is_reversed(self, relation: Ids | int, head_kind: Ids | int, tail_kind: Ids | int) -> Array:
        """Return whether an end has the kind of the other side, and neither has its own. −1 is an unknown kind."""
        expected_head, expected_tail = self.side_kinds[relation].T
        is_crossed = (head_kind == expected_tail) | (tail_kind == expected_head)
        return is_crossed & (head_kind != expected_head) & (tail_kind != expected_tail)

    def find_kind(self, label: str) -> int:
        """Return the kind that the prefix of `label` names, or −1."""
        prefix = _get_prefix(label)
        return self.prefixes.index(prefix) if prefix and prefix in self.prefixes else -1

    def orient_triples(self, triples: Triples, entity_kinds: Ids) -> Triples:
        """Return `triples` with the ends swapped in reversed rows. `entity_kinds` is indexed by their entity ids."""
        is_reversed = self.is_reversed(triples[:, 1], *entity_kinds[triples[:, ::2]].T)
        if not any(self.prefixes):  # without prefixes, a few reversed rows may mean that the graph is not bipartite
            is_reversed &= 2 * is_reversed.sum() > len(triples)
        return np.where(is_reversed[:, None], triples[:, ::-1], triples)

    def add_prefix(self, label: str, kind: int) -> str:
        """Return `label` with the prefix of `kind`, unless it has the prefix of some other kind."""
        bare_id = _POSITIONAL_PREFIX.sub("", label)
        return label if _get_prefix(bare_id) else self.prefixes[kind] + bare_id


def _get_prefix(label: str) -> str:
    return match[0] if (match := _PREFIX.match(label)) else ""


def infer_entity_kinds(entities: Sequence[str], relations: Sequence[str], facts: Triples) -> EntityKinds | None:
    """Return the kinds of a graph in which each side of each relation has one kind, or else None.

    Kinds are the prefixes that reading gives to ids, or else the two columns of a bipartite graph of pairs.
    """
    prefix_indices: dict[str, int] = {}
    prefixed_kinds = [
        (index, prefix_indices.setdefault(prefix, len(prefix_indices) + 1))
        for index, label in enumerate(entities)
        if ":" in label and (prefix := _get_prefix(label))
    ]
    kinds = None
    if 2 <= len(prefix_indices) <= MAX_KIND_COUNT:
        entity_kinds = np.zeros(len(entities), np.int8)
        indices, kind_ids = np.array(prefixed_kinds).T
        entity_kinds[indices] = kind_ids
        kinds = _assign_sides(["", *prefix_indices], entity_kinds, len(relations), facts)
    if kinds is None and list(relations) == [LINK]:
        entity_kinds = np.zeros(len(entities), np.int8)
        entity_kinds[facts[:, 2]] = 1
        kinds = _assign_sides(["", ""], entity_kinds, 1, facts)
    return kinds


def _assign_sides(prefixes: list[str], entity_kinds: Ids, relation_count: int, facts: Triples) -> EntityKinds | None:
    """Return the kinds, unless a side of a relation has several, or no relation goes from one kind to another."""
    side_kinds = np.zeros((relation_count, 2), np.int8)
    fact_kinds = entity_kinds[facts[:, ::2]]
    side_kinds[facts[:, 1]] = fact_kinds
    if (side_kinds[facts[:, 1]] != fact_kinds).any() or (side_kinds[:, 0] == side_kinds[:, 1]).all():
        return None
    return EntityKinds(prefixes, entity_kinds, side_kinds)
