"""Rules with constants: head(x, c) ← b(x, d), such as speaks(x, French) ← born_in(x, Lyon).

A body atom is a pair (b, d), and its subjects are the x with b(x, d). With X[x, body atom] and A[x, c] as 0/1 matrices,
the support of all rules for one head is the product XᵀA. Only the rows and columns that queries need are computed.

    PCA confidence = support / (subjects of the body atom that have an edge of the head + 5)
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from npembed.core import random
from npembed.core.arrays import Array, Ids
from npembed.core.errors import import_optional
from npembed.graph.rules.path_rules import CONFIDENCE_PSEUDOCOUNT, MIN_SUPPORT
from npembed.graph.scoring.top_k import sort_by_row_and_score
from npembed.graph.triples.adjacency import encode_pairs, invert_relation
from npembed.graph.triples.caching import IdCache
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.grouping import compute_starts, expand_ranges, number_within_segments, sum_preceding

_MAX_ATOMS_PER_SUBJECT = 128  # keeps a hub's cost linear in its degree
_MAX_PRODUCT_COUNT = 2**25  # for one head; a larger relation is counted on a sample of its subjects
_MIN_CONFIDENCE = 0.005
_MAX_RULES_PER_QUERY = 200
_GROUNDING_BUDGET = 5000  # entities to visit for one body atom, or for one query's candidate rules


class AnchorRules(NamedTuple):
    """Rules whose subject is a query's anchor. Its body atom i predicts `counts[i]` constants from `starts[i]`."""

    query_indices: Ids
    body_atoms: Ids
    smoothed_body_support: Array
    starts: Ids
    counts: Ids
    constants: Ids  # indexed by those ranges, as `confidence` is
    confidence: Array


class CandidateRules(NamedTuple):
    """Rules whose constant is a query's anchor. Rule i predicts `counts[i]` of the index's `subjects`."""

    query_indices: Ids
    starts: Ids
    counts: Ids
    confidence: Array


class _HeadEdges(NamedTuple):
    matrix: Any  # A, sparse
    is_counted: Array  # (entities,): 1 for a sampled subject with an edge of the head, and otherwise 0


def index_body_atoms(index: GraphIndex) -> dict[str, Array]:
    """Return the body atoms with at least two subjects, and X and Xᵀ in sparse form, as a model file stores them."""
    adjacency = index.adjacency
    keys, edge_atoms, subject_counts = np.unique(
        encode_pairs(adjacency.directed_relations, adjacency.targets), return_inverse=True, return_counts=True
    )
    is_shared = subject_counts >= MIN_SUPPORT
    edges = np.flatnonzero(is_shared[edge_atoms])
    # Hubs keep the body atoms with the lowest hashes, so that they keep the same ones.
    hashes = random.fold_in(random.make_root_key(0), edge_atoms[edges])
    edges = edges[np.argsort(encode_pairs(adjacency.sources[edges], hashes))]
    edges = edges[number_within_segments(adjacency.sources[edges], index.entity_count) < _MAX_ATOMS_PER_SUBJECT]
    atoms = (np.cumsum(is_shared, dtype=np.int32) - 1)[edge_atoms[edges]]
    shape = index.entity_count, int(is_shared.sum())
    sparse = import_optional("scipy.sparse", "reasoner")
    by_subject = sparse.csr_array((np.ones(len(edges), bool), (adjacency.sources[edges], atoms)), shape=shape)
    by_atom = by_subject.T.tocsr()
    return {
        "keys": keys[is_shared],
        "atoms": by_subject.indices,
        "atom_offsets": by_subject.indptr,
        "subjects": by_atom.indices,
        "subject_offsets": by_atom.indptr,
    }


class ConstantRuleIndex:
    """Counts rules on demand. `arrays` are those of `index_body_atoms`."""

    def __init__(self, index: GraphIndex, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays
        self.subjects = arrays["subjects"]
        self._index = index
        self._atom_keys = arrays["keys"]
        ones = np.ones(len(self.subjects), np.float32)
        self._atoms_by_subject = _build_matrix(ones, arrays["atoms"], arrays["atom_offsets"], len(self._atom_keys))
        self._subjects_by_atom = _build_matrix(ones, self.subjects, arrays["subject_offsets"], index.entity_count)
        self._head_edges = IdCache(self._build_head_edges, max(4, 2**23 // index.entity_count))

    def decode_body_atom(self, body_atom: int) -> tuple[int, int]:
        """Return the directed relation and the constant of `body_atom`."""
        return divmod(int(self._atom_keys[body_atom]), 2**32)

    def count_anchor_rules(self, head: int, anchors: Ids) -> AnchorRules:
        """Return the rules for the directed relation `head` whose body holds for one of `anchors`."""
        edges = self._head_edges[head]
        query_indices, entries = _find_entries(self._atoms_by_subject, anchors)
        atoms, atom_indices = np.unique(self._atoms_by_subject.indices.take(entries), return_inverse=True)
        has_atom = _select_counted(self._subjects_by_atom, atoms, edges.is_counted)
        smoothed_body_support = (np.diff(has_atom.indptr) + CONFIDENCE_PSEUDOCOUNT).astype(np.float32)
        rows, constants, support = _multiply_supported(has_atom, edges.matrix)
        confidence = support / smoothed_body_support.take(rows)
        kept = self._select_rules(head, constants, atoms.take(rows), confidence)
        rule_counts = np.bincount(rows.take(kept), minlength=len(atoms))
        if rule_counts.max(initial=0) > _GROUNDING_BUDGET:  # the constants with the lowest ids are visited
            kept = kept.take(np.argsort(encode_pairs(rows.take(kept), constants.take(kept))))
        has_rule = rule_counts.take(atom_indices) > 0
        atom_indices = atom_indices[has_rule]
        return AnchorRules(
            query_indices[has_rule],
            atoms.take(atom_indices),
            smoothed_body_support.take(atom_indices),
            compute_starts(rule_counts).take(atom_indices),
            np.minimum(rule_counts, _GROUNDING_BUDGET).take(atom_indices),
            constants.take(kept),
            confidence.take(kept),
        )

    def count_candidate_rules(self, head: int, constants: Ids) -> CandidateRules:
        """Return the most confident rules for head(x, c), for each c of `constants`."""
        is_counted = self._head_edges[head].is_counted
        inverse_edges = self._head_edges[invert_relation(head, self._index.relation_count)]
        has_head = _select_counted(inverse_edges.matrix, constants, is_counted)
        rows, atoms, support = _multiply_supported(has_head, self._atoms_by_subject)
        order = np.argsort(encode_pairs(atoms, rows))  # breaks ties in confidence
        rows, atoms, support = (column.take(order) for column in (rows, atoms, support))
        distinct_atoms, atom_counts = np.unique(atoms, return_counts=True)
        smoothed_body_support = self._subjects_by_atom[distinct_atoms] @ is_counted + CONFIDENCE_PSEUDOCOUNT
        confidence = support / smoothed_body_support.repeat(atom_counts)

        kept = self._select_rules(head, constants.take(rows), atoms, confidence)
        kept = kept.take(sort_by_row_and_score(rows.take(kept), confidence.take(kept)))
        kept = kept[number_within_segments(rows.take(kept), len(constants)) < _MAX_RULES_PER_QUERY]
        rows, atoms, confidence = (column.take(kept) for column in (rows, atoms, confidence))
        starts = self._subjects_by_atom.indptr.take(atoms)
        counts = self._subjects_by_atom.indptr.take(atoms + 1) - starts
        is_in_budget = sum_preceding(counts, rows, len(constants)) < _GROUNDING_BUDGET
        columns = rows, starts, np.minimum(counts, _GROUNDING_BUDGET), confidence
        return CandidateRules(*(column[is_in_budget] for column in columns))

    def _select_rules(self, head: int, constants: Ids, atoms: Ids, confidence: Array) -> Ids:
        """Return the indices of the rules that are confident enough, and whose body is not their head."""
        is_tautology = self._atom_keys.take(atoms) == (head << 32) + constants.astype(np.int64)
        return np.flatnonzero((confidence > _MIN_CONFIDENCE) & ~is_tautology)

    def _build_head_edges(self, head: int) -> _HeadEdges:
        entity_count = self._index.entity_count
        sources, targets = self._index.get_relation_edges(head)
        atom_offsets = self._atoms_by_subject.indptr
        product_count = (atom_offsets.take(sources + 1) - atom_offsets.take(sources)).sum()
        is_counted = np.zeros(entity_count, np.float32)
        is_counted[sources[sources % (1 + product_count // _MAX_PRODUCT_COUNT) == 0]] = 1
        offsets = np.bincount(sources + 1, minlength=entity_count + 1).cumsum(dtype=np.int32)
        return _HeadEdges(_build_matrix(np.ones(len(targets), np.float32), targets, offsets, entity_count), is_counted)


def _build_matrix(values: Array, columns: Ids, offsets: Ids, column_count: int) -> Any:
    sparse = import_optional("scipy.sparse", "reasoner")
    return sparse.csr_array((values, columns, offsets), shape=(len(offsets) - 1, column_count))


def _find_entries(matrix: Any, rows: Ids) -> tuple[Ids, Ids]:
    """Return (index in `rows`, index in `matrix.indices`) for the stored entries of `rows`."""
    starts = matrix.indptr.take(rows)
    return expand_ranges(starts, matrix.indptr.take(rows + 1) - starts)


def _select_counted(matrix: Any, rows: Ids, is_counted: Array) -> Any:
    """Return the `rows` of a 0/1 `matrix`, without the columns for which `is_counted` is 0."""
    selected = matrix[rows]
    selected.data = is_counted.take(selected.indices)
    selected.eliminate_zeros()
    return selected


def _multiply_supported(left: Any, right: Any) -> tuple[Ids, Ids, Array]:
    """Return the (rows, columns, values) of the entries of `left @ right` that reach `MIN_SUPPORT`, by row."""
    product = left @ right
    entries = np.flatnonzero(product.data >= MIN_SUPPORT)
    rows = np.arange(left.shape[0]).repeat(np.diff(entries.searchsorted(product.indptr)))
    return rows, product.indices.take(entries), product.data.take(entries)
