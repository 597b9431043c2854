"""A multilayer perceptron: hidden layers, then a linear output layer. The slope of ReLU at 0 is 0.

    Z = XW + b,    H = ReLU(Z)

X is `x`, and g is the cotangent of a function's output. `dx` and `d_name` are gradients of the loss.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Vjp, namespace, outer_like, sum_like
from npembed.core.updates import Params


class Dropout(NamedTuple):
    """One step's dropout.

    `draws` is (hidden layers, rows + the largest unit count) random uint32. `rate` is the fraction of hidden units
    to drop, and must be a Python float, so construct this inside a compiled function.
    """

    draws: Array
    rate: float

    def compute_keep_mask(self, layer: int, row_count: int, unit_count: int) -> Array:
        """Return a (rows, units) mask. A row's draw times a unit's odd draw is uniform, and saves a hash per entry."""
        xp = namespace(self.draws)
        products = self.draws[layer, :row_count, None] * (self.draws[layer, -unit_count:] | 1)
        return products >= xp.asarray(int(self.rate * 2**32), dtype=xp.uint32)


def init_linear(generator: np.random.Generator, name: str, input_size: int, output_size: int, *leading: int) -> Params:
    """Return a linear layer's "<name>.weight" and "<name>.bias" in float64, with the axes `leading` before theirs."""
    limit = input_size**-0.5
    return {
        f"{name}.weight": generator.uniform(-limit, limit, (*leading, input_size, output_size)),
        f"{name}.bias": np.zeros((*leading, output_size)),
    }


def linear_vjp(x: Array, weight: Array, bias: Array) -> Vjp:
    """Return XW + b, and a pullback to (dx, d_weight, d_bias)."""
    return x @ weight + bias, lambda g: (g @ weight.mT, outer_like(x, g, weight), sum_like(g, bias))


def init_mlp(generator: np.random.Generator, sizes: Sequence[int]) -> Params:
    """Return the float64 parameters of an MLP whose `sizes` are (inputs, *hidden, outputs)."""
    params = init_linear(generator, "output", *sizes[-2:])
    for layer, (input_size, output_size) in enumerate(itertools.pairwise(sizes[:-1])):
        params |= init_linear(generator, f"hidden{layer}", input_size, output_size)
    return params


def hidden_layers_vjp(params: Params, x: Array, dropout: Dropout | None = None) -> Vjp:
    """Return the last hidden layer for (rows, inputs) `x`, and a pullback to (parameter gradients, dx)."""
    xp = namespace(x, *params.values())
    xp = namespace(dropout.draws) if dropout and xp is np else xp
    tape = []
    scale = 1 / (1 - dropout.rate) if dropout else 1.0
    hidden = x
    for layer in itertools.takewhile(lambda index: f"hidden{index}.weight" in params, itertools.count()):
        name = f"hidden{layer}"
        z, pull_linear = linear_vjp(hidden, params[f"{name}.weight"], params[f"{name}.bias"])
        hidden = xp.maximum(z, 0.0)
        if dropout:
            hidden = hidden * scale * xp.astype(dropout.compute_keep_mask(layer, *hidden.shape), hidden.dtype)
        tape.append((name, hidden, pull_linear))

    def pullback(g: Array) -> tuple[Params, Array]:
        gradients = {}
        d_hidden = g
        for name, layer_output, pull_linear in reversed(tape):
            dz = d_hidden * scale * xp.astype(layer_output > 0, g.dtype)
            d_hidden, gradients[f"{name}.weight"], gradients[f"{name}.bias"] = pull_linear(dz)
        return gradients, d_hidden

    return hidden, pullback


def mlp_vjp(params: Params, x: Array, dropout: Dropout | None = None) -> Vjp:
    """Return the (..., outputs) of (..., inputs) `x`, and a pullback to (parameter gradients, dx)."""
    xp = namespace(x, *params.values())
    hidden, pull_hidden = hidden_layers_vjp(params, xp.reshape(x, (-1, x.shape[-1])), dropout)
    outputs, pull_outputs = linear_vjp(hidden, params["output.weight"], params["output.bias"])

    def pullback(g: Array) -> tuple[Params, Array]:
        d_hidden, d_weight, d_bias = pull_outputs(xp.reshape(g, outputs.shape))
        gradients, dx = pull_hidden(d_hidden)
        return gradients | {"output.weight": d_weight, "output.bias": d_bias}, xp.reshape(dx, x.shape)

    return xp.reshape(outputs, (*x.shape[:-1], outputs.shape[-1])), pullback
