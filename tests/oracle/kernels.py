"""Correct kernels as a user would write them, for NumPy, JAX or PyTorch."""

import math
import sys

import numpy as np

from npembed.core.arrays import tree_map
from tests.models.formulas import compute_naive_score


def get_namespace(x):
    if isinstance(x, np.ndarray):
        return np
    return sys.modules["torch" if type(x).__module__ == "torch" else "jax.numpy"]


def compute_norm(v, norm):
    return (
        abs(v).sum(-1)
        if norm == "l1"
        else (v * v).sum(-1)
        if norm == "squared"
        else get_namespace(v).sqrt((v * v).sum(-1))
    )


def normalize_rows(x):
    return x / compute_norm(x, "l2")[..., None]


def project_on_hyperplane(x, w):
    return x - (x * w).sum(-1)[..., None] * w


def bilinear(a, matrix, b):
    return ((a[..., :, None] * matrix).sum(-2) * b).sum(-1)


def distmult(h, r, t):
    return (h * r * t).sum(-1)


def make_naive_kernel(model):
    """Return the naive formula of `model` for one triple, with each operation rounded to the dtype of its inputs."""
    return lambda h, r, t: float(compute_naive_score(model, h, r, t, h.dtype.type))


def upcast_inputs(kernel):
    """Return `kernel` with half-precision inputs converted to float32."""
    return lambda *inputs: kernel(*tree_map(lambda x: x.astype("float32") if x.itemsize == 2 else x, inputs))


def relu(x):
    return (x + abs(x)) / 2


def softplus(x):
    return relu(x) + get_namespace(x).log(1 + get_namespace(x).exp(-abs(x)))


def softmax(x):
    powers = get_namespace(x).exp(x - get_namespace(x).amax(x, -1)[..., None])
    return powers / powers.sum(-1)[..., None]


def margin(positive_scores, negative_scores, gamma=1):
    return relu(gamma - positive_scores[:, None] + negative_scores).mean(-1)


def logistic(positive_scores, negative_scores):
    return softplus(-positive_scores) + softplus(negative_scores).mean(-1)


def self_adversarial(positive_scores, negative_scores, stop_gradient=lambda x: x):
    return softplus(-positive_scores) + (stop_gradient(softmax(negative_scores)) * softplus(negative_scores)).sum(-1)


def cross_entropy(logits, labels):
    xp = get_namespace(logits)
    shifted = logits - xp.amax(logits, -1)[:, None]
    return xp.log(xp.exp(shifted).sum(-1)) - shifted[np.arange(len(logits)), labels]


def softmax_loss(positive_scores, negative_scores):
    return cross_entropy(get_namespace(positive_scores).concatenate([positive_scores[:, None], negative_scores], 1), 0)


def soft_bin(x, centres, table):
    return softmax(1 / (abs(x[:, None] - centres) + 1e-7)) @ table


def piecewise_linear(x, edges, table):
    fraction = (x[:, None] - edges[:-1]) / (edges[1:] - edges[:-1])
    parts = fraction[:, :1].clip(None, 1), fraction[:, 1:-1].clip(0, 1), fraction[:, -1:].clip(0, None)
    return get_namespace(x).concatenate(parts, 1) @ table


def periodic(x, frequencies, weight, bias, angle_factor=2 * math.pi):
    xp, angle = get_namespace(x), angle_factor * frequencies * x[:, None]
    return relu(xp.concatenate([xp.cos(angle), xp.sin(angle)], 1) @ weight + bias)


def autodis(x, scale, mixing, table, skip=0.1):
    scaled = x[:, None] * scale
    hidden = get_namespace(x).maximum(scaled, 0.01 * scaled)
    return softmax(hidden @ mixing + skip * hidden) @ table


KERNELS_BY_NAME = {
    "margin": margin,
    "logistic": logistic,
    "self-adversarial": self_adversarial,
    "softmax": softmax_loss,
    "cross-entropy": cross_entropy,
    "soft-bin": soft_bin,
    "piecewise-linear": piecewise_linear,
    "periodic": periodic,
    "autodis": autodis,
    "lookup": lambda ids, table: table[ids],
    "value-scaled": lambda x, ids, table: x[..., None] * table[ids],
}
