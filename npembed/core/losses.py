"""Losses with their gradients. Each returns one loss per example, and a pullback.

The ranking losses take `true`, the (...) scores s of the positive triples, and `false`, the (..., K) scores s′ of their
negatives. Their pullbacks return `(d_true, d_false)`. A negative scored `MASKED` has no effect.
"""

from npembed.core.arrays import Array, Vjp, get_device, indicator, namespace, sigmoid, softmax, softplus
from npembed.core.autodiff import stop_gradient

MASKED = -1e30  # finite, so that masked terms give 0 and never ∞ − ∞


def margin_vjp(true: Array, false: Array, margin: Array | float = 1.0) -> Vjp:
    """Return the mean over negatives of [γ − s + s′]₊ (Bordes et al. 2013). The gradient at the kink is 0."""
    xp = namespace(true, false)
    excess = (margin - true)[..., None] + false

    def pullback(g: Array) -> tuple[Array, Array]:
        d_false = indicator(excess > 0, false) * (g / false.shape[-1])[..., None]
        return -xp.sum(d_false, axis=-1), d_false

    return xp.mean(xp.maximum(excess, 0.0), axis=-1), pullback


def sigmoid_margin_vjp(true: Array, false: Array, margin: Array | float = 0.2) -> Vjp:
    """Return the margin loss between the probabilities σ(s) and σ(s′) (Nickel et al. 2016)."""
    p = sigmoid(true)
    q = sigmoid(false)
    loss, pull_margin = margin_vjp(p, namespace(q).where(false > MASKED, q, MASKED), margin)

    def pullback(g: Array) -> tuple[Array, Array]:
        dp, dq = pull_margin(g)
        return dp * p * (1 - p), dq * q * (1 - q)

    return loss, pullback


def _weighted_logistic_vjp(true: Array, false: Array, weights: Array | float) -> Vjp:
    def pullback(g: Array) -> tuple[Array, Array]:
        return -g * sigmoid(-true), g[..., None] * weights * sigmoid(false)

    return softplus(-true) + namespace(false).sum(weights * softplus(false), axis=-1), pullback


def logistic_vjp(true: Array, false: Array, margin: Array | float = 0.0) -> Vjp:
    """Return −log σ(γ + s) − mean log σ(−γ − s′). The offset γ lets a negated distance be positive."""
    return _weighted_logistic_vjp(true + margin, false + margin, 1 / false.shape[-1])


def self_adversarial_vjp(
    true: Array, false: Array, margin: Array | float = 0.0, temperature: Array | float = 1.0
) -> Vjp:
    """Return the logistic loss with negatives weighted by softmax(αs′), held constant (Sun et al. 2019)."""
    weights = stop_gradient(softmax(temperature * false))
    return _weighted_logistic_vjp(true + margin, false + margin, weights)


def softmax_vjp(true: Array, false: Array) -> Vjp:
    """Return −s + log(eˢ + Σ eˢ′): the cross-entropy of the positive triple among its negatives."""
    xp = namespace(true, false)
    max_score = xp.maximum(true, xp.max(false, axis=-1))
    powers = xp.exp(false - max_score[..., None])
    negative_sum = xp.sum(powers, axis=-1)
    total = xp.exp(true - max_score) + negative_sum

    def pullback(g: Array) -> tuple[Array, Array]:
        return -g * negative_sum / total, powers * (g / total)[..., None]

    return max_score - true + xp.log(total), pullback


def cross_entropy_vjp(logits: Array, labels: Array) -> Vjp:
    """Return the cross-entropy of (..., classes) `logits` and (...) integer `labels`, and a pullback to `logits`."""
    xp = namespace(logits, labels)
    classes = xp.arange(logits.shape[-1], dtype=labels.dtype, device=get_device(labels))
    is_label = labels[..., None] == classes
    true = xp.sum(xp.where(is_label, logits, 0.0), axis=-1)
    loss, pull_scores = softmax_vjp(true, xp.where(is_label, MASKED, logits))

    def pullback(g: Array) -> Array:
        d_true, d_false = pull_scores(g)
        return xp.where(is_label, d_true[..., None], d_false)

    return loss, pullback
