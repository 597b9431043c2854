"""Cluster entities by k-means on their unit vectors."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError, check_count
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.results import Results
from npembed.graph.embedding import Embedding
from npembed.graph.tasks.scores import get_unique_entity_ids, get_unit_vectors

_MAX_ITERATIONS = 100
_CONVERGENCE_TOLERANCE = 1e-5  # on the relative decrease of the inertia in one iteration
_FLOAT_CHUNK_SIZE = 2**22


class Cluster(NamedTuple):
    """The number of entities in a cluster, and their labels."""

    size: int
    members: tuple[str, ...]  # nearest to the center first


def cluster_entities(
    embedding: Embedding, clusters: int, among: Iterable[str] | None = None, *, restarts: int = 10, seed: int = 0
) -> Results[Cluster]:
    """Cluster entities by k-means on their unit vectors. Equal vectors always share a cluster.

    Args:
        embedding: A trained embedding.
        clusters: The number of clusters.
        among: The entities to cluster. The default is all.
        restarts: The number of runs, of which the one with the lowest inertia is returned.
        seed: The seed of the initial centers.

    Returns:
        Each cluster's `size` and `members`, largest first.

    Raises:
        InputError: If there are more clusters than entities.

    Example:
        >>> import npembed
        >>> from npembed.graph.tasks import cluster_entities
        >>> len(cluster_entities(npembed.train("family", dim=8, epochs=1), 4))
        4
    """
    check_count("clusters", clusters)
    check_count("restarts", restarts)
    check_count("seed", seed, 0)
    ids = get_unique_entity_ids(embedding, among)
    if clusters > len(ids):
        raise InputError(f"clusters must be at most the number of entities, {len(ids):,}, not {clusters:,}.")
    points = get_unit_vectors(embedding, ids)
    generator = np.random.default_rng(seed)
    runs = (_run_k_means(points, _initialize_centers(points, clusters, generator)) for _ in range(restarts))
    assignments, squared_distances = min(runs, key=lambda run: run[1].sum())
    members: dict[int, list[str]] = {}
    for row in np.argsort(squared_distances, kind="stable"):
        members.setdefault(assignments[row], []).append(embedding.entities[ids[row]])
    return Results(Cluster(len(labels), tuple(labels)) for labels in sorted(members.values(), key=len, reverse=True))


def _assign_to_centers(points: Array, centers: Array) -> tuple[Array, Array]:
    """Return the index of each point's nearest center, and the squared distance to it."""
    half_squared_norms = np.vecdot(centers, centers) / 2
    chunks = iter_chunks(len(points), _FLOAT_CHUNK_SIZE, len(centers))
    nearest = np.concatenate([np.argmax(points[chunk] @ centers.T - half_squared_norms, axis=1) for chunk in chunks])
    residuals = points - centers[nearest]
    return nearest, np.vecdot(residuals, residuals)


def _initialize_centers(points: Array, center_count: int, generator: np.random.Generator) -> Array:
    """Draw centers by k-means++: each in proportion to its squared distance from the previous ones."""
    center_indices: list[int] = []
    squared_distances = np.full(len(points), 4.0)  # no two unit vectors are further apart
    while len(center_indices) < center_count and squared_distances.any():
        center_indices.append(generator.choice(len(points), p=squared_distances / squared_distances.sum()))
        squared_distances = np.minimum(squared_distances, _assign_to_centers(points, points[center_indices[-1:]])[1])
    return points[center_indices]


def _run_k_means(points: Array, centers: Array) -> tuple[Array, Array]:
    assignments, squared_distances = _assign_to_centers(points, centers)
    for _ in range(_MAX_ITERATIONS):
        sizes = np.bincount(assignments, minlength=len(centers))[:, None]
        previous_inertia = squared_distances.sum()
        sums = NumpyBackend().add_rows(np.zeros_like(centers), assignments, points)
        centers = np.where(sizes > 0, sums / np.maximum(sizes, 1), centers)
        assignments, squared_distances = _assign_to_centers(points, centers)
        if squared_distances.sum() >= (1 - _CONVERGENCE_TOLERANCE) * previous_inertia:
            break
    return assignments, squared_distances
