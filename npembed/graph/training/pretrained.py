"""Entity vectors from elsewhere, as a run's initial values."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.errors import InputError
from npembed.io.vectors.readers import read_vectors


def read_pretrained(source: Any, entities: Sequence[str]) -> tuple[Ids, Array]:
    """Return ids and vectors from a file, a (labels, array) pair, or a mapping from label to vector."""
    if isinstance(source, str | os.PathLike):
        vectors: Mapping[str, Array] = read_vectors(source, entities)
    elif isinstance(source, Mapping):
        vectors = {str(label): vector for label, vector in source.items()}
    elif isinstance(source, Sequence) and len(source) == 2 and len(source[0]) == len(source[1]):
        vectors = dict(zip(map(str, source[0]), np.asarray(source[1]), strict=True))
    else:
        raise InputError("pretrained must be a file of vectors, (labels, array) of equal lengths, or a mapping.")
    ids = [row for row, label in enumerate(entities) if label in vectors]
    if not ids:
        raise InputError(f"The pre-trained vectors include none of the graph's entities, such as {entities[0]!r}.")
    rows = [np.asarray(vectors[entities[row]], np.float64) for row in ids]
    for row, vector in zip(ids, rows, strict=True):
        if vector.shape != rows[0].shape or vector.ndim != 1 or not np.isfinite(vector).all():
            raise InputError(
                f"The pre-trained vector of {entities[row]!r} is not finite, or differs in length from the first."
            )
    return np.array(ids), np.stack(rows)


def resize_vectors(vectors: Array, dim: int) -> Array:
    """Return (n, width) `vectors` as (n, dim), with their inner products kept as well as `dim` allows."""
    if vectors.shape[1] == dim:
        return vectors
    if vectors.shape[1] > dim:
        _, axes = np.linalg.eigh(vectors.T @ vectors)
        vectors = vectors @ axes[:, -dim:]
    # A coordinate that is zero in every vector would get no gradient, so spread the values over all of them.
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, vectors.shape[1])))
    return vectors @ rotation.T
