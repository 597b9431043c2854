"""Correct kernels pass in every dtype and library, and the reference agrees with exact arithmetic."""

import functools

import jax
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npembed import tabular
from npembed.core.arrays import tree_map
from npembed.models import LFM, MODELS, NTN, RESCAL, ComplEx, HolE, TransH, TuckER
from npembed.models.penalties import PENALTIES
from npembed.oracle import check, strategies
from npembed.oracle.cases import Plan, sample_inputs
from npembed.oracle.dtypes import UNIT_ROUNDOFFS, round_to_dtype
from npembed.oracle.reference import unflatten_tree
from npembed.oracle.references import resolve_reference
from tests.models.formulas import FORMULAS, compute_naive_score
from tests.models.samples import assert_close, assert_matches_differences, parametrize_models
from tests.oracle import kernels

for_built_in_models = parametrize_models(lambda model: model.name in FORMULAS)
for_dtypes = pytest.mark.parametrize("dtype", UNIT_ROUNDOFFS)


def sample_case(reference, size, row_count):
    sizes = {axis: row_count if axis == "batch" else size for axis in reference.axes}
    return sample_inputs(reference, Plan(sizes), "float64", 0)


def get_kernel(name, dtype):
    if (name, dtype) == ("soft-bin", "float16"):  # a closeness of 10⁷ overflows float16
        to_float32 = lambda x: x.astype("float32") if isinstance(x, np.ndarray) else x.float()  # noqa: E731
        return lambda *inputs: kernels.soft_bin(*map(to_float32, inputs))
    if name == "self-adversarial":
        return functools.partial(kernels.self_adversarial, stop_gradient=lambda x: getattr(x, "detach", lambda: x)())
    return kernels.KERNELS_BY_NAME[name]


@for_built_in_models
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_check_naive_score_passes(model, dtype):
    if (model.name, dtype) == ("ntn", "bfloat16"):  # mpmath's tanh does not accept bfloat16
        dtype = "float16"
    report = check(kernels.make_naive_kernel(model), model, dtype=dtype, batched=False, library="numpy", dims=[8])
    assert report, report


@for_built_in_models
def test_check_float16_score_passes_at_default_sizes(model):
    report = check(model.score, model, dtype="float16")
    assert report, report


def test_check_numpy_bfloat16_sum_passes_at_default_sizes():
    assert check(kernels.distmult, "distmult", dtype="bfloat16")
    assert check(lambda h, r, t: -kernels.compute_norm(h + r - t, "l1"), "transe", norm="l1", dtype="bfloat16")


@pytest.mark.parametrize(("model", "kernel"), [("distmult", kernels.distmult), ("rescal", kernels.bilinear)])
@for_dtypes
def test_check_torch_score_and_autograd_pass(model, kernel, dtype):
    pytest.importorskip("torch")
    report = check(kernel, model, gradient="autodiff", library="torch", dtype=dtype)
    assert report, report
    assert [(finding.part, finding.dtype) for finding in report.findings] == [("score", dtype), ("gradient", dtype)]


@pytest.mark.parametrize(
    ("model", "dtype"), list(zip([HolE(), TransH(), RESCAL(), ComplEx()], UNIT_ROUNDOFFS, strict=True)), ids=str
)
def test_check_jitted_jax_score_and_gradient_pass(model, dtype):
    report = check(jax.jit(model.score), model, gradient="autodiff", library="jax", dtype=dtype, dims=[6])
    assert report, report
    assert not jax.config.jax_enable_x64


@parametrize_models()
def test_check_builtin_float32_gradients_candidates_and_penalties_pass(model):
    report = check(model.vjp, model, tails=model.score_tails, heads=model.score_heads, dtype="float32", dims=[16])
    assert report, report
    assert [finding.part for finding in report.findings] == ["score", "gradient", "tails", "heads"]
    for penalty in model.penalties:
        vjp = functools.partial(PENALTIES[penalty], model)
        report = check(vjp, model, penalty=penalty, dtype="float32", dims=[8])
        assert report, report


@pytest.mark.parametrize("name", kernels.KERNELS_BY_NAME)
@for_dtypes
def test_check_numpy_losses_and_layers_pass(name, dtype):
    report = check(get_kernel(name, dtype), name, dtype=dtype)
    assert report, report


@pytest.mark.parametrize("name", kernels.KERNELS_BY_NAME)
@for_dtypes
def test_check_torch_losses_layers_and_autograd_pass(name, dtype):
    pytest.importorskip("torch")
    report = check(get_kernel(name, dtype), name, gradient="autodiff", library="torch", dtype=dtype)
    assert report, report


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_check_loss_reduced_over_batch_passes(reduction):
    pytest.importorskip("torch")

    def compute_loss(positive_scores, negative_scores):
        return getattr(kernels.margin(positive_scores, negative_scores, 2.5), reduction)()

    report = check(compute_loss, "margin", margin=2.5, reduction=reduction, gradient="autodiff", library="torch")
    assert report, report


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_check_softplus_linear_above_20_passes(reduction):
    """Allow the approximation that PyTorch uses."""
    reduce = {"none": np.asarray, "mean": np.mean, "sum": np.sum}[reduction]

    def softplus(x):
        return np.where(x > 20, x, np.log1p(np.exp(x)))

    def compute_gradient(positive_scores, negative_scores, g):
        slope = lambda x: np.where(x > 20, 1, 1 / (1 + np.exp(-x)))  # noqa: E731
        g = np.broadcast_to(g / len(positive_scores) if reduction == "mean" else g, positive_scores.shape)
        return -g * slope(-positive_scores), g[:, None] * slope(negative_scores) / negative_scores.shape[1]

    def compute_loss(positive_scores, negative_scores):
        return reduce(softplus(-positive_scores) + softplus(negative_scores).mean(-1))

    report = check(compute_loss, "logistic", gradient=compute_gradient, reduction=reduction)
    assert report, report


def test_check_long_float32_running_sum_passes():
    report = check(
        lambda h, r, t: -np.cumsum((h + r - t) ** 2, -1)[:, -1], "transe", norm="squared", dims=[4096], dtype="float32"
    )
    assert report, report


def test_check_small_division_guard_passes():
    def score_with_guard(h, r, t):
        w = r["normal"] / (np.linalg.norm(r["normal"], axis=-1, keepdims=True) + 1e-12)
        return -kernels.compute_norm(kernels.project_on_hyperplane(h - t, w) + r["translation"], "squared")

    assert check(score_with_guard, TransH())


@parametrize_models()
def test_unmutated_model_formula_matches_reference(model):
    """Verify the mutants' own formulas, where an error would cause a wrong diagnosis."""
    for options in ({}, *({"penalty": penalty} for penalty in model.penalties)):
        assert_unmutated_matches_reference(resolve_reference(model, options).reference)


@pytest.mark.parametrize("name", [*kernels.KERNELS_BY_NAME, "ranks", "mrr"])
def test_unmutated_loss_layer_and_evaluator_formulas_match_reference(name):
    assert_unmutated_matches_reference(resolve_reference(name, {}).reference)


def assert_unmutated_matches_reference(reference):
    inputs = unflatten_tree(sample_case(reference, 8, 3)).values()
    (unmutated,) = (formula for causes, formula in reference.generate_mutants() if not causes)
    assert_close(unmutated(*inputs), reference.formula(*inputs))


@for_built_in_models
@given(data=st.data())
def test_reference_score_matches_mpmath(model, data):
    h, r, t = data.draw(strategies.triples(model, batch=()))
    with mpmath.workdps(50):
        exact = float(compute_naive_score(model, h, r, t, mpmath.mpf))
    assert model.score(h, r, t) == pytest.approx(exact, rel=1e-13, abs=1e-12)


@for_built_in_models
def test_reference_gradient_matches_mpmath(model):
    reference = resolve_reference(model, {}).reference
    inputs = reference.select_rows(sample_case(reference, 4, 1), 0)
    triple = tuple(unflatten_tree(inputs).values())
    direction = tree_map(lambda x: np.random.default_rng(x.size).normal(size=x.shape), triple)
    with mpmath.workdps(50):

        def score_along_direction(step):
            return compute_naive_score(
                model, *tree_map(lambda x, d: x + d.astype(object) * step, triple, direction), mpmath.mpf
            )

        exact = float(mpmath.diff(score_along_direction, 0))
    slope = sum(jax.tree.leaves(tree_map(np.vdot, model.vjp(*triple)[1](np.array(1.0)), direction)))
    assert slope == pytest.approx(exact, rel=1e-13, abs=1e-13)


@given(strategies.scores(batch=()))
def test_reference_losses_match_mpmath(scores):
    with mpmath.workdps(50):
        positive_score, negative_scores = mpmath.mpf(float(scores[0])), list(map(mpmath.mpf, scores[1]))
        powers, softplus = list(map(mpmath.exp, negative_scores)), lambda x: mpmath.log1p(mpmath.exp(x))
        exact = {
            "margin": sum(max(1 - positive_score + x, 0) for x in negative_scores) / len(negative_scores),
            "logistic": softplus(-positive_score) + sum(map(softplus, negative_scores)) / len(negative_scores),
            "self-adversarial": softplus(-positive_score)
            + mpmath.fdot(powers, map(softplus, negative_scores)) / sum(powers),
            "softmax": mpmath.log(mpmath.exp(positive_score) + sum(powers)) - positive_score,
        }
    for name, value in exact.items():
        assert resolve_reference(name, {}).reference.formula(*scores) == pytest.approx(
            float(value), rel=1e-13, abs=1e-14
        )


def test_reference_soft_bin_matches_mpmath():
    x, centres = np.array([0.25, 1.0, 1.03125, 3.0]), np.array([0.0, 1.0, 2.0])
    with mpmath.workdps(50):
        powers = [[mpmath.exp(1 / (abs(mpmath.mpf(a) - c) + mpmath.mpf("1e-7"))) for c in centres] for a in x]
        exact = np.array([[float(power / sum(row)) for power in row] for row in powers])
    assert_close(tabular.soft_bin(x, centres, np.eye(3)), exact, 1e-14)


@pytest.mark.parametrize("name", ["lookup", "value-scaled"])
def test_reference_lookup_gradients_match_finite_differences(name):
    reference = resolve_reference(name, {}).reference
    *x, ids, table = sample_case(reference, 3, 9).values()

    def vjp(*floats):
        value, pullback = reference.vjp(*floats[:-1], ids, floats[-1])
        return value, pullback if x else lambda g: (pullback(g),)

    assert_matches_differences(np.random.default_rng(0), vjp, (*x, table))


def test_round_to_bfloat16_matches_jax():
    x = np.random.default_rng(0).normal(size=1000).astype("float32") * 100
    assert_close(round_to_dtype(x.astype(float), "bfloat16"), x.astype(jax.numpy.bfloat16).astype(float), 0)


@given(st.data(), strategies.models(), st.sampled_from(["float64", "float32", "bfloat16"]))
def test_strategies_draw_valid_model_inputs(data, model, dtype):
    assert MODELS[model.name]() == model
    model = {"lfm": LFM(3), "ntn": NTN(2), "tucker": TuckER(2)}.get(model.name, model)
    h, r, t = data.draw(strategies.triples(model, batch=(2, 3), dtype=dtype))
    scores = model.score(h, r, t)
    assert (scores.shape, scores.dtype) == ((2, 3), dtype.replace("bfloat16", "float32"))
    assert all(x.any(axis=-1).all() for x in model.unpack_weights(r).values())
    assert (round_to_dtype(h, dtype) == h).all()
