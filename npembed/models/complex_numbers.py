"""Vectors of complex numbers, stored as floats: the real parts, and then the imaginary parts."""

from npembed.core.arrays import Array, namespace, safe_sqrt_rsqrt


def split_parts(x: Array) -> tuple[Array, Array]:
    """Return the real and the imaginary parts, each half as long as `x`."""
    half = x.shape[-1] // 2
    return x[..., :half], x[..., half:]


def join_parts(real: Array, imaginary: Array) -> Array:
    """Concatenate real and imaginary parts. This is the inverse of `split_parts`."""
    return namespace(real, imaginary).concat([real, imaginary], axis=-1)


def multiply(x: Array, y: Array) -> Array:
    """Multiply elementwise: (a + bi)(c + di) = (ac − bd) + (ad + bc)i."""
    a, b = split_parts(x)
    c, d = split_parts(y)
    return join_parts(a * c - b * d, a * d + b * c)


def conjugate(x: Array) -> Array:
    """Return a − bi for each a + bi."""
    a, b = split_parts(x)
    return join_parts(a, -b)


def multiply_by_real(x: Array, factors: Array) -> Array:
    """Multiply each complex number of `x` by the corresponding real number of `factors`."""
    return x * join_parts(factors, factors)


def moduli(x: Array) -> tuple[Array, Array]:
    """Return |x| and 1/|x| for each complex number. Both are 0 at 0."""
    a, b = split_parts(x)
    return safe_sqrt_rsqrt(a * a + b * b)


def multiply_by_modulus(x: Array) -> Array:
    """Return x|x| for each complex number. The smallest float under the root keeps `jax.grad` finite at 0."""
    xp = namespace(x)
    a, b = split_parts(x)
    return multiply_by_real(x, xp.sqrt(a * a + b * b + xp.finfo(x.dtype).smallest_normal))
