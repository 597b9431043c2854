"""The query vectors of a batch in which some queries predict the head and others the tail."""

from npembed.core.arrays import Array, Tree, Vjp, namespace, tree_add, tree_map
from npembed.core.backend import Backend
from npembed.models.base import Model, Relation
from npembed.models.comparators import QueryVector
from npembed.models.pairwise_comparator import PairwiseComparator
from npembed.models.trilinear import Trilinear


def select_by_side(predicts_head: Array, for_head: Tree, for_tail: Tree) -> Tree:
    """Return each query's rows from `for_head` or `for_tail`. `predicts_head` has their leading axes."""
    xp = namespace(predicts_head)

    def select_rows(a: Array, b: Array) -> Array:
        return a if a is b else xp.where(predicts_head[(..., *[None] * (a.ndim - predicts_head.ndim))], a, b)

    return tree_map(select_rows, for_head, for_tail)


def swap_ends(predicts_head: Array | None, pair: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return (anchor, answer) as (head, tail), or the reverse."""
    return pair if predicts_head is None else select_by_side(predicts_head, pair[::-1], pair)


def query_vector_vjp(backend: Backend, model: Model, anchor: Array, r: Relation, predicts_head: Array | None) -> Vjp:
    """Return the query vectors, and a pullback to (d_anchor, dr). Without `predicts_head`, all predict the tail."""
    if predicts_head is None:
        return model.tail_query(anchor, r)
    if isinstance(model.comparator, PairwiseComparator):
        return model.comparator.query_vjp(anchor, r, predicts_head)
    if not _can_mirror(model, anchor.shape[-1]):
        return _both_sides_vjp(model, anchor, r, predicts_head)
    directed_r = backend.add_optimization_barrier(select_by_side(predicts_head, model.mirror(r), r))
    query_vector, pull_query_vector = model.tail_query(anchor, directed_r)

    def pullback(g: QueryVector) -> tuple[Array, Relation]:
        d_anchor, dr = pull_query_vector(g)
        return d_anchor, select_by_side(predicts_head, model.mirror(dr), dr)

    return query_vector, pullback


def _can_mirror(model: Model, dim: int) -> bool:
    """Return whether the model predicts heads by `mirror`, and that applies to one triple's weights alone."""
    has_custom_head_query = type(model).head_query not in (Model.head_query, Trilinear.head_query)
    has_shared_weights = any(weight.shared for weight in model.weights(dim).values())
    return type(model).mirror is not Model.mirror and not has_custom_head_query and not has_shared_weights


def _both_sides_vjp(model: Model, anchor: Array, r: Relation, predicts_head: Array) -> Vjp:
    """Compute both query vectors and select one, for a model whose relations cannot be mirrored one at a time."""
    for_head, pull_head = model.head_query(r, anchor)
    for_tail, pull_tail = model.tail_query(anchor, r)

    def pullback(g: QueryVector) -> tuple[Array, Relation]:
        zeros = tree_map(namespace(anchor).zeros_like, g)
        through_head = pull_head(select_by_side(predicts_head, g, zeros))[::-1]
        through_tail = pull_tail(select_by_side(predicts_head, zeros, g))
        return tree_add(through_head, through_tail)

    return select_by_side(predicts_head, for_head, for_tail), pullback
