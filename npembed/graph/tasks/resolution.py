"""Entity resolution (Nickel et al. 2011): duplicate entities have similar facts, and so similar vectors."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError, check_count
from npembed.core.results import Results
from npembed.graph.embedding import Embedding
from npembed.graph.labels import get_entity_id
from npembed.graph.tasks.scores import get_unique_entity_ids, get_unit_vectors

_PAIR_CHUNK_SIZE = 2**22


class EntityMatch(NamedTuple):
    """Two entities, and the cosine similarity of their vectors."""

    first: str
    second: str
    similarity: float


def match_scores(embedding: Embedding, pairs: Iterable[Sequence[str]]) -> Array:
    """Return the cosine of each pair of entities. It ranks like the paper's distance between normalized rows.

    Args:
        embedding: A trained embedding.
        pairs: Rows of two labels.

    Returns:
        A number from −1 to 1 for each pair.

    Raises:
        InputError: If a label is unknown.

    Example:
        >>> import npembed
        >>> from npembed.graph.tasks import match_scores
        >>> match_scores(npembed.train("family", dim=8, epochs=1), [("Ada", "Ada")]).round(6)
        array([1.])
    """
    ids: list[int] = []
    for pair in pairs.to_numpy() if hasattr(pairs, "to_numpy") else pairs:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f"pairs must be a list of pairs of entities, but one item is {pair!r}.")
        ids += map(partial(get_entity_id, embedding), pair)
    unique_ids, indices = np.unique(np.array(ids, np.int64), return_inverse=True)
    vectors = get_unit_vectors(embedding, unique_ids)
    chunks = np.array_split(indices.reshape(-1, 2), 1 + len(ids) // 8192)
    return np.concatenate([np.vecdot(vectors[chunk[:, 0]], vectors[chunk[:, 1]]) for chunk in chunks])


def find_duplicates(embedding: Embedding, among: Iterable[str] | None = None, *, top: int = 20) -> Results[EntityMatch]:
    """Return the most similar pairs of entities. Every pair is compared, in chunks.

    Args:
        embedding: A trained embedding.
        among: The entities to compare. The default is all.
        top: The number of pairs to return.

    Returns:
        Rows of `first`, `second` and their `similarity`, highest first.

    Raises:
        InputError: If a label is unknown.

    Example:
        >>> import npembed
        >>> from npembed.graph.tasks import find_duplicates
        >>> len(find_duplicates(npembed.train("family", dim=8, epochs=1), top=3))
        3
    """
    check_count("top", top)
    ids = get_unique_entity_ids(embedding, among)
    vectors = get_unit_vectors(embedding, ids)
    pairs = np.empty((0, 2), int)
    top_cosines = np.empty(0)
    for chunk in iter_chunks(len(ids), _PAIR_CHUNK_SIZE, len(ids)):
        cosines = vectors[chunk] @ vectors[chunk.start :].T
        new_pairs = np.argwhere(np.triu(cosines > (top_cosines[-1] if len(top_cosines) == top else -np.inf), 1))
        pairs = np.concatenate([pairs, new_pairs + chunk.start])
        top_cosines = np.append(top_cosines, cosines[new_pairs[:, 0], new_pairs[:, 1]])
        top_indices = np.argsort(-top_cosines, kind="stable")[:top]
        pairs = pairs[top_indices]
        top_cosines = top_cosines[top_indices]
    labels = embedding.entities
    return Results(
        EntityMatch(labels[a], labels[b], cosine)
        for (a, b), cosine in zip(ids[pairs].tolist(), top_cosines.tolist(), strict=True)
    )
