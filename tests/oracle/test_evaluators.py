import numpy as np
import pytest

import npembed
from npembed.models import RESCAL
from npembed.oracle import check


def compute_rank(row, answer, known, tie_weight=0.5, reject_nan=True):
    if reject_nan and np.isnan(row).any():
        raise ValueError("NaN")
    negative_scores = [x for i, x in enumerate(row) if i != answer and not known[i]]
    return (
        1 + sum(x > row[answer] for x in negative_scores) + tie_weight * sum(x == row[answer] for x in negative_scores)
    )


def compute_ranks(scores, answers, known, **rule):
    return [compute_rank(*query, **rule) for query in zip(scores, answers, known, strict=True)]


def compute_mrr(scores, train, valid, test, filtered=3, sides=2, **rule):
    facts = {tuple(triple) for split in (train, test, valid)[:filtered] for triple in split.tolist()}
    query_ranks, entities = [], range(len(scores))
    for h, r, t in test.tolist():
        tail = compute_rank(scores[h, r], t, [(h, r, x) in facts for x in entities], **rule)
        query_ranks += [tail, compute_rank(scores[:, r, t], h, [(x, r, t) in facts for x in entities], **rule)][:sides]
    return np.mean(1 / np.array(query_ranks))


@pytest.mark.parametrize(("ties", "tie_weight"), [("mean", 0.5), ("best", 0), ("worst", 1)])
def test_check_correct_evaluators_pass(ties, tie_weight):
    assert check(lambda *inputs: compute_ranks(*inputs, tie_weight=tie_weight), "ranks", ties=ties)
    assert check(lambda *inputs: compute_mrr(*inputs, tie_weight=tie_weight), "mrr", ties=ties)


@pytest.mark.parametrize("ties", ["mean", "best", "worst"])
def test_check_builtin_evaluator_passes(ties):
    def evaluate_with_npembed(scores, train, valid, test):
        # With one-hot entities, RESCAL's matrices are the scores.
        entities, relations = ([str(i) for i in range(size)] for size in scores.shape[:2])
        params = {"entity": np.eye(len(scores)), "relation": scores.swapaxes(0, 1)}
        embedding = npembed.Embedding(RESCAL(), params, entities, relations)
        return npembed.evaluate(embedding, npembed.Graph(entities, relations, train, valid, test), ties=ties).mrr

    report = check(evaluate_with_npembed, "mrr", ties=ties, library="numpy")
    assert report, report


def rank_by_sorting(scores, answers, known):
    is_answer = np.arange(scores.shape[1]) == answers[:, None]
    order = np.argsort(-np.where(known & ~is_answer, -np.inf, scores), axis=1, kind="stable")
    return 1 + np.argmax(order == answers[:, None], axis=1)


@pytest.mark.parametrize(
    ("name", "kernel", "cause"),
    [
        ("ranks", lambda *inputs: compute_ranks(*inputs, tie_weight=0), "ties get the best rank"),
        ("ranks", lambda *inputs: compute_ranks(*inputs, tie_weight=1), "ties get the worst rank"),
        ("ranks", rank_by_sorting, "broken by position"),
        ("ranks", lambda scores, answers, known: compute_ranks(scores, answers, ~known & known), "not filtered"),
        ("ranks", lambda scores, answers, known: compute_ranks(-scores, answers, known), "lowest score ranks first"),
        ("ranks", lambda *inputs: np.array(compute_ranks(*inputs)) - 1, "count from 0"),
        ("ranks", lambda *inputs: compute_ranks(*inputs, reject_nan=False), "NaN is not refused"),
        ("mrr", lambda *inputs: compute_mrr(*inputs, filtered=1), "only train is filtered"),
        ("mrr", lambda *inputs: compute_mrr(*inputs, filtered=2), "valid is not filtered"),
        (
            "mrr",
            lambda *inputs: compute_mrr(*inputs, sides=1, tie_weight=0),
            "looks perfect; and only tails are ranked",
        ),
        ("mrr", lambda *inputs: compute_mrr(*inputs, reject_nan=False), "NaN is not refused"),
    ],
)
def test_check_evaluator_mutations_are_diagnosed(name, kernel, cause):
    report = check(kernel, name, library="numpy")
    assert not report.ok
    assert cause in report.causes[0], report


def test_check_approximate_ties_and_finite_filter_value_fail():
    assert not check(lambda scores, *rest: compute_ranks(scores.round(6), *rest), "ranks")

    def filter_with_finite_value(scores, answers, known):
        is_filtered = known & (np.arange(scores.shape[1]) != answers[:, None])
        return compute_ranks(np.where(is_filtered, -1e6, scores), answers, ~known & known)

    assert not check(filter_with_finite_value, "ranks")


def test_check_nan_in_negative_must_be_rejected_at_given_dims():
    def reject_only_nan_answer(scores, answers, known):
        assert scores.shape[1] == 8
        return np.where(
            np.isnan(scores[np.arange(len(answers)), answers]),
            np.nan,
            compute_ranks(scores, answers, known, reject_nan=False),
        )

    ranking, nan = check(reject_only_nan_answer, "ranks", dims=[8]).findings
    assert ranking.ok
    assert "a negative is NaN" in nan.summary
