"""Convert the `candidates` and `types` of `evaluate` to candidate lists for the ranker."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.core.errors import InputError
from npembed.graph.facts import get_entity_kinds
from npembed.graph.labels import get_entity_id, get_relation_id
from npembed.graph.predictor import Predictor
from npembed.graph.ranking.ranker import CandidateLists
from npembed.graph.triples.answer_index import SIDES, get_answers
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.types import CandidateConstraint


def build_type_candidate_lists(types: CandidateConstraint, relation_count: int) -> CandidateLists:
    """Return each relation's entities of an allowed type. A relation that is not in the model is unconstrained."""

    def iter_groups(triples: Triples, side: str) -> Iterator[tuple[Ids, Ids]]:
        for relation, rows in group_indices(triples[:, 1]):
            if relation < relation_count:
                yield rows, np.flatnonzero(types.get_allowed_mask(relation, side))[None]

    return CandidateLists(iter_groups, includes_answer=False)


class ExplicitCandidates:
    """One list, a list per relation or a list per triple; or a mapping from "head" and "tail" to any of those.

    `is_selected` is the mask that selects the ranked `triples` from their split.
    """

    def __init__(self, candidates: Any, predictor: Predictor, triples: Triples, is_selected: Array) -> None:
        self._predictor = predictor
        self._triples = triples
        self._is_selected = is_selected
        candidates = candidates if isinstance(candidates, Mapping) else _to_list(candidates)
        is_by_side = (
            isinstance(candidates, Mapping)
            and set(candidates) <= set(SIDES)
            and not set(candidates) <= set(predictor.relations)
        )
        # A bare id takes the kind of its side, but only where the caller has said which side that is.
        self._is_side_known = is_by_side or (isinstance(candidates, list) and _is_per_triple(candidates))
        if is_by_side:
            self._groups = {side: self._parse_side(candidates[side], side) for side in SIDES if side in candidates}
            return
        if isinstance(candidates, list) and _is_per_triple(candidates):
            self._groups = {"tail": self._parse_side(candidates, "tail")}
            return
        self._groups = {side: self._parse_side(candidates, side) for side in SIDES}
        # A true compound would always outrank a list of diseases, so such a list is not used for heads.
        matching_sides = [side for side in SIDES if self._occurs_on_side(side)]
        self._groups = {side: self._groups[side] for side in matching_sides or SIDES}

    @property
    def sides(self) -> list[str]:
        """The sides that have candidate lists."""
        return list(self._groups)

    @property
    def candidate_lists(self) -> CandidateLists:
        """The candidate lists, to each of which the answer is added."""
        return CandidateLists(lambda _, side: self._groups[side], includes_answer=True)

    def _occurs_on_side(self, side: str) -> bool:
        """Return whether any candidate occurs on this `side` of its relation."""
        facts = (
            self._triples if self._predictor.facts is None else np.concatenate([self._predictor.facts, self._triples])
        )
        return any(
            np.isin(get_answers(facts, side)[np.isin(facts[:, 1], self._triples[rows, 1])], ids).any()
            for rows, ids in self._groups[side]
        )

    def _parse_side(self, candidates: Any, side: str) -> list[tuple[Ids, Ids]]:
        if isinstance(candidates, Mapping):
            return self._parse_relation_lists(candidates, side)
        items = _to_list(candidates)
        if _is_per_triple(items):
            return [(np.arange(len(self._triples)), self._parse_triple_lists(items, side))]
        return [(np.arange(len(self._triples)), self._parse_shared_list(items, side))]

    def _parse_shared_list(self, labels: Any, side: str) -> Ids:
        if not (items := _to_list(labels)):
            raise InputError("candidates must be a list of entities, a list per relation, or a list per triple.")
        return np.unique(self._get_entity_ids(items, side))[None]

    def _parse_relation_lists(self, candidates: Mapping[str, Any], side: str) -> list[tuple[Ids, Ids]]:
        lists = {
            get_relation_id(self._predictor, label): self._parse_shared_list(labels, side)
            for label, labels in candidates.items()
        }
        groups = [(r, rows) for r, rows in group_indices(self._triples[:, 1]) if r < len(self._predictor.relations)]
        for relation, _ in groups:
            if relation not in lists:
                label = self._predictor.relations[relation]
                raise InputError(f"candidates has no list for {label!r}. Add one, or restrict `relations`.")
        return [(rows, lists[relation]) for relation, rows in groups]

    def _parse_triple_lists(self, lists: list[Any], side: str) -> Ids:
        if len(lists) != len(self._is_selected):
            raise InputError(
                f"candidates has {len(lists):,} lists, but the split has {len(self._is_selected):,} triples. "
                "Rows of several entities are one list per triple. For a single list pass one entity per row, "
                "and for a list per relation pass rows of a relation and an entity."
            )
        lists = [lists[row] for row in np.flatnonzero(self._is_selected)]
        if not all(map(len, lists)):
            raise InputError("candidates has an empty list, so its triple would rank first under any model.")
        # A short list is padded with its answer, which never counts as a negative.
        ids = np.repeat(get_answers(self._triples, side)[:, None], max(map(len, lists)), axis=1)
        for row, labels in zip(ids, lists, strict=True):
            row[: len(labels)] = self._get_entity_ids(labels, side)  # duplicates count, as in OGB
        return ids

    def _get_entity_ids(self, labels: Iterable[str], side: str) -> Ids:
        kinds = get_entity_kinds(self._predictor)
        prefixes = None
        if kinds is not None and self._is_side_known:
            prefixes = {kinds.prefixes[kind].removesuffix(":") for kind in kinds.side_kinds[:, SIDES.index(side)]}
        return np.array([get_entity_id(self._predictor, label, prefixes) for label in labels], np.int32)


def _to_list(candidates: Any) -> list[Any]:
    """Return the entries of a list, an array or a dataframe, or an empty list for any other value."""
    if isinstance(candidates, str) or not isinstance(candidates, Iterable):
        return []
    return list(candidates.to_numpy() if hasattr(candidates, "to_numpy") else candidates)


def _is_per_triple(items: list[Any]) -> bool:
    return bool(items) and not isinstance(items[0], str) and hasattr(items[0], "__len__")
