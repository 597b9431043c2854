"""Embed the rows of an encoded table: one vector per field, with no head and no loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Vjp, namespace, take_rows
from npembed.core.backend import Rows
from npembed.core.updates import Gradient, Params
from npembed.nn.layers.bags import bag_mean_vjp
from npembed.nn.layers.base import NumericLayer, fixed_weights_vjp

LEVELS = "levels"  # the parameter that holds the vectors of all categorical features
MEANS = "means"  # the parameter that projects a feature's target statistics onto its vector

# An encoded table. Every array has a first axis of rows, and only "ids" and "positions" are required:
#   "ids"        (rows, categories + crosses)   rows of the shared level table
#   "bag0", ...  (rows, parts)                  the same for each column of tags or text, with padding
#   "positions"  (rows, numbers)                numbers in bin units
#   "means"      (rows, features, targets + 1)  the target statistics of each categorical feature
#   "extras"     (rows, extras, targets + 1)    those of feature pairs and of exact numbers
#   "trend"      (rows, targets)                offsets to a network's outputs, which the encoder ignores
type Inputs = dict[str, Array]
type Gather = Callable[[Array, Array], Array]  # (table, ids) -> table[ids]


def select_prefix(params: Params, prefix: str) -> Params:
    """Return the parameters whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in params.items() if name.startswith(prefix)}


def add_prefix(params: Params, prefix: str) -> Params:
    """Return `params` with `prefix` before every name."""
    return {prefix + name: value for name, value in params.items()}


def list_bag_names(inputs: Inputs) -> list[str]:
    """Return the names of the inputs that hold tags or words, in order."""
    bag_count = sum(name.startswith("bag") for name in inputs)
    return [f"bag{index}" for index in range(bag_count)]


def list_id_names(inputs: Inputs) -> list[str]:
    """Return the names of the nonempty inputs that index the level table."""
    return ["ids", *list_bag_names(inputs)] if inputs["ids"].shape[1] else list_bag_names(inputs)


@dataclass(frozen=True)
class Encoder:
    """A map from `Inputs` to (rows, fields, width). Its parameters are "levels", "means" and "numeric/...".

    The fields are the categorical features, the bags, the numbers and the extras, in that order.
    `bins` is always the (numbers,) bin count of each numeric feature, as floats.
    """

    numeric: NumericLayer
    width: int

    def count_fields(self, inputs: Inputs) -> int:
        """Return the number of vectors per row."""
        extra_count = math.ceil(math.prod(inputs["extras"].shape[1:]) / self.width) if "extras" in inputs else 0
        return inputs["ids"].shape[1] + len(list_bag_names(inputs)) + inputs["positions"].shape[1] + extra_count

    def init(self, inputs: Inputs, level_count: int, bins: Array, generator: np.random.Generator) -> Params:
        """Return float64 parameters. Levels start near zero, so that a rare level's vector has little initial noise."""
        params: Params = {}
        if len(bins):
            params |= add_prefix(self.numeric.init(bins, self.width, generator), "numeric/")
        if level_count:
            params[LEVELS] = generator.normal(0, 0.01, (level_count, self.width))
        if "means" in inputs:
            params[MEANS] = generator.normal(0, self.width**-0.5, (*inputs["means"].shape[1:], self.width))
        return params

    def apply(self, params: Params, inputs: Inputs, bins: Array) -> Array:
        """Return the (rows, fields, width) vectors."""
        return self.vjp(params, inputs, bins)[0]

    def vjp(self, params: Params, inputs: Inputs, bins: Array, gather: Gather = take_rows) -> Vjp:
        """Return the vectors, and a pullback to `params`.

        The gradient of "levels" is a list with one `Rows` for each of `list_id_names(inputs)`.
        """
        xp = namespace(*params.values(), *inputs.values())
        blocks = []  # each is (rows, fields, width)
        if LEVELS in params:
            categories, pull_categories = _categorical_vjp(params, inputs, gather)
            blocks.append(categories)
        category_count = sum(block.shape[1] for block in blocks)
        number_count = bins.shape[0]
        if number_count:
            numbers, pull_numbers = self.numeric.vjp(select_prefix(params, "numeric/"), inputs["positions"], bins)
            blocks.append(numbers)
        if "extras" in inputs:  # passed through, and zero-padded to whole fields
            row_count = inputs["extras"].shape[0]
            extras = xp.reshape(inputs["extras"], (row_count, -1))
            padding = xp.zeros((row_count, -extras.shape[1] % self.width), dtype=extras.dtype)
            blocks.append(xp.reshape(xp.concat([extras, padding], axis=1), (row_count, -1, self.width)))

        def pullback(g: Array) -> dict[str, Gradient]:
            gradients: dict[str, Gradient] = {}
            if LEVELS in params:
                gradients |= pull_categories(g[:, :category_count])
            if number_count:
                d_numbers = g[:, category_count : category_count + number_count]
                gradients |= add_prefix(pull_numbers(d_numbers), "numeric/")
            return gradients

        return xp.concat(blocks, axis=1), pullback


def _categorical_vjp(params: Params, inputs: Inputs, gather: Gather) -> Vjp:
    """Return each feature's level vector or bag mean, plus its projected target statistics, and a pullback."""
    category_count = inputs["ids"].shape[1]
    bags = [bag_mean_vjp(inputs[name], params[LEVELS]) for name in list_bag_names(inputs)]
    vectors = gather(params[LEVELS], inputs["ids"])
    if bags:
        xp = namespace(params[LEVELS], *inputs.values())
        vectors = xp.concat([vectors, *(mean[:, None] for mean, _ in bags)], axis=1)
    if MEANS in params:
        offsets, pull_offsets = fixed_weights_vjp(inputs["means"], params[MEANS])
        vectors = vectors + offsets

    def pullback(g: Array) -> dict[str, Gradient]:
        rows = [Rows(inputs["ids"], g[:, :category_count])] if category_count else []
        rows += [pull_bag(g[:, field]) for field, (_, pull_bag) in enumerate(bags, category_count)]
        return {LEVELS: rows, MEANS: pull_offsets(g)} if MEANS in params else {LEVELS: rows}

    return vectors, pullback
