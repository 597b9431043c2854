"""Kernels with a deliberate error fail, and the report gives the cause."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from npembed.core import losses
from npembed.models import (
    ANALOGY,
    LFM,
    NTN,
    RESCAL,
    SEEK,
    BilinearLinear,
    ComplEx,
    DistMult,
    HolE,
    RotatE,
    TransE,
    TransH,
    TuckER,
)
from npembed.oracle import check
from npembed.oracle.case_result import CaseResult
from npembed.oracle.cases import generate_cases, plan_cases
from npembed.oracle.dtypes import UNIT_ROUNDOFFS
from npembed.oracle.references import resolve_reference
from tests.models.formulas import FORMULAS
from tests.models.samples import parametrize_models
from tests.oracle import kernels
from tests.oracle.kernels import compute_norm, normalize_rows, project_on_hyperplane, upcast_inputs

for_built_in_models = parametrize_models(lambda model: model.name in FORMULAS)


def assert_diagnosed(report, *phrases):
    assert not report.ok
    assert any(all(phrase in cause for phrase in phrases) for cause in report.causes), report
    assert all(phrase in str(report) for phrase in phrases)


def make_kernel(model):
    return upcast_inputs(model.score)


def make_params(*rows):
    return [pytest.param(*row, id=row[-1]) for row in rows]


@for_built_in_models
def test_check_generic_mutations_are_diagnosed(model):
    correct_kernel = make_kernel(model)
    mutants = {
        "sign is flipped": lambda h, r, t: -correct_kernel(h, r, t),
        "entities are normalised": lambda h, r, t: correct_kernel(normalize_rows(h), r, normalize_rows(t)),
        **({} if model == DistMult() else {"head and tail are swapped": lambda h, r, t: correct_kernel(t, r, h)}),
    }
    for cause, kernel in mutants.items():
        assert_diagnosed(check(kernel, model, dtype="bfloat16", dims=[8]), cause)


@for_built_in_models
@pytest.mark.parametrize(("dtype", "error"), list(zip(UNIT_ROUNDOFFS, [1e-10, 5e-6, 0.03, 0.15], strict=True)))
def test_tolerance_small_relative_error_fails(model, dtype, error):
    reference = resolve_reference(model, {}).reference
    generated = generate_cases(reference, plan_cases(reference, [8]), dtype, 0)
    error = 0.25 if (model.name, dtype) == ("lfm", "bfloat16") else error
    assert not all(
        CaseResult(reference, dtype, inputs, expected, {"score": expected["score"] * (1 + error)}).has_passed
        for _, inputs, expected in generated
    )


def make_transh_kernel(
    project_entity=lambda x, u: project_on_hyperplane(x, normalize_rows(u)), translation=lambda d: d, norm="squared"
):
    return lambda h, r, t: (
        -compute_norm(
            project_entity(h, r["normal"]) + translation(r["translation"]) - project_entity(t, r["normal"]), norm
        )
    )


def mutate_weight(model, name, transform):
    return lambda h, r, t: make_kernel(model)(h, {**r, name: transform(r[name])}, t)


def score_without_unit_turns(h, r, t):
    h, r, t = (x[:, : x.shape[1] // 2] + 1j * x[:, x.shape[1] // 2 :] for x in (h, r, t))
    return -compute_norm(abs(h * r - t), RotatE().norm)


def score_without_tanh(h, r, t):
    scale = 2.0**-30  # tanh is linear near 0
    scaled = {name: x.astype(float) * (1 / scale if name == "output" else scale) for name, x in r.items()}
    return NTN(2).score(h.astype(float), scaled, t.astype(float))


def score_unsigned_seek(h, r, t):
    h, r, t = (x.reshape(len(x), 4, -1) for x in (h, r, t))
    x, y = np.divmod(np.arange(16), 4)
    return (r[:, x] * h[:, y] * t[:, np.where(x % 2, (x + y) % 4, y)]).sum((1, 2))


def negate_imaginary(x, part_count=2):
    """Negate the last of `part_count` equal parts of each row of `x`."""
    return np.where(np.arange(x.shape[1]) < x.shape[1] - x.shape[1] // part_count, x, -x)


def score_flipped_complex(h, r, t):
    half = h.shape[1] // 2
    return make_kernel(ComplEx())(h, r, t) + 2 * kernels.distmult(h[:, half:], r[:, half:], t[:, :half])


def transpose_matrices(x):
    return x.swapaxes(-1, -2)


@pytest.mark.parametrize(
    ("model", "kernel", "cause"),
    make_params(
        (TransH(), make_transh_kernel(project_on_hyperplane), "normal is not normalised"),
        (TransH(), make_transh_kernel(lambda x, u: x), "projection is skipped"),
        (
            TransH(),
            make_transh_kernel(lambda x, u: x - (x * normalize_rows(u)).sum(-1)[:, None]),
            "subtracts the scalar",
        ),
        (TransH(), make_transh_kernel(norm="l2"), "distance is unsquared"),
        (TransH("l2"), make_transh_kernel(), "distance is squared"),
        (TransH("l1"), make_transh_kernel(norm="l2"), "L2 instead of L1"),
        (
            TransH(),
            make_transh_kernel(project_on_hyperplane, normalize_rows, "l2"),
            "the normal is not normalised; and the translation is normalised; and the distance is unsquared",
        ),
        (TransH(), lambda h, r, t: 12 + make_transh_kernel()(h, r, t), "a constant 12 is added"),
        (TransH(), mutate_weight(TransH(), "normal", np.ones_like), "ignores r.normal"),
        (TransE(), make_kernel(TransE("l1")), "L1 instead of L2"),
        (TransE(), lambda h, r, t: compute_norm(h + r - t, "squared"), "squared; and the sign is flipped"),
        (RESCAL(), lambda h, r, t: kernels.bilinear(h, transpose_matrices(r), t), "matrix is transposed"),
        (RESCAL(), lambda h, r, t: (h * r.diagonal(0, 1, 2) * t).sum(-1), "diagonal"),
        (RotatE(), score_without_unit_turns, "not scaled to modulus 1"),
        (RotatE(), make_kernel(RotatE("l2")), "L2 instead of L1"),
        (TuckER(2), mutate_weight(TuckER(2), "core", transpose_matrices), "matrix is transposed"),
        (DistMult(), lambda h, r, t: (h * r * t).mean(-1), "mean over coordinates"),
        (DistMult(), lambda h, r, t: (h * r * t)[:, :-1].sum(-1), "last coordinate"),
        (DistMult(), lambda h, r, t: 0.5 * (h * r * t).sum(-1), "multiplied by 0.5"),
        (ComplEx(), score_flipped_complex, "flipped sign on ⟨Im h Im r Re t⟩"),
        (ComplEx(), lambda h, r, t: make_kernel(ComplEx())(h, r, negate_imaginary(t)), "conjugate on t is missing"),
        (ComplEx(), lambda h, r, t: (h * r * t).sum(-1), ""),
        (ANALOGY(), lambda h, r, t: make_kernel(ANALOGY())(h, negate_imaginary(r, 4), t), "flipped sign"),
        (HolE(), lambda h, r, t: make_kernel(HolE())(h, t, r), "convolves"),
        (SEEK(), score_unsigned_seek, "sign σ"),
        (NTN(2), score_without_tanh, "tanh is missing"),
        (NTN(2), mutate_weight(NTN(2), "bias", np.zeros_like), "r.bias is left out"),
        (NTN(2), mutate_weight(NTN(2), "tensor", transpose_matrices), "transposed"),
        (LFM(5), mutate_weight(LFM(5), "left_bigram", np.zeros_like), "r.left_bigram is left out"),
        (BilinearLinear(), mutate_weight(BilinearLinear(), "head_linear", np.zeros_like), "r.head_linear is left out"),
    ),
)
def test_check_model_specific_mutations_are_diagnosed(model, kernel, cause):
    report = check(kernel, model, dtype="float16", dims=[8])
    if cause:
        assert_diagnosed(report, cause)
    else:  # an unknown error has no reported cause
        assert (report.ok, report.causes) == (False, [])


@for_built_in_models
def test_check_scaled_gradient_reports_factor(model):
    def compute_gradient(h, r, t, g):
        dh, dr, dt = model.vjp(h, r, t)[1](g)
        return dh, dr, dt * 1.001

    report = check(make_kernel(model), model, gradient=compute_gradient, dtype="float32", dims=[8])
    assert [finding.ok for finding in report.findings] == [True, False]
    assert_diagnosed(report, "dt is multiplied by 1.001")
    assert list(report.findings[1].got) == ["dt"]


@pytest.mark.parametrize(
    ("model", "mutate", "cause"),
    make_params(
        (
            TransH(),
            lambda dh, dr, dt, r: (normalize_rows(r["normal"]), dr, -normalize_rows(r["normal"])),
            "stands for the entity gradient",
        ),
        (TransH(), lambda dh, dr, dt, r: (dr["translation"], dr, -dr["translation"]), "projection is skipped"),
        (TransH(), lambda dh, dr, dt, r: (dh, {**dr, "normal": 0 * dh}, dt), "dr.normal is always zero"),
        (TransE(), lambda dh, dr, dt, r: (-dh, -dr, -dt), "sign of dh is flipped"),
        (DistMult(), lambda dh, dr, dt, r: (dt, dr, dh), "head and tail are swapped"),
        (RESCAL(), lambda dh, dr, dt, r: (dh, dr.mT, dt), "gradient is transposed"),
    ),
)
def test_check_gradient_mutations_are_diagnosed(model, mutate, cause):
    def compute_gradient(h, r, t):
        return mutate(*model.vjp(h, r, t)[1](np.ones(len(h))), r)

    assert_diagnosed(check(model.score, model, gradient=compute_gradient, dims=[4]), cause)


def test_check_gradient_ignoring_cotangent_is_diagnosed():
    report = check(make_kernel(DistMult()), DistMult(), gradient=lambda h, r, t, g: (r * t, h * t, h * r))
    assert_diagnosed(report, "ignores g")


def test_check_projection_skipped_in_tails_fails_only_tails():
    model = TransH()

    def score_tails(h, r, candidates):
        return -compute_norm((h + r["translation"])[:, None] - candidates, "squared")

    report = check(model.score, model, tails=score_tails, heads=model.score_heads, dims=[4])
    assert {finding.part: finding.ok for finding in report.findings} == {"score": True, "tails": False, "heads": True}
    assert_diagnosed(report, "projection is skipped")


def test_check_heads_scored_as_tails_reports_swap():
    model = ComplEx()
    assert_diagnosed(
        check(model.score, model, heads=lambda heads, r, t: model.score_tails(t, r, heads), dims=[4]), "swapped"
    )


def test_check_expanded_distance_without_floor_reports_nan():
    def score_tails(h, r, candidates, floor=-np.inf):
        square = (
            compute_norm(h + r, "squared")[:, None] - 2 * (h + r) @ candidates.T + compute_norm(candidates, "squared")
        )
        return -np.sqrt(np.maximum(square, floor))

    model = TransE()
    assert check(model.score, model, tails=lambda *inputs: score_tails(*inputs, floor=0), dtype="float32")
    assert_diagnosed(check(model.score, model, tails=score_tails, dtype="float32"), "not floored")


def make_power_kernel(term):
    return lambda h, r, t: sum(term(x).sum(-1) for x in (h, r, t))


def compute_unclipped_constraints(h, r, t):
    cosine = (normalize_rows(r["normal"]) * normalize_rows(r["translation"])).sum(-1)
    return compute_norm(h, "squared") + compute_norm(t, "squared") - 2 + cosine**2 - 1e-6


@pytest.mark.parametrize(
    ("model", "penalty", "kernel", "cause"),
    make_params(
        (DistMult(), "n3", make_power_kernel(lambda x: x**3), "absolute value is missing"),
        (ComplEx(), "n3", make_power_kernel(lambda x: abs(x) ** 3), "not as one modulus"),
        (DistMult(), "f2", lambda *rows: sum(compute_norm(x, "l2") for x in rows), "takes the root"),
        (TransE(), "relation-f2", make_power_kernel(np.square), "entities are penalised too"),
        (
            RESCAL(),
            "dura",
            lambda h, r, t: make_power_kernel(np.square)(np.hstack([h, t]), np.matvec(r, h), np.vecmat(t, r)),
            "transposed",
        ),
        (TransH(), "constraints", compute_unclipped_constraints, "hinge is always active"),
    ),
)
def test_check_penalty_mutations_are_diagnosed(model, penalty, kernel, cause):
    assert_diagnosed(check(kernel, model, penalty=penalty, dims=[4]), cause)


def overflowing_soft_bin(x, centres, table):
    powers = np.exp(1 / (abs(x[:, None] - centres) + 1e-7))
    return powers / powers.sum(1, keepdims=True) @ table


@pytest.mark.parametrize(
    ("name", "kernel", "cause"),
    make_params(
        (
            "margin",
            lambda positive_scores, negative_scores: (1 - positive_scores[:, None] + negative_scores).mean(-1),
            "hinge is always active",
        ),
        (
            "margin",
            lambda positive_scores, negative_scores: kernels.margin(-positive_scores, -negative_scores),
            "read as energies",
        ),
        (
            "margin",
            lambda positive_scores, negative_scores: kernels.margin(positive_scores, negative_scores, 0),
            "margin is left out",
        ),
        (
            "logistic",
            lambda positive_scores, negative_scores: (
                kernels.softplus(-positive_scores) + kernels.softplus(negative_scores).sum(-1)
            ),
            "sums over",
        ),
        ("self-adversarial", kernels.logistic, "weighted equally"),
        (
            "softmax",
            lambda positive_scores, negative_scores: np.logaddexp.reduce(negative_scores, -1) - positive_scores,
            "missing from the denominator",
        ),
        (
            "softmax",
            lambda positive_scores, negative_scores: (
                np.log(np.exp(positive_scores) + np.exp(negative_scores).sum(-1)) - positive_scores
            ),
            "overflows",
        ),
        ("cross-entropy", lambda logits, labels: kernels.cross_entropy(kernels.softmax(logits), labels), "twice"),
        ("soft-bin", overflowing_soft_bin, "exponential overflows"),
        ("soft-bin", lambda x, c, table: kernels.softmax(1 / (abs(x - c[:, None]) + 1e-7)).T @ table, "over the batch"),
        ("piecewise-linear", lambda x, b, table: kernels.piecewise_linear(x.clip(b[0], b[-1]), b, table), "two ends"),
        ("periodic", lambda *inputs: kernels.periodic(*inputs, angle_factor=1), "2π is missing"),
        ("autodis", lambda *inputs: kernels.autodis(*inputs, skip=0), "skip connection"),
        ("lookup", lambda ids, table: table[ids - 1], "count from 1"),
        ("value-scaled", lambda x, ids, table: table[ids], "not multiplied"),
    ),
)
def test_check_loss_and_layer_mutations_are_diagnosed(name, kernel, cause):
    assert_diagnosed(check(kernel, name, dtype="float32"), cause)


def test_check_loss_and_layer_gradient_mutations_are_diagnosed():
    def compute_overwriting_gradient(ids, table, g):
        gradient = np.zeros_like(table)
        gradient[ids] += g
        return gradient

    def compute_unclipped_gradient(positive_scores, negative_scores):
        return losses.margin_vjp(positive_scores, negative_scores, 1e9)[1](np.ones(len(positive_scores)))

    assert_diagnosed(
        check(kernels.KERNELS_BY_NAME["lookup"], "lookup", gradient=compute_overwriting_gradient), "repeated ids"
    )
    assert_diagnosed(check(kernels.margin, "margin", gradient=compute_unclipped_gradient), "always active")
    pytest.importorskip("torch")
    report = check(kernels.self_adversarial, "self-adversarial", gradient="autodiff", library="torch")
    assert_diagnosed(report, "not held constant")


def test_check_epsilon_or_low_precision_step_reports_precision():
    model = TransE()
    assert_diagnosed(check(lambda h, r, t: -np.sqrt(compute_norm(h + r - t, "squared") + 1e-9), model), "epsilon")
    half_precision_kernel = lambda h, r, t: model.score(h.astype("float16"), r, t)  # noqa: E731
    assert_diagnosed(check(half_precision_kernel, model, dtype="float32"), "float16 precision")


@pytest.mark.parametrize(("norm", "dim"), [("l1", 256), ("squared", 1024)])
def test_check_skipped_projection_in_large_bfloat16_is_diagnosed(norm, dim):
    model = TransH(norm)

    def score_transe(h, r, t):
        return TransE(norm).score(*(x.astype(float) for x in (h, r["translation"], t)))

    report = check(score_transe, model, dtype="bfloat16", dims=[dim])
    assert not any(finding.ok for finding in report.findings)
    assert_diagnosed(report, "projection is skipped")


def test_check_detached_normalization_in_bfloat16_is_diagnosed():
    def score_detached(h, r, t):
        w = r["normal"] / jax.lax.stop_gradient(compute_norm(r["normal"], "l2"))[:, None]
        return -compute_norm(project_on_hyperplane(h - t, w) + r["translation"], "squared")

    report = check(jax.jit(score_detached), TransH(), gradient="autodiff", library="jax", dtype="bfloat16", dims=[64])
    assert [finding.ok for finding in report.findings] == [True, False]
    assert_diagnosed(report, "normalisation is detached")


def test_check_small_error_recommends_no_dtype():
    report = check(lambda h, r, t: (h * r * t + 1e-3 * h * t * t).sum(-1), DistMult(), dtype="float32", dims=[8])
    assert_diagnosed(report, "a small term is wrong")
    assert "dtype" not in str(report)


def test_check_dropout_reports_nondeterminism():
    rng = np.random.default_rng(0)
    dropout_kernel = lambda h, r, t: (h * r * t * (rng.random(h.shape) < 0.5)).sum(-1)  # noqa: E731
    assert_diagnosed(check(dropout_kernel, DistMult()), "different results")


def test_check_different_model_option_fails():
    assert not check(make_kernel(SEEK(2)), replace(SEEK(2), segments=4), dims=[8])
