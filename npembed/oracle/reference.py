"""The description of a reference function: its inputs, its formula and its known mutations."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Tree, Vjp
from npembed.core.errors import InputError, check_choice
from npembed.oracle.dtypes import is_float

type NamedArrays = dict[str, Array]  # in argument order; the entries of a dict argument are "r.normal" and so on
type Sizes = dict[str, int]  # by axis, in the order of `Reference.axes`
type Formula = Callable[..., Tree]
type Mutant = tuple[tuple[str, ...], Formula]  # the causes, and the formula with those mutations

MAX_DIM = 4096
MAX_VALUE_COUNT = 2**25
_MAX_MUTATION_COUNT = 3
# PyTorch's softplus returns x for x > 20, an error of e⁻²⁰. This relative error allows for that.
SOFTPLUS_TRUNCATION_ERROR = 2.0**-28


@dataclass(frozen=True)
class Reference:
    """A reference function. Arrays have one row per example, except those named in `shared`."""

    name: str
    outputs: tuple[str, ...]
    shapes: Callable[..., Mapping[str, tuple[int, ...]]]  # the size of each of `axes` -> the shape of each input
    sample: Callable[[np.random.Generator, Mapping[str, tuple[int, ...]], float], NamedArrays]  # (rng, shapes, scale)
    formula: Formula
    generate_mutants: Callable[[], Iterable[Mutant]] = tuple
    vjp: Callable[..., Vjp] | None = None
    gradient_mutants: Mapping[str, Formula] = field(default_factory=dict)  # of the inputs and a cotangent
    shared: frozenset[str] = frozenset()
    candidate_inputs: frozenset[str] = frozenset()  # shared arrays of which an output entry uses one row
    axes: tuple[str, ...] = ("dim", "batch")  # the axes whose sizes vary between cases
    dim_multiple: int = 1  # dim is a multiple of this
    max_size: int = MAX_DIM  # the largest default size
    allows_patterns: bool = True  # whether inputs remain valid when made positive or given spikes
    estimate_workspace: Callable[[Sizes], float] = lambda sizes: 0  # the number of intermediate values
    scales: tuple[float, ...] = (1.0,)
    gradient_scales: tuple[float, ...] = (1.0,)
    is_valid: Callable[[NamedArrays], bool] = lambda inputs: True
    is_exact: bool = False  # the outputs are counts, so no rounding error is allowed
    # (output name, value, inputs, roundoff) -> the rounding error that perturbing the inputs does not reveal
    estimate_extra_error: Callable[[str, Array, NamedArrays, float], Array] = lambda output, value, inputs, roundoff: (
        0.0
    )
    # Likewise, for an estimate that is too slow to compute unless the rest of the tolerance is exceeded
    estimate_conditioning_error: Callable[[str, Array, NamedArrays, float], Array] | None = None
    # Used if there is no `vjp`: has_cotangent -> the reference for the gradient
    make_custom_gradient: Callable[[bool], "Reference"] | None = None
    perturbation_count: int = 6
    primal: "Reference | None" = None  # for a gradient, the function that it differentiates
    project_output: Callable[[Array], Array] = lambda output: output  # applied to the actual output before comparison

    @property
    def arguments(self) -> list[str]:
        """The names of the function's arguments."""
        return list(unflatten_tree(dict(self.get_shapes(self.example_sizes))))

    @property
    def example_sizes(self) -> Sizes:
        """Small valid sizes."""
        return self.round_sizes(dict.fromkeys(self.axes, 2))

    @property
    def sums_over_batch(self) -> bool:
        """Whether an output may be a sum over the examples."""
        if self.primal is not None:
            return bool(self.primal.shared)
        return not self.shared.isdisjoint(self.outputs)

    def evaluate(self, inputs: NamedArrays) -> NamedArrays:
        """Return the formula's outputs for `inputs`, by name."""
        with np.errstate(all="ignore"):
            return {
                name: np.asarray(x, float)
                for name, x in self.name_outputs(self.formula(*unflatten_tree(inputs).values())).items()
            }

    def name_outputs(self, result: Tree) -> NamedArrays:
        """Return the arrays of `result` by output name, omitting those that are None."""
        if len(self.outputs) == 1 and not (isinstance(result, tuple) and len(result) == 1):
            result = (result,)
        if not isinstance(result, tuple | list) or len(result) != len(self.outputs):
            raise ValueError(f"the result should be a tuple ({', '.join(self.outputs)})")
        return {
            name: x for name, x in flatten_tree(dict(zip(self.outputs, result, strict=True))).items() if x is not None
        }

    def round_sizes(self, sizes: Sizes) -> Sizes:
        """Return the `sizes` of this reference's axes, with dim rounded up to a valid size."""
        return {axis: sizes[axis] + (-sizes[axis] % self.dim_multiple if axis == "dim" else 0) for axis in self.axes}

    def get_shapes(self, sizes: Sizes) -> Mapping[str, tuple[int, ...]]:
        """Return the shape of each input."""
        return self.shapes(*(sizes[axis] for axis in self.axes))

    def count_values(self, sizes: Sizes) -> int:
        """Count the values in the inputs of a case."""
        return sum(math.prod(shape) for shape in self.get_shapes(sizes).values())

    def estimate_values(self, sizes: Sizes) -> float:
        """Estimate the cost of a case, as the number of input or intermediate values."""
        return max(self.count_values(sizes), self.estimate_workspace(sizes))

    @functools.cached_property
    def axis_locations(self) -> dict[str, tuple[str, int]]:
        """For each axis, the name of the first input that has it, and its index in that input's shape."""
        marker_size = 1009 * self.dim_multiple  # differs from every fixed size
        locations: dict[str, tuple[str, int]] = {}
        for axis in self.axes:
            for name, shape in self.get_shapes(self.example_sizes | {axis: marker_size}).items():
                if marker_size in shape:
                    locations.setdefault(axis, (name, shape.index(marker_size)))
        return locations

    def measure_sizes(self, inputs: NamedArrays) -> Sizes:
        """Return the size of each axis in `inputs`."""
        return {axis: inputs[name].shape[index] for axis, (name, index) in self.axis_locations.items()}

    def is_in_range(self, inputs: NamedArrays, outputs: NamedArrays, max_magnitude: float) -> bool:
        """Return whether `outputs`, and for a gradient also the function's value, are at most `max_magnitude`."""
        if self.primal is not None:
            primal_inputs = {name: x for name, x in inputs.items() if name != "g"}
            outputs = outputs | self.primal.evaluate(primal_inputs)
        return all((abs(x) <= max_magnitude).all() for x in outputs.values())

    def select_rows(self, arrays: NamedArrays, rows: Any) -> NamedArrays:
        """Return the examples at `rows` of `arrays`, with shared arrays unchanged."""
        return {name: x if name in self.shared else np.asarray(x[rows]) for name, x in arrays.items()}

    def count_rows(self, inputs: NamedArrays) -> int:
        """Count the examples in `inputs`."""
        return next((len(x) for name, x in inputs.items() if name not in self.shared), 1)

    def make_gradient(self, has_cotangent: bool = True) -> "Reference":
        """Return the reference for the gradient, with a cotangent `g` as last input if `has_cotangent`, else g = 1."""
        if self.make_custom_gradient is not None:
            return self.make_custom_gradient(has_cotangent)
        vjp = self.vjp
        if vjp is None:
            raise InputError(f"{self.name} has no gradient.")
        example_inputs = self.sample(np.random.default_rng(0), self.get_shapes(self.example_sizes), 1.0)
        float_inputs = unflatten_tree({name: x for name, x in example_inputs.items() if is_float(x)})

        def bind_cotangent(formula: Formula) -> Formula:
            return formula if has_cotangent else lambda *inputs: formula(*inputs, np.ones_like(self.formula(*inputs)))

        return replace(
            self.add_cotangent() if has_cotangent else self,
            outputs=tuple(f"d{name}" for name in float_inputs),
            formula=bind_cotangent(lambda *inputs: vjp(*inputs[:-1])[1](inputs[-1])),
            generate_mutants=lambda: [
                ((cause,), bind_cotangent(formula)) for cause, formula in self.gradient_mutants.items()
            ],
            vjp=None,
            shared=self.shared | {"g" if name in self.outputs else f"d{name}" for name in self.shared},
            scales=self.gradient_scales,
            primal=self,
        )

    def add_cotangent(self) -> "Reference":
        """Return this reference with an additional random input `g`, shaped like the output."""

        def sample(rng: np.random.Generator, shapes: Mapping[str, tuple[int, ...]], scale: float) -> NamedArrays:
            inputs = self.sample(rng, {name: shape for name, shape in shapes.items() if name != "g"}, scale)
            output = self.evaluate(inputs)[self.outputs[0]]
            return {**inputs, "g": np.asarray(rng.normal(size=output.shape))}

        return replace(self, shapes=lambda *sizes: {**self.shapes(*sizes), "g": ()}, sample=sample)

    def apply_reduction(self, reduction: str) -> "Reference":
        """Return the reference for the "mean" or "sum" over the batch, or this reference for "none"."""
        check_choice("reduction", reduction, ("none", "mean", "sum"))
        vjp = self.vjp
        if reduction == "none" or vjp is None:
            return self
        reduce_batch = getattr(np, reduction)

        def reduce_formula(formula: Formula) -> Formula:
            return lambda *inputs: reduce_batch(formula(*inputs))

        def broadcast_cotangent(g: Array, row_count: int) -> Array:
            return np.full(row_count, g / row_count if reduction == "mean" else g)

        def reduced_vjp(*inputs: Tree) -> Vjp:
            values, pullback = vjp(*inputs)
            return reduce_batch(values), lambda g: pullback(broadcast_cotangent(g, len(values)))

        def reduce_gradient(formula: Formula) -> Formula:
            return lambda *inputs: formula(*inputs[:-1], broadcast_cotangent(inputs[-1], len(inputs[0])))

        return replace(
            self,
            name=f"the {reduction} of {self.name}",
            formula=reduce_formula(self.formula),
            generate_mutants=lambda: [(causes, reduce_formula(formula)) for causes, formula in self.generate_mutants()],
            vjp=reduced_vjp,
            gradient_mutants={cause: reduce_gradient(formula) for cause, formula in self.gradient_mutants.items()},
            shared=self.shared | set(self.outputs),
        )


def flatten_tree(tree: Mapping[str, Tree]) -> NamedArrays:
    """Convert {"r": {"normal": u}} to {"r.normal": u}."""
    flat = {}
    for name, x in tree.items():
        if isinstance(x, Mapping):
            flat.update({f"{name}.{key}": x[key] for key in x})
        else:
            flat[name] = x
    return flat


def unflatten_tree(flat: NamedArrays) -> dict[str, Tree]:
    """Invert `flatten_tree`."""
    tree: dict[str, Tree] = {}
    for name, x in flat.items():
        argument, _, key = name.partition(".")
        tree[argument] = {**tree.get(argument, {}), key: x} if key else x
    return tree


def enumerate_mutants(formula: Callable[..., Tree], **choices: Mapping[str, Any]) -> Iterator[Mutant]:
    """Yield `formula` with each combination of keyword arguments. A choice maps a cause, or "" for none, to a value."""
    for selection in itertools.product(*(options.items() for options in choices.values())):
        options = {name: value for name, (_, value) in zip(choices, selection, strict=True)}
        yield (
            tuple(cause for cause, _ in selection if cause),
            lambda *inputs, options=options: formula(*inputs, **options),
        )


def apply_mutations(
    mutants: Iterable[Mutant], mutations: Mapping[str, Callable[[Formula], Formula]]
) -> Iterator[Mutant]:
    """Yield each of `mutants` with up to two of `mutations`, which can wrap any formula."""
    for causes, formula in mutants:
        for mutation_count in range(min(2, _MAX_MUTATION_COUNT - len(causes)) + 1):
            for selection in itertools.combinations(mutations, mutation_count):
                mutated = formula
                for cause in selection:
                    mutated = mutations[cause](mutated)
                yield (*causes, *selection), mutated
