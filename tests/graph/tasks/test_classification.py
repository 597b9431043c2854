from dataclasses import replace

import numpy as np
import pytest

import npembed
from npembed import InputError
from npembed.graph.tasks import TripleClassifier, auc_pr, cells, cross_validate_cells
from npembed.graph.tasks.calibration import find_best_threshold, fit_calibration
from npembed.graph.tasks.metrics import calibration_error, log_likelihood
from npembed.graph.tasks.triples import _corrupt_triples
from npembed.graph.triples.sets import contains_triples


@pytest.fixture(scope="module")
def graph():
    return npembed.read_graph("family")


@pytest.fixture(scope="module")
def model(graph):
    return npembed.train(graph, "complex", dim=32, backend="numpy", validate_every=0)


@pytest.mark.parametrize("seed", range(4))
def test_metrics_match_scikit_learn_and_threshold_maximizes_accuracy(seed):
    metrics = pytest.importorskip("sklearn.metrics")
    generator = np.random.default_rng(seed)
    truth = generator.random(200) < 0.3
    scores = np.round(generator.normal(truth, 1), 1)  # with ties
    assert auc_pr(truth, scores) == auc_pr(2 * truth - 1, scores)
    assert auc_pr(truth, scores) == pytest.approx(metrics.average_precision_score(truth, scores))
    assert log_likelihood(truth, scores) == pytest.approx(-metrics.log_loss(truth, 1 / (1 + np.exp(-scores))))
    expected_correct_count = max(np.sum((scores > threshold) == truth) for threshold in (-np.inf, *scores))
    assert np.sum((scores > find_best_threshold(truth, scores)) == truth) == expected_correct_count


def test_metrics_match_worked_examples():
    assert auc_pr([1, 0, 0, 0], [7, 7, 7, 7]) == 0.25
    assert calibration_error(np.array([1, 0, 1, 1]), np.array([0.25, 0.25, 0.9, 1])) == pytest.approx(0.6 / 4)


@pytest.mark.parametrize(
    ("truth", "scores"), [([0, 0], [1, 2]), ([1], [1, 2]), ([1, 0], [np.nan, 0]), ([2, 1], [1, 2])]
)
def test_auc_pr_invalid_input_raises_input_error(truth, scores):
    with pytest.raises(InputError):
        auc_pr(truth, scores)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_calibration_at_any_scale_recovers_group_curves(scale):
    generator = np.random.default_rng(0)
    x, groups = generator.normal(size=40_000), generator.integers(2, size=40_000)
    truth = generator.logistic(size=len(x)) < np.where(groups, 3 * x - 1, x + 0.5)
    calibration = fit_calibration(truth, x * scale, groups, 3)
    np.testing.assert_allclose(calibration.slopes[:2] * scale, [1, 3], atol=0.1)
    np.testing.assert_allclose(calibration.offsets[:2], [0.5, -1], atol=0.1)
    assert 1 < calibration.slopes[2] * scale < 3  # a group with no items gets the global curve


@pytest.mark.parametrize("scores", [[0, 1, 2, 3], [5, 5, 5, 5]])
def test_calibration_with_few_items_has_bounded_logits(scores):
    scores, groups = np.array(scores, float), np.zeros(4, int)
    assert np.abs(fit_calibration(np.arange(4) > 1, scores, groups, 1).compute_logits(scores, groups)).max() < 15


def test_classifier_separates_positives_from_generated_negatives(graph, model):
    classifier = TripleClassifier(model, graph)
    overall, *by_relation = classifier.evaluate(graph)
    assert overall.triples == 2 * len(graph.test) == sum(row.triples for row in by_relation)
    assert overall.accuracy > 0.9 and overall.log_likelihood > -0.3 and overall.calibration_error < 0.05
    triples = graph.labelled(graph.test)
    scores = (model.score(triples) + model.score(triples, "head")) / 2
    assert list(classifier.predict(triples)) == list(scores > [classifier.thresholds[r] for _, r, _ in triples])
    assert classifier.probability(triples).mean() > 0.8


def test_classifier_fit_ignores_test_split(graph, model):
    modified_graph = replace(graph, test=graph.test[:, ::-1], test_false=graph.test)
    assert TripleClassifier(model, graph).thresholds == TripleClassifier(model, modified_graph).thresholds


def test_corrupt_triples_returns_non_facts_within_relation_domain(graph):
    known = np.concatenate([graph.train, graph.valid])
    negatives = _corrupt_triples(graph.valid, known, np.random.default_rng(0))
    assert len(negatives) == len(graph.valid) and not contains_triples(negatives, known).any()
    for side in ([0, 1, 1], [2, 1, 1]):
        assert contains_triples(negatives[:, side], known[:, side]).all()


def test_classifier_uses_explicit_negatives_and_counts_unseen_labels(graph, model):
    entities, unseen_triple = [*graph.entities, "Stranger"], [[len(graph.entities), 0, 0]]
    negatives = np.concatenate([graph.valid[:50] * [1, 1, 0] + [0, 0, 100], unseen_triple])
    result = TripleClassifier(
        model, extended_graph := replace(graph, entities=entities, valid_false=negatives)
    ).evaluate(
        replace(extended_graph, test=np.array([[len(graph.entities), 1, 0]]), test_false=np.array(unseen_triple * 3))
    )
    assert result[0][:3] == ("all", 4, 0.75)
    assert "3 given false ones; 4 have labels the model lacks" in result.title


def test_classifier_without_held_out_validation_raises_input_error(graph, model):
    for valid in (graph.valid[:0], graph.train):
        with pytest.raises(InputError, match="no valid triples that the model did not train on"):
            TripleClassifier(model, replace(graph, valid=valid))


def make_block_graph(noise=False):
    generator = np.random.default_rng(0)
    cells = [(a, r, b) for a in range(24) for r in range(2) for b in range(24)]
    is_fact = generator.random(len(cells)) < 0.25 if noise else [(a + r) % 4 == b % 4 for a, r, b in cells]
    return npembed.read_graph([(f"e{a}", f"r{r}", f"e{b}") for a, r, b in np.array(cells)[is_fact]])


def test_split_cells_covers_every_cell_once():
    folds = list(cells.split_cells(make_block_graph(), 5, 0))
    assert sorted(np.concatenate([fold_cells for _, fold_cells in folds])) == list(range(24 * 24 * 2))
    assert {tensor.flat[fold_cells].sum() for tensor, fold_cells in folds} == {57, 58}


@pytest.mark.parametrize(("model", "options"), [("rescal-als", {"dim": 4}), ("complex", {"dim": 8, "epochs": 30})])
def test_cross_validation_on_block_graph_has_high_auc_pr(model, options):
    result = cross_validate_cells(make_block_graph(), model, runs=2, **options)
    assert len(result) == 2 and result.auc_pr > 0.95 and result.log_likelihood > -0.2


def test_cross_validation_on_random_graph_does_not_leak():
    result = cross_validate_cells(make_block_graph(noise=True), folds=5, penalty_weight=0.01)
    assert result.auc_pr < 0.4 and result.log_likelihood < -0.5


def test_cross_validation_supports_entity_with_single_fact():
    graph = make_block_graph()
    assert cross_validate_cells([("loner", "rare", "e1"), *graph.labelled(graph.train)], dim=4).auc_pr > 0.95


def test_cross_validation_invalid_tensor_size_raises_input_error():
    with pytest.raises(InputError, match="cells, and the limit"):
        cross_validate_cells([(f"a{i}", "r", f"b{i}") for i in range(4000)])
    with pytest.raises(InputError, match="10 folds need"):
        cross_validate_cells([("a", "r", "b")])
