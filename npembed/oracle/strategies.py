"""Hypothesis strategies for custom tests. They draw NumPy arrays, and shrink toward small, simple values."""

import math
from collections.abc import Sequence
from typing import Any

from npembed.core.arrays import Shape
from npembed.core.errors import check_choice, import_optional
from npembed.models import MODELS, Model
from npembed.oracle.dtypes import UNIT_ROUNDOFFS, round_to_dtype

st = import_optional("hypothesis.strategies", "dev")
_numpy = import_optional("hypothesis.extra.numpy", "dev")


def models() -> Any:
    """Return a strategy for every registered model, with its default options.

    Example:
        >>> from hypothesis import find
        >>> from npembed.oracle import strategies
        >>> find(strategies.models(), lambda model: model.dim_multiple == 4)
        SEEK(segments=4)
    """
    return st.sampled_from([model() for model in MODELS.values()])


def arrays(shape: Shape, dtype: str = "float64", limit: float = 2.0) -> Any:
    """Return a strategy for arrays whose entries include zeros and duplicates.

    Args:
        shape: The shape of the arrays.
        dtype: The dtype of the arrays. "bfloat16" gives its values as float32.
        limit: The maximum absolute value.

    Example:
        >>> from hypothesis import find
        >>> from npembed.oracle import strategies
        >>> find(strategies.arrays((2,)), lambda x: True)
        array([0., 0.])
    """
    check_choice("dtype", dtype, UNIT_ROUNDOFFS)
    # Multiples of 2⁻¹⁰ reach ties and kinks, but no square of theirs underflows.
    steps = _numpy.arrays("int32", shape, elements=st.integers(-1024, 1024))
    return steps.map(
        lambda x: round_to_dtype(x * (limit / 1024), dtype).astype("float32" if dtype == "bfloat16" else dtype)
    )


def relations(model: Model, dim: int, batch: Shape = (), dtype: str = "float64") -> Any:
    """Return a strategy for a model's `r`. No weight is all zeros along its last axis.

    Args:
        model: The model.
        dim: The size of its entities.
        batch: The leading axes.
        dtype: As for `arrays`.

    Example:
        >>> from hypothesis import find
        >>> from npembed.models import DistMult
        >>> from npembed.oracle import strategies
        >>> find(strategies.relations(DistMult(), 2), lambda r: True)
        array([1., 0.])
    """

    def make_weight_strategy(shape: Shape) -> Any:
        def fill_zero_rows(x: Any) -> Any:
            x[..., 0] += ~x.any(axis=-1)  # a zero normal has no hyperplane
            return x

        return arrays(shape, dtype).map(fill_zero_rows)

    shapes = {name: w.shape if w.shared else (*batch, *w.shape) for name, w in model.weights(dim).items()}
    return st.fixed_dictionaries({name: make_weight_strategy(shape) for name, shape in shapes.items()}).map(
        model.pack_weights
    )


def triples(model: Model, dims: Sequence[int] = (2, 7), batch: Shape = (3,), dtype: str = "float64") -> Any:
    """Return a strategy for a model's (h, r, t).

    Args:
        model: The model.
        dims: The sizes to draw from, rounded up to valid sizes. JAX compiles once for each.
        batch: The leading axes.
        dtype: As for `arrays`.

    Example:
        >>> from hypothesis import find
        >>> from npembed.models import RESCAL
        >>> from npembed.oracle import strategies
        >>> [x.shape for x in find(strategies.triples(RESCAL()), lambda triple: True)]
        [(3, 2), (3, 2, 2), (3, 2)]
    """

    def make_triple_strategy(dim: int) -> Any:
        dim = model.dim_multiple * math.ceil(dim / model.dim_multiple)
        return st.tuples(
            arrays((*batch, dim), dtype), relations(model, dim, batch, dtype), arrays((*batch, dim), dtype)
        )

    return st.sampled_from(dims).flatmap(make_triple_strategy)


def scores(batch: Shape = (3,), negatives: int = 5, dtype: str = "float64") -> Any:
    """Return a strategy for the positive and negative scores of a ranking loss.

    Args:
        batch: The leading axes.
        negatives: The number of negative scores per positive score.
        dtype: As for `arrays`.

    Example:
        >>> from hypothesis import find
        >>> from npembed.oracle import strategies
        >>> [x.shape for x in find(strategies.scores(), lambda pair: True)]
        [(3,), (3, 5)]
    """
    return st.tuples(arrays(batch, dtype, 32.0), arrays((*batch, negatives), dtype, 32.0))
