"""RESCAL-ALS (Nickel, Tresp and Kriegel 2011). With Xₖ the 0/1 matrix of relation k, minimize

    ½ Σ‖Xₖ − ARₖAᵀ‖² + ½λ (‖A‖² + Σ‖Rₖ‖²)

alternately in A, (entities, dim), and in R, (relations, dim, dim). G is AᵀA throughout.
"""

import numpy as np

from npembed.core.arrays import Array, namespace
from npembed.core.backend import Backend
from npembed.core.numpy_backend import NumpyBackend
from npembed.graph.als.tensor import SparseTensor, project_tensor, sum_neighbors

_SUBSPACE_ITERATION_COUNT = 8
_OVERSAMPLING_COLUMN_COUNT = 10


def update_factors(
    backend: Backend, tensor: SparseTensor, A: Array, R: Array, penalty: Array
) -> tuple[Array, Array, Array]:
    """Run one epoch, and return the new A, the new R, and their objective."""
    A = update_entities(backend, tensor, A, R, penalty)
    return A, *update_relations(backend, len(R), tensor, A, penalty)


def update_entities(backend: Backend, tensor: SparseTensor, A: Array, R: Array, penalty: Array) -> Array:
    """Return A ← [Σ XₖARₖᵀ + XₖᵀARₖ] [Σ RₖGRₖᵀ + RₖᵀGRₖ + λI]⁻¹.

    This holds A fixed on one side of ARₖAᵀ, so it need not lower the objective.
    """
    xp = namespace(A)
    G = A.mT @ A
    values, V = xp.linalg.eigh(xp.sum(R @ G @ R.mT + R.mT @ G @ R, axis=0))
    return sum_neighbors(backend, tensor, A, R) @ ((V / (_clip_eigenvalues(values) + penalty)) @ V.mT)


def update_relations(
    backend: Backend, relation_count: int, tensor: SparseTensor, A: Array, penalty: Array
) -> tuple[Array, Array]:
    """Return the optimal R for this A, and their objective.

    Each Rₖ solves GRₖG + λRₖ = AᵀXₖA. In the basis where G is diag(g), that is one division by gᵢgⱼ + λ.
    """
    xp = namespace(A)
    g, V = xp.linalg.eigh(A.mT @ A)
    g = _clip_eigenvalues(g)
    cores = V.mT @ project_tensor(backend, relation_count, tensor, A) @ V
    solved = cores / (g[:, None] * g + penalty)
    # At the solution, the terms in R add up to −½⟨AᵀXₖA, Rₖ⟩.
    objective = (xp.sum(tensor.values**2) - xp.sum(cores * solved) + penalty * xp.sum(g)) / 2
    return V @ solved @ V.mT, objective


def _clip_eigenvalues(eigenvalues: Array) -> Array:
    """Clip `eigenvalues` from below: rounding can make them zero or negative, and at λ = 0 they are divisors."""
    xp = namespace(eigenvalues)
    return xp.maximum(eigenvalues, 10 * float(xp.finfo(eigenvalues.dtype).eps) * xp.max(eigenvalues) + 1e-15)


def compute_leading_eigenvectors(tensor: SparseTensor, random_basis: Array, dim: int) -> Array:
    """Return the initial A: the `dim` eigenvectors of S = Σ (Xₖ + Xₖᵀ) with the eigenvalues largest in magnitude.

    Subspace iteration on the host starts from `random_basis`, of shape (entities, subspace size). The result is exact
    if that is square, and approximate otherwise. Columns beyond the number of entities are zero.
    """
    basis = random_basis
    for _ in range(_SUBSPACE_ITERATION_COUNT):
        # S is often singular. Its entries are integers, so S + I/64 never is, and no direction is lost.
        basis = _orthonormalize(sum_neighbors(NumpyBackend(), tensor, basis) + basis / 64)
    values, vectors = np.linalg.eigh(basis.T @ sum_neighbors(NumpyBackend(), tensor, basis))
    leading = vectors[:, np.argsort(-np.abs(values), kind="stable")[:dim]]
    return basis @ np.pad(leading, ((0, 0), (0, dim - leading.shape[1])))


def choose_subspace_size(entity_count: int, dim: int) -> int:
    """Return the number of columns to iterate on. The last ones converge slowest, so it exceeds `dim`."""
    return min(entity_count, dim + _OVERSAMPLING_COLUMN_COUNT)


def _orthonormalize(columns: Array) -> Array:
    columns64 = columns.astype(np.float64, copy=False)
    eigenvalues, eigenvectors = np.linalg.eigh(columns64.T @ columns64)
    return columns @ (eigenvectors / np.sqrt(_clip_eigenvalues(eigenvalues))).astype(columns.dtype)
