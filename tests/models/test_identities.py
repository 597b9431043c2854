"""Models that are special cases of one another, worked examples, and values at nondifferentiable points."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npembed.core.arrays import tree_map
from npembed.models import ANALOGY, LFM, RESCAL, SEEK, BilinearLinear, ComplEx, DistMult, HolE, TransE, TransH
from npembed.models.geometry import NORMS, project_l1_ball, project_l2_ball
from npembed.models.penalties import n3_vjp
from tests.models.formulas import compute_naive_score
from tests.models.samples import assert_close, rng_strategy

parametrize_norms = pytest.mark.parametrize("norm", NORMS)


def make_vectors(*rows):
    return [np.array(row, float) for row in rows]


@given(rng_strategy, st.integers(1, 9))
def test_distmult_score_equals_diagonal_rescal(rng, dim):
    h, r, t = rng.normal(size=(3, 5, dim))
    assert_close(DistMult().score(h, r, t), RESCAL().score(h, r[..., None] * np.eye(dim), t))


@given(rng_strategy, st.integers(1, 9))
def test_hole_score_equals_complex_in_fourier_basis(rng, dim):
    triple = rng.normal(size=(3, 5, dim))
    spectra = np.fft.fft(triple)
    assert_close(HolE().score(*triple), ComplEx().score(*np.concat([spectra.real, spectra.imag], axis=-1)) / dim)


@pytest.mark.parametrize(
    ("general", "special"),
    [(SEEK(1), DistMult()), (SEEK(2), ComplEx()), (ANALOGY(1.0), DistMult()), (ANALOGY(0.0), ComplEx())],
    ids=str,
)
@given(rng=rng_strategy, pair_count=st.integers(1, 6))
def test_seek_and_analogy_extreme_options_equal_distmult_or_complex(general, special, rng, pair_count):
    triple, g = rng.normal(size=(3, 5, 2 * pair_count)), rng.normal(size=5)
    (a, pull_a), (b, pull_b) = general.vjp(*triple), special.vjp(*triple)
    assert_close((a, pull_a(g)), (b, pull_b(g)))


@given(rng_strategy, st.integers(1, 6), st.integers(1, 3))
def test_seek_any_segment_count_matches_naive_formula(rng, segments, width):
    triple = rng.normal(size=(3, segments * width))
    assert_close(SEEK(segments).score(*triple), compute_naive_score(SEEK(segments), *triple))


@pytest.mark.parametrize(("segments", "antisymmetric"), [(2, True), (4, False)])
def test_seek_odd_segments_are_antisymmetric_only_for_two_segments(segments, antisymmetric):
    h, r, t = np.random.default_rng(0).normal(size=(3, 8))
    r = r * np.repeat(np.arange(segments) % 2, 8 // segments)
    assert np.isclose(SEEK(segments).score(h, r, t), -SEEK(segments).score(t, r, h)) == antisymmetric


@parametrize_norms
@given(rng=rng_strategy, dim=st.integers(2, 9))
def test_transh_any_offset_along_normal_equals_transe_in_hyperplane(norm, rng, dim):
    h, b, t, u = rng.normal(size=(4, dim))
    h, t = (x - u * (u @ x) / (u @ u) for x in (h, t))
    for normal_offset in (0.0, 2.5):
        score = TransH(norm).score(h + normal_offset * u, {"translation": b, "normal": -3 * u}, t - normal_offset * u)
        assert_close(score, TransE(norm).score(h, b, t))


@given(rng_strategy)
def test_lfm_and_bilinear_linear_zero_linear_terms_equal_rescal(rng):
    (h, t), mix, (left, right) = rng.normal(size=(2, 4)), rng.normal(size=3), rng.normal(size=(2, 3, 4))
    matrix = left.T * mix @ right
    for model, r in (
        (LFM(3), {"mix": mix, "left": left, "right": right}),
        (BilinearLinear(), {"matrix": matrix}),
    ):
        zero_weights = {name: np.zeros(weight.shape) for name, weight in model.weights(4).items()}
        assert_close(model.score(h, zero_weights | r, t), RESCAL().score(h, matrix, t))


def test_scores_and_n3_worked_examples_match_expected_values():
    h, t, u, b = make_vectors([1, 0], [0, 1], [2, 0], [0, 3])
    assert [TransH(norm).score(h, {"translation": b, "normal": u}, t) for norm in NORMS] == [-4, -2, -2]
    i, one = make_vectors([0, 1], [1, 0])
    assert ComplEx().score(i, i, one) == -1
    assert n3_vjp(ComplEx(), *make_vectors([3, -4], [0, 0], [0, -1]))[0] == 126
    assert n3_vjp(DistMult(), *make_vectors([3, -4], [0, 0], [0, -1]))[0] == 92


def test_transh_constraints_worked_example_matches_paper_formula():
    h, t, u, b = make_vectors([2, 0], [0, 0.5], [2, 0], [3, 4])
    value = TransH(epsilon=0.1).constraints_vjp(h, {"translation": b, "normal": u}, t)[0]
    assert value == pytest.approx(3 + 0 + (9 / 25 - 0.01))


def test_transh_constraints_on_boundary_have_zero_gradient():
    h, t, u, b = make_vectors([1, 0], [0, 1], [2, 0], [0, 3])
    triple = h, {"translation": b, "normal": u}, t
    value, pullback = TransH(epsilon=0.0).constraints_vjp(*triple)
    assert_close((value, pullback(np.array(1.0))), (0.0, tree_map(np.zeros_like, triple)))


@parametrize_norms
def test_translation_models_zero_residual_give_zero_score_and_gradient(norm):
    h, b, t, u = make_vectors([1, 2], [0, 1], [1, 3], [2, 0])
    for model, r in ((TransE(norm), b), (TransH(norm), {"translation": b, "normal": u})):
        score, pullback = model.vjp(h, r, t)
        assert_close((score, pullback(np.array(1.0))), (0.0, tree_map(np.zeros_like, (h, r, t))))
        rows, candidates = tree_map(lambda x: x[None], (h, r)), np.stack([t, t])
        query, pull_query = model.tail_query(*rows)
        scores, pull_scores = model.comparator.vjp(query, candidates)
        d_query, d_candidates = pull_scores(np.ones((1, 2)))
        zeros = tree_map(np.zeros_like, (scores, rows, candidates))
        assert_close((scores, pull_query(d_query), d_candidates), zeros)


def test_transe_l1_zero_residual_coordinate_has_zero_gradient():
    assert TransE("l1").vjp(*make_vectors([1, 2], [1, 1], [2, 0]))[1](np.array(1.0))[0].tolist() == [0, -1]


@parametrize_norms
def test_transh_zero_normal_equals_transe_and_has_zero_gradient(norm):
    h, b, t, u = make_vectors([1, 2], [0, 1], [4, -1], [0, 0])
    score, pullback = TransH(norm).vjp(h, {"translation": b, "normal": u}, t)
    assert score == TransE(norm).score(h, b, t)
    assert pullback(np.array(1.0))[1]["normal"].tolist() == [0, 0]


@parametrize_norms
def test_transh_nan_normal_gives_nan_scores(norm):
    h, b, t, u = make_vectors([1, 2], [0, 1], [4, -1], [np.nan, 0])
    r = {"translation": b, "normal": u}
    assert np.isnan(TransH(norm).score(h, r, t))
    assert np.isnan(TransH(norm).score_tails(h[None], tree_map(lambda x: x[None], r), np.stack([t, t]))).all()


@pytest.mark.parametrize(("project", "order"), [(project_l2_ball, 2), (lambda x: project_l1_ball(x, 1.0), 1)])
@given(rng=rng_strategy, scale=st.sampled_from([0.05, 0.5, 20.0]))
def test_ball_projections_any_scale_return_nearest_point(project, order, rng, scale):
    x = scale * rng.normal(size=(4, 6))
    projection = project(x)
    assert_close(np.linalg.norm(projection, order, axis=1), np.minimum(np.linalg.norm(x, order, axis=1), 1))
    # No point of the ball lies further along x − projection; the furthest is at the dual norm.
    assert_close(
        np.vecdot(x - projection, projection), np.linalg.norm(x - projection, {2: 2, 1: np.inf}[order], axis=1)
    )


def test_lfm_project_uses_l1_ball_for_mix_and_l2_ball_for_vectors():
    assert_close(LFM(3, radius=2.0).project("mix", np.array([3.0, -2.0, 0.5])), np.array([1.5, -0.5, 0.0]))
    assert_close(LFM().project("entity", np.array([3.0, 4.0])), np.array([0.6, 0.8]))
