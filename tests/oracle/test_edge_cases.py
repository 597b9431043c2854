"""Errors that appear only at particular sizes or magnitudes, and correct kernels that are ill-conditioned."""

import json
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest

from npembed.models import DistMult, TransE
from npembed.oracle import check, judge, write_vectors
from tests.oracle import kernels
from tests.oracle.kernels import distmult, upcast_inputs

ROW_SHAPES = [("batch", "dim")]
MATMUL_SHAPES = [("batch", "n"), ("n", "m")]


def sum_rows(x):
    return x.sum(-1)


def mask_last_axis(x, is_kept):
    return x * is_kept(np.arange(x.shape[-1]), x.shape[-1])


def mask_inputs(kernel, is_kept):
    return upcast_inputs(lambda *inputs: kernel(*(mask_last_axis(x, is_kept) for x in inputs)))


def keep_unless_aligned_last(index, size):
    return (index < size - 1) | (size % 16 != 0)


def keep_full_blocks(index, size):
    return (index < size - size % 32) | (size < 32)


def keep_first(count):
    return lambda index, size: index < count


def assert_cause(report, phrase):
    assert not report.ok
    assert len(report.causes) == 1 and phrase in report.causes[0], report


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("is_kept", "cause"),
    [
        (keep_unless_aligned_last, "only when dim is a multiple of 16:"),
        (keep_full_blocks, "only when dim is not a multiple of 32:"),
        (keep_first(1024), "only large sizes fail, from dim = 1,025:"),
    ],
)
def test_check_dropped_coordinates_reports_failing_sizes(is_kept, cause, dtype):
    assert_cause(check(mask_inputs(distmult, is_kept), "distmult", dtype=dtype), cause)
    assert_cause(check(mask_inputs(sum_rows, is_kept), sum_rows, shapes=ROW_SHAPES, dtype=dtype), cause)


@pytest.mark.parametrize("dims", [None, [32]])
def test_check_zeroed_rows_or_candidates_reports_axis(dims):
    def zero_rows(h, r, t):
        return mask_last_axis(distmult(h, r, t), keep_first(256))

    def zero_candidates(h, r, candidates):
        return mask_last_axis((h * r) @ candidates.T, keep_first(256))

    assert_cause(check(zero_rows, "distmult", dims=dims), "from batch = 257:")
    assert_cause(check(distmult, "distmult", tails=zero_candidates, dims=dims), "from candidates = 257:")


def test_check_custom_reference_varies_every_axis():
    report = check(lambda x, w: mask_last_axis(x @ w, keep_first(256)), np.matmul, shapes=MATMUL_SHAPES)
    assert_cause(report, "from m = 257:")


def test_check_gradient_with_dropped_coordinate_fails():
    def distmult_gradient(h, r, t):
        return mask_last_axis(r * t, keep_unless_aligned_last), h * t, h * r

    def sin_gradient(x):
        return mask_last_axis(np.cos(x), keep_unless_aligned_last)

    assert_cause(check(distmult, "distmult", gradient=distmult_gradient), "multiple of 16:")
    assert_cause(check(np.sin, np.sin, shapes=[("dim",)], gradient=sin_gradient, dtype="float32"), "multiple of 16:")


def test_check_loss_and_evaluator_with_one_block_fail():
    def compute_ranks(scores, answers, known):
        answer_scores = scores[np.arange(len(scores)), answers][:, None]
        return 1 + ((scores > answer_scores) & ~known)[:, :512].sum(1) + 0 * scores.sum(1)

    report = check(
        lambda positive_scores, negative_scores: kernels.softmax_loss(positive_scores, negative_scores[:, :256]),
        "softmax",
        dtype="float32",
    )
    assert_cause(report, "only large sizes fail, from negative count")
    assert_cause(check(compute_ranks, "ranks", ties="best"), "only large sizes fail, from candidate count")


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("get_shift", [lambda x: 0, lambda x: np.maximum(x.max(-1, keepdims=True), 0)])
def test_check_softmax_without_true_maximum_reports_overflow(get_shift, dtype):
    def softmax(x):
        powers = np.exp(x - get_shift(x))
        return powers / powers.sum(-1, keepdims=True)

    assert_cause(check(softmax, kernels.softmax, shapes=ROW_SHAPES, dtype=dtype), "overflows")


def test_check_clipped_inputs_reports_magnitude():
    report = check(lambda x: kernels.softmax(x.clip(-50, 50)), kernels.softmax, shapes=ROW_SHAPES)
    assert_cause(report, "only large inputs fail")


@pytest.mark.parametrize(("model", "kept_count"), [(DistMult(), 2730), (TransE("l1"), 4095)], ids=str)
def test_check_bfloat16_at_dim_4096_detects_dropped_coordinates(model, kept_count):
    assert not check(mask_inputs(model.score, keep_first(kept_count)), model, dtype="bfloat16", dims=[4096])


@pytest.mark.parametrize(("dtype", "dims"), [("float16", None), ("bfloat16", [1024])])
def test_check_half_precision_running_sum_fails_and_pairwise_sum_passes(dtype, dims):
    def sum_pairwise(x):
        while x.shape[1] > 1:
            x = np.pad(x, [(0, 0), (0, x.shape[1] % 2)])
            x = x[:, ::2] + x[:, 1::2]
        return x[:, 0]

    report = check(lambda h, r, t: np.cumsum(h * r * t, -1)[:, -1], "distmult", dtype=dtype, dims=dims)
    assert_cause(report, "accumulated in low precision")
    report = check(lambda h, r, t: sum_pairwise(h * r * t), "distmult", dtype=dtype, dims=dims)
    assert report, report


def layer_norm(x, epsilon=1e-5):
    centered = x - x.mean(-1, keepdims=True)
    return centered / ((centered * centered).mean(-1, keepdims=True) + epsilon) ** 0.5


def make_layer_norm_gradient(epsilon, mean_weight=1.0):
    def compute_gradient(x, g):
        y = layer_norm(x, epsilon)
        centered = g - mean_weight * g.mean(-1, keepdims=True) - y * (g * y).mean(-1, keepdims=True)
        return centered / np.sqrt(x.var(-1, keepdims=True) + epsilon)

    return compute_gradient


@pytest.mark.parametrize(("epsilon", "shapes"), [(1e-5, ROW_SHAPES), (1e-12, [("batch", 2)])])
def test_check_layer_norm_gradient_passes(epsilon, shapes):
    def normalize_layer(x):
        return layer_norm(x, epsilon)

    report = check(
        normalize_layer, normalize_layer, shapes=shapes, gradient=make_layer_norm_gradient(epsilon), dtype="float32"
    )
    assert report, report


def test_check_layer_norm_autodiff_passes_and_one_percent_error_fails():
    options = {"shapes": ROW_SHAPES, "dtype": "float32", "dims": [2]}
    report = check(jax.jit(layer_norm), layer_norm, gradient="autodiff", library="jax", **options)
    assert report, report
    assert not check(layer_norm, layer_norm, gradient=make_layer_norm_gradient(1e-5, 0.99), **options)


def test_check_saturated_float16_softmax_gradient_passes():
    def compute_gradient(x, g):
        probabilities = kernels.softmax(x)
        return probabilities * (g - (probabilities * g).sum(-1, keepdims=True))

    options = {"shapes": ROW_SHAPES, "dtype": "float16", "dims": [32]}
    report = check(kernels.softmax, kernels.softmax, gradient=compute_gradient, **options)
    assert report, report


def test_check_quadratic_reference_uses_bounded_memory():
    def sum_pair_distances(x):
        return abs(x[:, :, None] - x[:, None, :]).sum((1, 2))

    tracemalloc.start()
    try:
        assert check(sum_pair_distances, sum_pair_distances, shapes=ROW_SHAPES)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def judge_kernel(vectors_path, answers_path, kernel):
    answers = []
    for case in json.loads(vectors_path.read_text())["cases"]:
        inputs = [np.array(case["inputs"][x]["values"], "float32").reshape(case["inputs"][x]["shape"]) for x in "hrt"]
        answers.append({"score": kernel(*inputs).tolist()})
    answers_path.write_text(json.dumps(answers))
    return judge(vectors_path, answers_path)


def test_judge_default_vectors_reports_failing_sizes(tmp_path):
    paths = tmp_path / "vectors.json", tmp_path / "answers.json"
    write_vectors(paths[0], "distmult", dtype="bfloat16")
    assert_cause(judge_kernel(*paths, mask_inputs(distmult, keep_unless_aligned_last)), "multiple of 16:")
    assert_cause(judge_kernel(*paths, mask_inputs(distmult, keep_first(1024))), "only large sizes fail")


def test_judge_vectors_of_earlier_version_passes(tmp_path):
    vectors_path = Path(__file__).with_name("earlier_vectors.json")
    assert judge_kernel(vectors_path, tmp_path / "answers.json", distmult)


def test_check_float32_running_sum_passes_at_default_sizes():
    def sum_squares(x):
        return np.cumsum(x * x, -1)[:, -1]

    report = check(sum_squares, sum_squares, shapes=ROW_SHAPES, dtype="float32")
    assert report, report


def test_report_with_scalar_output_converts_to_json():
    report = check(lambda positive_scores, negative_scores: np.nan, "margin", reduction="mean", dims=[2])
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["findings"][0]["got"] == {"loss": "nan"}


def test_check_single_pass_variance_passes():
    def normalize_in_one_pass(x):
        mean = x.mean(-1, keepdims=True)
        return (x - mean) / np.sqrt(np.maximum((x * x).mean(-1, keepdims=True) - mean * mean, 0) + 1e-5)

    report = check(normalize_in_one_pass, layer_norm, shapes=ROW_SHAPES, dtype="float32")
    assert report, report


def test_check_bfloat16_gradient_with_one_block_fails():
    def compute_gradient(h, r, t):
        return mask_last_axis(r * t, keep_first(1024)), h * t, h * r

    assert_cause(check(distmult, "distmult", gradient=compute_gradient, dtype="bfloat16"), "only large sizes fail")


def test_check_reference_that_requires_even_sizes_passes():
    def sum_pairs(x):
        return x.reshape(len(x), -1, 2).sum(-1)

    assert check(sum_pairs, sum_pairs, shapes=ROW_SHAPES, dims=[72])
