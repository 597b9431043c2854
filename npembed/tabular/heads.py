"""Heads map a row's field vectors e, (..., fields, width), to (..., members, outputs).

Only the ensemble has more than one member. Members train on the mean of their losses, and predictions are averaged. As
in the layers, g is the cotangent of the output, and `de` the gradient with respect to e.
"""

import math
from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Shape, Vjp, namespace, sum_like
from npembed.core.updates import Params
from npembed.nn.layers.base import weighted_rows_vjp
from npembed.nn.mlp import Dropout, hidden_layers_vjp, init_linear, init_mlp, linear_vjp, mlp_vjp


def pair_products_vjp(e: Array) -> Vjp:
    """Return Σ over fields i < j of eᵢ∘eⱼ = ½[(Σe)² − Σe²] (Rendle 2010) as (..., width), and a pullback to de."""
    xp = namespace(e)
    total = xp.sum(e, axis=-2)
    return 0.5 * (total * total - xp.sum(e * e, axis=-2)), lambda g: g[..., None, :] * (total[..., None, :] - e)


@dataclass(frozen=True)
class Head:
    """The interface of a head. `apply` and `vjp` are pure functions of NumPy or JAX arrays."""

    def init(self, fields: int, width: int, outputs: int, generator: np.random.Generator) -> Params:
        """Return float64 NumPy parameters for `fields` vectors of length `width`, and `outputs` outputs."""
        raise NotImplementedError

    def vjp(self, params: Params, e: Array, dropout: Dropout | None = None) -> Vjp:
        """Return the outputs, and a pullback to (d_params, de)."""
        raise NotImplementedError

    def get_dropout_shape(self, batch_size: int) -> Shape:
        """Return the shape of `Dropout.draws` for `batch_size` rows."""
        return (1, 1)

    def apply(self, params: Params, e: Array, dropout: Dropout | None = None) -> Array:
        """Return the (..., members, outputs) of the (..., fields, width) vectors `e`."""
        return self.vjp(params, e, dropout)[0]

    __call__ = apply


@dataclass(frozen=True)
class MLP(Head):
    """A multilayer perceptron on the concatenated field vectors.

    Args:
        hidden: The sizes of the hidden layers.

    Example:
        >>> from npembed.tabular import MLP
        >>> import numpy as np
        >>> head = MLP(hidden=(16,))
        >>> params = head.init(fields=3, width=8, outputs=2, generator=np.random.default_rng(0))
        >>> head(params, np.ones((5, 3, 8))).shape  # (rows, members, outputs)
        (5, 1, 2)
    """

    hidden: tuple[int, ...] = (256, 256)

    def init(self, fields: int, width: int, outputs: int, generator: np.random.Generator) -> Params:
        return init_mlp(generator, (fields * width, *self.hidden, outputs))

    def vjp(self, params: Params, e: Array, dropout: Dropout | None = None) -> Vjp:
        xp = namespace(e, *params.values())
        outputs, pull_mlp = mlp_vjp(params, xp.reshape(e, (*e.shape[:-2], 1, math.prod(e.shape[-2:]))), dropout)

        def pullback(g: Array) -> tuple[Params, Array]:
            gradients, dx = pull_mlp(g)
            return gradients, xp.reshape(dx, e.shape)

        return outputs, pullback

    def get_dropout_shape(self, batch_size: int) -> Shape:
        return (len(self.hidden), batch_size + max(self.hidden, default=0))


@dataclass(frozen=True)
class Ensemble(MLP):
    """MLPs that share their hidden layers (TabM-mini; Gorishniy, Kotelnikov and Babenko 2025).

    Each member has its own scaling of the input and its own output layer.

    Args:
        hidden: The sizes of the hidden layers.
        members: The number of MLPs.

    Example:
        >>> from npembed.tabular import Ensemble
        >>> import numpy as np
        >>> head = Ensemble(hidden=(16,), members=4)
        >>> params = head.init(fields=3, width=8, outputs=2, generator=np.random.default_rng(0))
        >>> head(params, np.ones((5, 3, 8))).shape  # (rows, members, outputs)
        (5, 4, 2)
    """

    members: int = 8

    def get_dropout_shape(self, batch_size: int) -> Shape:
        return super().get_dropout_shape(batch_size * self.members)

    def init(self, fields: int, width: int, outputs: int, generator: np.random.Generator) -> Params:
        params = super().init(fields, width, outputs, generator)
        params |= init_linear(generator, "output", len(params["output.weight"]), outputs, self.members)
        return params | {"scale": np.repeat(generator.normal(0, 1, (self.members, fields)), width, axis=1)}

    def vjp(self, params: Params, e: Array, dropout: Dropout | None = None) -> Vjp:
        xp = namespace(e, *params.values())
        scale = params["scale"]
        x = xp.reshape(e, (-1, 1, scale.shape[1]))
        hidden, pull_hidden = hidden_layers_vjp(params, xp.reshape(x * scale, (-1, scale.shape[1])), dropout)
        output, pull_output = weighted_rows_vjp(
            xp.reshape(hidden, (*e.shape[:-2], self.members, -1)), params["output.weight"]
        )

        def pullback(g: Array) -> tuple[Params, Array]:
            d_hidden, d_weight = pull_output(g)
            gradients, d_scaled = pull_hidden(xp.reshape(d_hidden, hidden.shape))
            d_scaled = xp.reshape(d_scaled, (-1, *scale.shape))
            gradients["scale"] = sum_like(d_scaled * x, scale)
            gradients |= {"output.weight": d_weight, "output.bias": sum_like(g, params["output.bias"])}
            return gradients, xp.reshape(xp.sum(d_scaled * scale, axis=1), e.shape)

        return output + params["output.bias"], pullback


@dataclass(frozen=True)
class FactorisationMachine(Head):
    """A linear function of the vectors and of their pair products.

    Weights of 1 on the products give the classic ½Σ[(Σe)² − Σe²]; trained weights also support several outputs.

    Example:
        >>> from npembed.tabular import FactorisationMachine
        >>> import numpy as np
        >>> head = FactorisationMachine()
        >>> params = head.init(fields=3, width=8, outputs=2, generator=np.random.default_rng(0))
        >>> head(params, np.ones((5, 3, 8))).shape  # (rows, members, outputs)
        (5, 1, 2)
    """

    def init(self, fields: int, width: int, outputs: int, generator: np.random.Generator) -> Params:
        return init_linear(generator, "pairs", (fields + 1) * width, outputs)

    def vjp(self, params: Params, e: Array, dropout: Dropout | None = None) -> Vjp:
        xp = namespace(e, *params.values())
        products, pull_products = pair_products_vjp(e)
        terms = xp.concat([e, products[..., None, :]], axis=-2)
        output, pull_output = linear_vjp(
            xp.reshape(terms, (-1, math.prod(terms.shape[-2:]))), params["pairs.weight"], params["pairs.bias"]
        )

        def pullback(g: Array) -> tuple[Params, Array]:
            d_terms, d_weight, d_bias = pull_output(xp.reshape(g, output.shape))
            d_terms = xp.reshape(d_terms, terms.shape)
            de = d_terms[..., :-1, :] + pull_products(d_terms[..., -1, :])
            return {"pairs.weight": d_weight, "pairs.bias": d_bias}, de

        return xp.reshape(output, (*e.shape[:-2], 1, output.shape[-1])), pullback


@dataclass(frozen=True)
class DeepFM(MLP):
    """An MLP plus a factorization machine, on the same vectors (Guo, Tang, Ye, Li and He 2017).

    Args:
        hidden: The sizes of the hidden layers.

    Example:
        >>> from npembed.tabular import DeepFM
        >>> import numpy as np
        >>> head = DeepFM(hidden=(16,))
        >>> params = head.init(fields=3, width=8, outputs=2, generator=np.random.default_rng(0))
        >>> head(params, np.ones((5, 3, 8))).shape  # (rows, members, outputs)
        (5, 1, 2)
    """

    def init(self, fields: int, width: int, outputs: int, generator: np.random.Generator) -> Params:
        deep = super().init(fields, width, outputs, generator)
        return deep | FactorisationMachine().init(fields, width, outputs, generator)

    def vjp(self, params: Params, e: Array, dropout: Dropout | None = None) -> Vjp:
        deep, pull_deep = super().vjp(params, e, dropout)
        pairs, pull_pairs = FactorisationMachine().vjp(params, e)

        def pullback(g: Array) -> tuple[Params, Array]:
            d_deep, de = pull_deep(g)
            d_pairs, de_pairs = pull_pairs(g)
            return d_deep | d_pairs, de + de_pairs

        return deep + pairs, pullback
