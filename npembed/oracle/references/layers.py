"""The table layers, for one column. Each takes the arguments of the function of the same name in `npembed.tabular`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from npembed import tabular
from npembed.core.arrays import Array, Shape, Tree, Vjp, softmax
from npembed.core.backend import Rows
from npembed.core.errors import InputError
from npembed.core.numpy_backend import NumpyBackend
from npembed.oracle.reference import Formula, Mutant, NamedArrays, Reference, enumerate_mutants

_WIDTH = 4


def _sample_inputs(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
    inputs: NamedArrays = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    if "ids" in shapes:  # few rows, so that ids repeat
        inputs["ids"] = rng.integers(0, shapes["table"][0], shapes["ids"])
    for name in shapes.keys() & {"centres", "edges"}:
        # Uneven steps that stay distinct in bfloat16, with x among them and beyond both ends.
        points = np.cumsum(rng.choice([0.5, 1.0, 1.5], shapes[name]))
        points = scale * (points - points[len(points) // 2])
        inputs[name] = points
        inputs["x"] = rng.uniform(points[0] - scale, points[-1] + scale, shapes["x"])
        if name == "centres":
            inputs["x"][-1] = points[0]  # a closeness of 10⁷ overflows a plain softmax
    return inputs


def _make_layer_reference(
    name: str,
    vjp: Callable[..., Vjp],
    shapes: Callable[[int, int], Mapping[str, Shape]],
    generate_mutants: Callable[[], Iterable[Mutant]],
) -> Reference:
    return Reference(
        name,
        ("vectors",),
        shapes,
        _sample_inputs,
        lambda *inputs: vjp(*inputs)[0],
        generate_mutants,
        vjp,
        shared=frozenset(shapes(2, 1)) - {"x", "ids"},
        axes=("table size", "batch"),
        allows_patterns=False,
        estimate_extra_error=lambda output, value, inputs, roundoff: (
            4 * roundoff
        ),  # weights near 1 times a table of about 1
    )


def _make_soft_bin_reference() -> Reference:
    def apply_layer(x: Array, centres: Array, table: Array, *, closeness: Formula, normalize: Formula) -> Array:
        return normalize(closeness(x[:, None] - centres)) @ table

    closeness = {
        "": lambda offset: 1 / (abs(offset) + 1e-7),
        "the absolute value is missing": lambda offset: 1 / (offset + 1e-7),
        "the distance is squared": lambda offset: 1 / (offset**2 + 1e-7),
        "it takes −|x − c| in place of 1/|x − c|": lambda offset: -abs(offset),
        "it takes |x − c| in place of 1/|x − c|, so far centres weigh most": np.abs,
    }
    normalize = {
        "": softmax,
        "the weights are divided by their sum, with no softmax": lambda x: x / x.sum(axis=-1, keepdims=True),
        "the softmax runs over the batch, not over the centres": lambda x: softmax(x.T).T,
        "the binning is hard: only the nearest centre counts": lambda x: np.eye(x.shape[-1])[x.argmax(axis=-1)],
    }
    reference = _make_layer_reference(
        "soft_bin",
        tabular.soft_bin_vjp,
        lambda bin_count, row_count: {"x": (row_count,), "centres": (bin_count,), "table": (bin_count, _WIDTH)},
        lambda: enumerate_mutants(apply_layer, closeness=closeness, normalize=normalize),
    )

    def estimate_extra_error(output: str, value: Array, inputs: NamedArrays, roundoff: float) -> Array:
        if output not in ("dx", "dcentres"):
            return 4 * roundoff
        # Near a centre the softmax's gradient cancels, and is then multiplied by the closeness squared.
        min_distance = np.min(abs(inputs["x"][:, None] - inputs["centres"]), axis=1) + 1e-7
        errors = 16 * roundoff * np.where(min_distance * -np.log(roundoff) < 0.5, 1.0, 1 + min_distance**-2)
        return errors if output == "dx" else np.linalg.norm(errors)

    return replace(reference, scales=(1.0, 8.0), estimate_extra_error=estimate_extra_error)


def _make_piecewise_linear_reference() -> Reference:
    def apply_layer(x: Array, edges: Array, table: Array, *, span: Formula, clip: Formula) -> Array:
        return clip((x[:, None] - edges[:-1]) / span(edges)) @ table

    def clip_inner_bins(fraction: Array) -> Array:
        index = np.arange(fraction.shape[-1])
        return np.clip(fraction, np.where(index > 0, 0, -np.inf), np.where(index < index[-1], 1, np.inf))

    spans = {"": np.diff, "it is not divided by the bin's width": lambda edges: 1.0}
    clips = {
        "": clip_inner_bins,
        "the two ends are clipped too, so values outside the edges look alike": lambda fraction: np.clip(
            fraction, 0, 1
        ),
        "nothing is clipped": np.positive,
        "the bins below x are 0, not 1": lambda fraction: clip_inner_bins(fraction) * (clip_inner_bins(fraction) != 1),
    }
    reference = _make_layer_reference(
        "piecewise_linear",
        tabular.piecewise_linear_vjp,
        lambda bin_count, row_count: {"x": (row_count,), "edges": (bin_count + 1,), "table": (bin_count, _WIDTH)},
        lambda: enumerate_mutants(apply_layer, span=spans, clip=clips),
    )
    return replace(reference, scales=(1.0, 8.0), is_valid=lambda inputs: bool((np.diff(inputs["edges"]) > 0).all()))


def _make_periodic_reference() -> Reference:
    def apply_layer(
        x: Array, f: Array, weight: Array, bias: Array, *, angle_factor: float, order: Formula, activation: Formula
    ) -> Array:
        angle = angle_factor * f * x[:, None]
        return activation(order(np.cos(angle), np.sin(angle)) @ weight + bias)

    orders = {
        "": lambda cos, sin: np.hstack([cos, sin]),
        "the sines come before the cosines": lambda cos, sin: np.hstack([sin, cos]),
        "cosines and sines are interleaved": lambda cos, sin: np.dstack([cos, sin]).reshape(len(cos), -1),
    }
    angle_factors = {"": 2 * np.pi, "the factor 2π is missing": 1.0, "the factor is π, not 2π": np.pi}
    activations = {"": lambda x: np.maximum(x, 0), "the ReLU is missing": np.positive}

    def sample_frequencies(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
        inputs = _sample_inputs(rng, shapes, scale)
        return inputs | {"frequencies": inputs["frequencies"] / 4}  # bfloat16 loses the phase of many turns

    reference = _make_layer_reference(
        "periodic",
        tabular.periodic_vjp,
        lambda k, row_count: {"x": (row_count,), "frequencies": (k,), "weight": (2 * k, _WIDTH), "bias": (_WIDTH,)},
        lambda: enumerate_mutants(apply_layer, angle_factor=angle_factors, order=orders, activation=activations),
    )
    return replace(reference, sample=sample_frequencies)


def _make_autodis_reference(skip: float = 0.1, temperature: float = 1.0) -> Reference:
    if temperature <= 0:
        raise InputError(f"temperature must be above 0, not {temperature}.")

    def apply_layer(
        x: Array, w: Array, m: Array, table: Array, *, leak: float, alpha: float, transform: Formula, tau: float
    ) -> Array:
        hidden = np.maximum(x[:, None] * w, leak * x[:, None] * w)
        return softmax((hidden @ transform(m) + alpha * hidden) / tau) @ table

    return _make_layer_reference(
        f"autodis with skip {skip:g} and temperature {temperature:g}",
        lambda *inputs: tabular.autodis_vjp(*inputs, skip=skip, temperature=temperature),  # type: ignore[misc]
        lambda bin_count, row_count: {
            "x": (row_count,),
            "scale": (bin_count,),
            "mixing": (bin_count, bin_count),
            "table": (bin_count, _WIDTH),
        },
        lambda: enumerate_mutants(
            apply_layer,
            leak={"": 0.01, "a plain ReLU stands for the leaky one": 0.0, "the activation is missing": 1.0},
            alpha={"": skip, "the skip connection is missing": 0.0},
            transform={"": np.positive, "the mixing matrix is transposed": np.transpose},
            tau={"": temperature, "the scores are multiplied by the temperature, not divided": 1 / temperature},
        ),
    )


def _densify_rows(sparse_rows: Rows, table: Array, *, overwrite: bool = False) -> Array:
    backend = NumpyBackend("float64")
    return (backend.set_rows if overwrite else backend.add_rows)(np.zeros_like(table), *sparse_rows)


_OVERWRITE_CAUSE = "repeated ids overwrite each other's gradient instead of adding up"
_ID_OFFSETS = {"": 0, "ids are taken to count from 1": -1}


def _make_lookup_reference() -> Reference:
    def vjp(ids: Array, table: Array) -> Vjp:
        value, pullback = tabular.lookup_vjp(ids, table)
        return value, lambda g: _densify_rows(pullback(g), table)

    reference = _make_layer_reference(
        "lookup",
        vjp,
        lambda level_count, row_count: {"ids": (row_count,), "table": (level_count, _WIDTH)},
        lambda: enumerate_mutants(lambda ids, table, shift: table[ids + shift], shift=_ID_OFFSETS),
    )
    overwrite_mutants = {_OVERWRITE_CAUSE: lambda ids, table, g: _densify_rows(Rows(ids, g), table, overwrite=True)}
    return replace(reference, gradient_mutants=overwrite_mutants)


def _make_value_scaled_reference() -> Reference:
    def compute_gradient(x: Array, ids: Array, table: Array, g: Array, overwrite: bool = True) -> Tree:
        dx, sparse_rows = tabular.value_scaled_vjp(x, ids, table)[1](g)
        return dx, _densify_rows(sparse_rows, table, overwrite=overwrite)

    reference = _make_layer_reference(
        "value_scaled",
        lambda x, ids, table: (
            tabular.value_scaled(x, ids, table),
            lambda g: compute_gradient(x, ids, table, g, False),
        ),
        lambda level_count, row_count: {"x": (row_count, 3), "ids": (row_count, 3), "table": (level_count, _WIDTH)},
        lambda: enumerate_mutants(
            lambda x, ids, table, shift, factor: factor(x)[..., None] * table[ids + shift],
            shift=_ID_OFFSETS,
            factor={"": np.positive, "the row is not multiplied by the value": np.ones_like},
        ),
    )
    return replace(reference, gradient_mutants={_OVERWRITE_CAUSE: compute_gradient})


LAYERS: dict[str, Callable[..., Reference]] = {
    "soft-bin": _make_soft_bin_reference,
    "piecewise-linear": _make_piecewise_linear_reference,
    "periodic": _make_periodic_reference,
    "autodis": _make_autodis_reference,
    "lookup": _make_lookup_reference,
    "value-scaled": _make_value_scaled_reference,
}
