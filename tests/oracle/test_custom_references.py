"""A custom float64 function as the reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from npembed import InputError
from npembed.oracle import check
from npembed.oracle.dtypes import UNIT_ROUNDOFFS

VARYING_SHAPES = [("batch", "n"), ("n", "m")]
FIXED_SHAPES = [(6, 20), (20, 3)]
for_shapes = pytest.mark.parametrize("shapes", [VARYING_SHAPES, FIXED_SHAPES], ids=["named", "fixed"])


def relu_layer(x, w):
    return np.maximum(x @ w, 0)


def compute_relu_layer_gradient(x, w, g):
    g = g * (x @ w > 0)
    return g @ w.T, x.T @ g


@pytest.mark.parametrize(
    ("shapes", "dtype"),
    list(zip([VARYING_SHAPES, FIXED_SHAPES, FIXED_SHAPES, VARYING_SHAPES], UNIT_ROUNDOFFS, strict=True)),
)
def test_check_correct_kernel_and_gradient_pass(shapes, dtype):
    report = check(
        lambda x, w: (x @ w) * (x @ w > 0), relu_layer, shapes=shapes, gradient=compute_relu_layer_gradient, dtype=dtype
    )
    assert report, report
    assert [finding.part for finding in report.findings] == ["value", "gradient"]


def test_check_jax_logistic_loss_and_autodiff_pass():
    def reference(positive_scores, negative_scores):
        return np.mean(np.logaddexp(0, -positive_scores) + np.logaddexp(0, negative_scores).mean(-1))

    kernel = jax.jit(
        lambda positive_scores, negative_scores: jnp.mean(
            jax.nn.softplus(-positive_scores) + jax.nn.softplus(negative_scores).mean(-1)
        )
    )
    report = check(kernel, reference, shapes=[("batch",), ("batch", "k")], gradient="autodiff", dims=[5])
    assert report, report


def test_check_incorrect_kernel_shrinks_to_small_input():
    finding = check(lambda x, w: abs(x @ w), relu_layer, shapes=VARYING_SHAPES).findings[0]
    x, w = finding.inputs["x"], finding.inputs["w"]
    assert (x.shape, w.shape) == ((1, 2), (2, 3))
    assert set(x.ravel()) | set(w.ravel()) <= {-2, -1, 0, 1, 2}
    assert np.array_equal(finding.expected["value"], relu_layer(x, w))
    assert np.array_equal(finding.got["value"], abs(x @ w))


@for_shapes
@pytest.mark.parametrize(
    ("mutate", "cause"),
    [
        (lambda dx, dw: (dx, -dw), "the sign of dw is flipped"),
        (lambda dx, dw: (1.01 * dx, dw), "dx is multiplied by 1.01"),
        (lambda dx, dw: (dx, dw * (np.arange(dw.size) > 0).reshape(dw.shape)), None),  # one entry is left out
    ],
)
def test_check_incorrect_gradient_fails(shapes, mutate, cause):
    def kernel(x, w):
        return relu_layer(x, w), lambda g: mutate(*compute_relu_layer_gradient(x, w, g))

    report = check(kernel, relu_layer, shapes=shapes, dtype="float32", dims=[4])
    assert [finding.ok for finding in report.findings] == [True, False]
    assert cause is None or report.causes == [cause]


def test_check_gradient_without_cotangent_is_of_summed_output():
    assert check(np.sin, np.sin, shapes=[("n",)], gradient=np.cos)
    assert not check(np.sin, np.sin, shapes=[("n",)], gradient=lambda x: np.cos(x) + 1e-3 * x)


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (relu_layer, {}, "needs the shapes"),
        ("distmult", {"shapes": VARYING_SHAPES}, "custom reference function"),
        (relu_layer, {"shapes": (3, 4)}, "a shape for each argument"),
        (relu_layer, {"shapes": [(3, 0), (0, 2)]}, "positive integers"),
        (relu_layer, {"shapes": [("n", "batch"), ("batch", 2)]}, "first axis"),
        (relu_layer, {"shapes": [(3, 4), (5, 6)]}, r"shapes \(3, 4\), \(5, 6\), relu_layer raises ValueError"),
        (relu_layer, {"shapes": [(10**5, 10**5), (10**5, 1)]}, "smaller"),
        (relu_layer, {"shapes": VARYING_SHAPES, "norm": "l1"}, "no options"),
        (relu_layer, {"shapes": VARYING_SHAPES, "batched": False}, "leave"),
        (lambda x: x.astype("float32"), {"shapes": [(3,)]}, "one float64 array"),
        (np.log, {"shapes": [(30,)]}, "not finite"),
    ],
)
def test_check_invalid_reference_raises_input_error(reference, options, message):
    with pytest.raises(InputError, match=message):
        check(relu_layer, reference, **options)
