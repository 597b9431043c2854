"""Losses. A ranking loss maps (batch,) positive scores and (batch, negatives) negative scores to (batch,)."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from npembed.core import losses
from npembed.core.arrays import Array, Shape, Tree, Vjp, dot, sigmoid, softmax, softplus
from npembed.oracle.reference import (
    SOFTPLUS_TRUNCATION_ERROR,
    Formula,
    Mutant,
    NamedArrays,
    Reference,
    apply_mutations,
    enumerate_mutants,
)

_SCALES = (1.0, 8.0, 400.0)  # the last overflows a plain exponential
_REDUCTIONS: dict[str, Formula] = {"": np.mean, "it sums over the negatives instead of averaging": np.sum}
_SIGN_MUTATIONS: dict[str, Callable[[Formula], Formula]] = {
    "the sign of the scores is flipped: they are read as energies": lambda compute_loss: (
        lambda positive_scores, negative_scores: compute_loss(-positive_scores, -negative_scores)
    ),
    "the sign of the loss is flipped": lambda compute_loss: lambda *scores: -compute_loss(*scores),
}


def _sample_scores(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
    return {name: rng.normal(0, scale, shape) for name, shape in shapes.items()}


def _make_ranking_reference(
    name: str,
    vjp: Callable[..., Vjp],
    generate_mutants: Callable[[], Iterable[Mutant]],
    reduction: str,
    margin: float = 0.0,
    gradients: Mapping[str, Formula] | None = None,
    relative_error: float = 0.0,
) -> Reference:
    """Return the reference for a ranking loss. `relative_error` is allowed in every dtype."""

    def estimate_extra_error(output: str, value: Array, inputs: NamedArrays, roundoff: float) -> Array:
        constants = 4 * roundoff * (1 + abs(margin))  # γ, and the 1 in log(1 + eˣ) or p − 1
        return constants * np.max(abs(inputs.get("g", 1.0))) + relative_error * abs(value)

    return Reference(
        name,
        ("loss",),
        lambda negative_count, row_count: {"true": (row_count,), "false": (row_count, negative_count)},
        _sample_scores,
        lambda positive_scores, negative_scores: vjp(positive_scores, negative_scores)[0],
        lambda: apply_mutations(generate_mutants(), _SIGN_MUTATIONS),
        vjp,
        gradients or {},
        axes=("negative count", "batch"),
        scales=_SCALES,
        gradient_scales=_SCALES,
        estimate_extra_error=estimate_extra_error,
    ).apply_reduction(reduction)


def _get_margin_mutations(margin: float) -> dict[str, float]:
    return {"": margin, "the margin is left out": 0.0, "the margin has the wrong sign": -margin}


def _make_margin_reference(margin: float = 1.0, reduction: str = "none") -> Reference:
    def compute_loss(
        positive_scores: Array, negative_scores: Array, *, gamma: float, hinge: Formula, reduce: Formula
    ) -> Array:
        return reduce(hinge(gamma - positive_scores[:, None] + negative_scores), axis=-1)

    def compute_unclipped_gradient(positive_scores: Array, negative_scores: Array, g: Array) -> Tree:
        return -g, np.broadcast_to(g[:, None] / negative_scores.shape[-1], negative_scores.shape)

    hinges = {"": lambda x: np.maximum(x, 0), "the hinge is always active": np.positive, "the hinge is soft": softplus}
    return _make_ranking_reference(
        f"the margin loss with margin {margin:g}",
        lambda positive_scores, negative_scores: losses.margin_vjp(positive_scores, negative_scores, margin),
        lambda: enumerate_mutants(compute_loss, gamma=_get_margin_mutations(margin), hinge=hinges, reduce=_REDUCTIONS),
        reduction,
        margin,
        {"the hinge is always active": compute_unclipped_gradient},
    )


def _compute_weighted_logistic(
    positive_scores: Array, negative_scores: Array, *, gamma: float, weights: Formula
) -> Array:
    return softplus(-gamma - positive_scores) + dot(weights(negative_scores), softplus(gamma + negative_scores))


def _make_uniform_weights(negative_scores: Array) -> Array:
    return np.full_like(negative_scores, 1 / negative_scores.shape[-1])


def _make_logistic_reference(margin: float = 0.0, reduction: str = "none") -> Reference:
    weights = {"": _make_uniform_weights, "it sums over the negatives instead of averaging": np.ones_like}
    return _make_ranking_reference(
        f"the logistic loss with margin {margin:g}",
        lambda positive_scores, negative_scores: losses.logistic_vjp(positive_scores, negative_scores, margin),
        lambda: enumerate_mutants(_compute_weighted_logistic, gamma=_get_margin_mutations(margin), weights=weights),
        reduction,
        margin,
        relative_error=SOFTPLUS_TRUNCATION_ERROR,
    )


def _make_self_adversarial_reference(
    margin: float = 0.0, temperature: float = 1.0, reduction: str = "none"
) -> Reference:
    def differentiate_weights(positive_scores: Array, negative_scores: Array, g: Array) -> Tree:
        d_positive, d_negative = losses.self_adversarial_vjp(positive_scores, negative_scores, margin, temperature)[1](
            g
        )
        probabilities = softmax(temperature * negative_scores)
        terms = softplus(margin + negative_scores)
        return d_positive, d_negative + g[:, None] * temperature * probabilities * (
            terms - dot(probabilities, terms)[:, None]
        )

    weights = {
        "": lambda negative_scores: softmax(temperature * negative_scores),
        "the negatives are weighted equally": _make_uniform_weights,
        "the temperature is left out": softmax,
        "the scores are divided by the temperature, not multiplied": lambda negative_scores: softmax(
            negative_scores / temperature
        ),
        "the easiest negatives weigh most": lambda negative_scores: softmax(-temperature * negative_scores),
    }
    return _make_ranking_reference(
        f"the self-adversarial loss with margin {margin:g} and temperature {temperature:g}",
        lambda positive_scores, negative_scores: losses.self_adversarial_vjp(
            positive_scores, negative_scores, margin, temperature
        ),
        lambda: enumerate_mutants(_compute_weighted_logistic, gamma=_get_margin_mutations(margin), weights=weights),
        reduction,
        margin,
        {"the weights of the negatives are not held constant": differentiate_weights},
        relative_error=SOFTPLUS_TRUNCATION_ERROR,
    )


def _make_softmax_reference(reduction: str = "none") -> Reference:
    def compute_softmax(positive_scores: Array, negative_scores: Array) -> Array:
        return losses.softmax_vjp(positive_scores, negative_scores)[0]

    mutants = {
        "": compute_softmax,
        "the true score is missing from the denominator": lambda positive_scores, negative_scores: (
            np.logaddexp.reduce(negative_scores, axis=-1) - positive_scores
        ),
        "the logarithm is in base 2": lambda positive_scores, negative_scores: (
            compute_softmax(positive_scores, negative_scores) / np.log(2)
        ),
        "the scores pass through a sigmoid first": lambda positive_scores, negative_scores: compute_softmax(
            sigmoid(positive_scores), sigmoid(negative_scores)
        ),
    }
    return _make_ranking_reference(
        "the softmax loss",
        losses.softmax_vjp,
        lambda: enumerate_mutants(
            lambda positive_scores, negative_scores, compute_loss: compute_loss(positive_scores, negative_scores),
            compute_loss=mutants,
        ),
        reduction,
    )


def _make_cross_entropy_reference(reduction: str = "none") -> Reference:
    """Return the reference for `fn(logits, labels)`, with (batch, classes) floats and (batch,) integers."""

    def sample_logits(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
        row_count, class_count = shapes["logits"]
        return {
            "logits": rng.normal(0, scale, (row_count, class_count)),
            "labels": rng.integers(0, class_count, row_count),
        }

    def compute_loss(logits: Array, labels: Array, *, transform: Formula = np.positive) -> Array:
        return losses.cross_entropy_vjp(transform(logits), labels)[0]

    transforms = {
        "": np.positive,
        "the softmax is taken twice": softmax,
        "the sign of the logits is flipped": np.negative,
    }
    return Reference(
        "the cross-entropy",
        ("loss",),
        lambda class_count, row_count: {"logits": (row_count, class_count), "labels": (row_count,)},
        sample_logits,
        compute_loss,
        lambda: enumerate_mutants(compute_loss, transform=transforms),
        losses.cross_entropy_vjp,
        axes=("class count", "batch"),
        scales=_SCALES,
        gradient_scales=_SCALES,
        estimate_extra_error=_make_softmax_reference().estimate_extra_error,
    ).apply_reduction(reduction)


LOSSES: dict[str, Callable[..., Reference]] = {
    "margin": _make_margin_reference,
    "logistic": _make_logistic_reference,
    "self-adversarial": _make_self_adversarial_reference,
    "softmax": _make_softmax_reference,
    "cross-entropy": _make_cross_entropy_reference,
}
