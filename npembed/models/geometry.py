"""Norms and projections, with their gradients, for the models that score by distance."""

from npembed.core.arrays import Array, Vjp, dot, get_device, namespace, safe_sqrt_rsqrt, sum_like
from npembed.models.complex_numbers import moduli, multiply_by_real

NORMS = ("squared", "l2", "l1")


def norm_vjp(v: Array, norm: str) -> Vjp:
    """Return ‖v‖₂², ‖v‖₂ or ‖v‖₁ along the last axis, and its pullback.

    The gradients are 2v, v/‖v‖ and sign v, and 0 where the norm is not differentiable. The `norm` "moduli" is ‖v‖₁
    for complex numbers, whose sign is v/|v|.
    """
    xp = namespace(v)
    if norm == "l1":
        return xp.sum(xp.abs(v), axis=-1), lambda g: g[..., None] * xp.sign(v)
    if norm == "moduli":
        modulus, inverse_modulus = moduli(v)
        return xp.sum(modulus, axis=-1), lambda g: multiply_by_real(v, g[..., None] * inverse_modulus)
    if norm == "squared":
        return dot(v, v), lambda g: (2 * g)[..., None] * v
    length, inverse_length = safe_sqrt_rsqrt(dot(v, v))
    return length, lambda g: (g * inverse_length)[..., None] * v


def project_hyperplane_vjp(x: Array, w: Array) -> Vjp:
    """Project x on the hyperplane with unit normal w: Px = x − (w·x)w. The pullback returns (dx, dw)."""
    w_dot_x = dot(w, x)[..., None]

    def pullback(g: Array) -> tuple[Array, Array]:
        minus_w_dot_g = -dot(w, g)[..., None]
        dx = minus_w_dot_g * w + g  # Pg
        dw = minus_w_dot_g * x - w_dot_x * g
        return sum_like(dx, x), sum_like(dw, w)

    return x - w_dot_x * w, pullback


def project_l2_ball(x: Array) -> Array:
    """Project x on the unit ball, along the last axis."""
    xp = namespace(x)
    return x / xp.sqrt(xp.maximum(dot(x, x), 1.0))[..., None]


def project_l1_ball(x: Array, radius: float) -> Array:
    """Project x on the ball ‖x‖₁ ≤ `radius` along the last axis, by soft thresholding (Duchi et al. 2008)."""
    xp = namespace(x)
    magnitudes = xp.abs(x)
    prefix_sums = xp.cumulative_sum(-xp.sort(-magnitudes, axis=-1), axis=-1)
    counts = xp.arange(1, x.shape[-1] + 1, dtype=x.dtype, device=get_device(x))
    threshold = xp.maximum(xp.max((prefix_sums - radius) / counts, axis=-1, keepdims=True), 0.0)
    return xp.sign(x) * xp.maximum(magnitudes - threshold, 0.0)
