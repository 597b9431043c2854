import json

import numpy as np
import pytest

from npembed import InputError
from npembed.models import LFM, TransH
from npembed.oracle import judge, write_vectors
from npembed.oracle.references import REFERENCE_FACTORIES


@pytest.fixture
def vectors_path(tmp_path):
    write_vectors(tmp_path / "vectors.json", "distmult", dims=[2, 5])
    return tmp_path / "vectors.json"


def read_cases(vectors_path):
    return json.loads(vectors_path.read_text())["cases"]


def compute_answers(vectors_path, sign=1):
    """Return DistMult's outputs, using only the file format."""
    answers = []
    for case in read_cases(vectors_path):
        h, r, t, g = (np.array(x["values"], "float32").reshape(x["shape"]) for x in case["inputs"].values())
        answers.append({"score": (sign * h * r * t).sum(1).tolist(), "dh": (g[:, None] * r * t).ravel().tolist()})
    return answers


def judge_answers(vectors_path, answers, encoding="utf-8"):
    path = vectors_path.with_name("answers.json")
    path.write_text(answers if isinstance(answers, str) else json.dumps(answers), encoding=encoding)
    return judge(vectors_path, path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_judge_correct_answers_pass(vectors_path, encoding):
    report = judge_answers(vectors_path, compute_answers(vectors_path), encoding)
    assert report, report
    assert "not given: dr, dt" in str(report)


def test_judge_incorrect_answers_report_cause_and_one_example(vectors_path):
    report = judge_answers(vectors_path, compute_answers(vectors_path, -1))
    assert [finding.ok for finding in report.findings] == [False, True]
    assert "sign is flipped" in report.causes[0]
    assert report.findings[0].inputs["h"].shape == (1, 2)


@pytest.mark.parametrize("value", [None, "nan", "-inf"])
def test_judge_nonfinite_answer_fails(vectors_path, value):
    answers = compute_answers(vectors_path)
    answers[-1]["score"][-1] = value
    assert "NaN or infinity" in judge_answers(vectors_path, answers).causes[0]


def test_stored_tolerances_match_judge(vectors_path):
    for fraction, ok in ((0.99, True), (1.01, False)):
        outputs = [case["outputs"] for case in read_cases(vectors_path)]
        answers = [
            {k: (x["values"] + fraction * np.array(x["tolerances"])).tolist() for k, x in o.items()} for o in outputs
        ]
        assert [finding.ok for finding in judge_answers(vectors_path, answers).findings] == [ok, ok]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (TransH("l1"), {}),
        (LFM(3), {"penalty": "n3", "reduction": "sum"}),
        *((name, {}) for name in REFERENCE_FACTORIES),
    ],
    ids=str,
)
def test_vectors_of_every_reference_round_trip_with_sorted_keys(tmp_path, model, options):
    path = tmp_path / "vectors.json"
    assert write_vectors(path, model, dtype="bfloat16", dims=[3], **options) == len(read_cases(path))
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert judge_answers(
        path, [{name: x["values"] for name, x in case["outputs"].items()} for case in read_cases(path)]
    )


def test_write_vectors_same_seed_writes_same_file(vectors_path):
    before = vectors_path.read_bytes()
    write_vectors(vectors_path, "distmult", dims=[2, 5])
    assert vectors_path.read_bytes() == before
    write_vectors(vectors_path, "distmult", dims=[2, 5], seed=1)
    assert vectors_path.read_bytes() != before


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda answers: "[{", "is not JSON"),
        (lambda answers: {"cases": answers}, "must contain a list"),
        (lambda answers: answers[1:], "has 7 cases, but the test vectors have 8"),
        (lambda answers: [{}] * 8, "lacks score"),
        (lambda answers: [*answers[:3], {"score": answers[3]["score"]}, *answers[4:]], "Case 3 .* lacks dh"),
        (lambda answers: [{"scores": []}] * 8, "Did you mean 'score'"),
        (lambda answers: [{"score": [1]}] * 8, "must have 13 numbers"),
        (lambda answers: [{"score": ["one"]}] * 8, "list of numbers"),
    ],
)
def test_judge_malformed_answers_raise_input_error(vectors_path, mutate, message):
    with pytest.raises(InputError, match=message):
        judge_answers(vectors_path, mutate(compute_answers(vectors_path)))


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda document: [], "argument order"),
        (lambda document: document | {"npembed_vectors": 2}, "has format 2"),
        (lambda document: document | {"cases": []}, "no cases"),
        (lambda document: document | {"reference": "transh"}, "damaged"),
    ],
)
def test_judge_damaged_vectors_raise_input_error(vectors_path, mutate, message):
    answers = compute_answers(vectors_path)
    vectors_path.write_text(json.dumps(mutate(json.loads(vectors_path.read_text()))))
    with pytest.raises(InputError, match=message):
        judge_answers(vectors_path, answers)
