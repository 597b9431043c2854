"""Filtered ranking: the ranks of one batch of scores, and the full protocol that gives a graph's MRR."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from npembed.core.arrays import Array, Shape
from npembed.core.errors import check_choice
from npembed.graph.graph import SPLITS
from npembed.oracle.case_result import CaseResult, FunctionUnderTest, run_case
from npembed.oracle.reference import Formula, NamedArrays, Reference, enumerate_mutants
from npembed.oracle.report import Finding

# (is_tied, is_before) masks of the negatives -> the amount added to the answer's rank
_TIE_RULES: dict[str, Formula] = {
    "mean": lambda is_tied, is_before: is_tied.sum(axis=1) / 2,
    "best": lambda is_tied, is_before: 0,
    "worst": lambda is_tied, is_before: is_tied.sum(axis=1),
}
_TIE_CAUSES = {
    "mean": "ties get the mean rank",
    "best": "ties get the best rank, so a constant score looks perfect",
    "worst": "ties get the worst rank",
}
# (scores, known, is_answer) -> (scores, the mask of the negatives)
_FILTERS: dict[str, Formula] = {
    "": lambda scores, known, answer: (scores, ~known & ~answer),
    "known answers are not filtered": lambda scores, known, answer: (scores, ~answer),
    "known answers are set to 0, which beats a negative score": lambda scores, known, answer: (
        np.where(known & ~answer, 0, scores),
        ~answer,
    ),
    "the answer itself is filtered out": lambda scores, known, answer: (np.where(known, -np.inf, scores), ~answer),
}


def _compute_ranks(
    scores: Array, answers: Array, known: Array, *, ties: Formula, mask: Formula, sign: int = 1, first: float = 1
) -> Array:
    candidates = np.arange(scores.shape[1])
    is_answer = candidates == answers[:, None]
    scores, negatives = mask(sign * scores, known, is_answer)
    answer_scores = scores[is_answer][:, None]
    return (
        first
        + (negatives & (scores > answer_scores)).sum(axis=1)
        + ties(negatives & (scores == answer_scores), candidates < answers[:, None])
    )


def _get_rank_mutations(ties: str) -> dict[str, Mapping[str, Any]]:
    return {
        "ties": {
            **{"" if rule == ties else _TIE_CAUSES[rule]: tie_rule for rule, tie_rule in _TIE_RULES.items()},
            "ties are broken by position, as by a stable sort": lambda is_tied, is_before: (is_tied & is_before).sum(
                axis=1
            ),
            "ties are broken by position, last first": lambda is_tied, is_before: (is_tied & ~is_before).sum(axis=1),
            "the mean rank of a tie is rounded down": lambda is_tied, is_before: is_tied.sum(axis=1) // 2,
        },
        "mask": _FILTERS,
        "sign": {"": 1, "the lowest score ranks first: scores are read as energies": -1},
        "first": {
            "": 1,
            "ranks count from 0": 0,
            "the answer counts as its own negative": 1.5 if ties == "mean" else 2,
        },
    }


def _sample_tied_scores(rng: np.random.Generator, shape: Shape, scale: float) -> Array:
    """Sample from a few positive and negative levels, so that ties are common."""
    return rng.integers(-3, 3, shape) * scale


def _make_rank_reference(ties: str = "mean") -> Reference:
    """Return the reference for `fn(scores, answers, known)`. `known` marks all true candidates, with the answer."""
    check_choice("ties", ties, _TIE_RULES)

    def sample_inputs(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
        row_count, candidate_count = shape = shapes["scores"]
        answers = rng.integers(0, candidate_count, row_count)
        known = (rng.random(shape) < 0.3) | (np.arange(candidate_count) == answers[:, None])
        return {"scores": _sample_tied_scores(rng, shape, scale), "answers": answers, "known": known}

    return Reference(
        f"filtered ranks, with the {ties} rank for ties",
        ("ranks",),
        lambda size, row_count: {"scores": (row_count, size), "answers": (row_count,), "known": (row_count, size)},
        sample_inputs,
        functools.partial(_compute_ranks, ties=_TIE_RULES[ties], mask=_FILTERS[""]),
        lambda: enumerate_mutants(_compute_ranks, **_get_rank_mutations(ties)),
        axes=("candidate count", "batch"),
        allows_patterns=False,
        scales=(1.0, 2.0**-30, 2.0**30),
        is_exact=True,
    )


def _compute_mrr(
    scores: Array, *splits: Array, filtered: tuple[int, ...], sides: str, mean: Formula, **rule: Any
) -> Array:
    known = np.zeros(scores.shape, bool)
    for split in filtered:
        known[tuple(splits[split].T)] = True
    h, r, t = splits[-1].T
    queries = {"t": (scores[h, r], t, known[h, r]), "h": (scores[:, r, t].T, h, known[:, r, t].T)}
    return mean(np.concatenate([_compute_ranks(*queries[side], **rule) for side in sides]))


def _make_mrr_reference(ties: str = "mean") -> Reference:
    """Return the reference for `fn(scores, train, valid, test)`, with `scores[h, r, t]` and (n, 3) ids."""
    check_choice("ties", ties, _TIE_RULES)

    def get_shapes(entity_count: int) -> dict[str, Shape]:
        return {"scores": (entity_count, 2, entity_count), **dict.fromkeys(SPLITS, (entity_count, 3))}

    def sample_inputs(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
        shape = shapes["scores"]
        triple_count = shapes["test"][0]
        triples = np.stack(np.unravel_index(rng.choice(np.prod(shape), 3 * triple_count, replace=False), shape), axis=1)
        splits = dict(zip(SPLITS, np.split(triples, 3), strict=True))
        return {"scores": _sample_tied_scores(rng, shape, scale), **splits}

    choices: dict[str, Mapping[str, Any]] = {
        **_get_rank_mutations(ties),
        "filtered": {
            "": (0, 1, 2),
            "only train is filtered": (0,),
            "valid is not filtered": (0, 2),
            "other test triples are not filtered": (0, 1),
            "only test is filtered": (2,),
        },
        "sides": {"": "th", "only tails are ranked": "t", "only heads are ranked": "h"},
        "mean": {"": lambda x: np.mean(1 / x), "it is 1 over the mean rank": lambda x: 1 / np.mean(x)},
    }
    return Reference(
        f"the filtered MRR of both sides, with the {ties} rank for ties",
        ("mrr",),
        get_shapes,
        sample_inputs,
        functools.partial(_compute_mrr, **{name: options[""] for name, options in choices.items()}),
        lambda: (mutant for mutant in enumerate_mutants(_compute_mrr, **choices) if len(mutant[0]) <= 3),
        shared=frozenset([*get_shapes(2), "mrr"]),
        axes=("entity count",),
        allows_patterns=False,
        scales=(1.0, 2.0**-30, 2.0**30),
        is_exact=True,
    )


def _list_ranked_indices(inputs: NamedArrays) -> list[tuple[str, tuple[int, ...]]]:
    """Return the indices in `scores` of the first query's answer, and of its first and last negative."""
    if "test" in inputs:
        *query, answer = inputs["test"][0]
        facts = np.concatenate([inputs[split] for split in SPLITS])
        known = facts[(facts[:, :2] == query).all(axis=1), 2]
    else:
        query = [0]
        answer = inputs["answers"][0]
        known = np.flatnonzero(inputs["known"][0])
    negatives = np.setdiff1d(np.arange(inputs["scores"].shape[-1]), known)
    return [
        ("the answer", (*query, answer)),
        *(("a negative", (*query, negative)) for negative in (*negatives[:1], *negatives[-1:])),
    ]


def check_nan_handling(function: FunctionUnderTest, results: list[CaseResult]) -> Finding:
    """Verify that an evaluator raises or returns NaN when a ranked score is NaN."""
    for result in (result for result in results if result.is_finite):
        for role, index in _list_ranked_indices(result.inputs):
            inputs = result.inputs | {"scores": result.inputs["scores"].copy()}
            inputs["scores"][index] = np.nan
            actual = run_case(function, result.reference, result.dtype, inputs, result.expected).actual
            if any(not np.isnan(x).any() for x in actual.values()):
                cause = "NaN is not refused, so a model that diverged still gets a rank"
                summary = f"it should raise or return NaN when the score of {role} is NaN"
                inputs, actual = (result.reference.select_rows(arrays, slice(1)) for arrays in (inputs, actual))
                return Finding("NaN", False, summary, result.dtype, causes=(cause,), inputs=inputs, got=actual)
    return Finding("NaN", True, "refused", results[0].dtype, worst=0.0)


EVALUATORS: dict[str, Callable[..., Reference]] = {"ranks": _make_rank_reference, "mrr": _make_mrr_reference}
