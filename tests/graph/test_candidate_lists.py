import pytest

from npembed import InputError
from npembed.graph.labels import LabeledModel
from npembed.graph.reading.candidate_lists import read_candidates

MODEL = LabeledModel(["Ada", "Bob", "Eve"], ["mother", "father"])
BY_RELATION = {"mother": ["Ada", "Eve"], "father": ["Bob"]}


def read_text(tmp_path, text):
    (tmp_path / "candidates.csv").write_text(text)
    return read_candidates(tmp_path / "candidates.csv", MODEL, None, report=print)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Shortlist\n\nentity\nAda\nBob\n", ["Ada", "Bob"]),
        ("entity,note\nAda,first\nBob,second\n", ["Ada", "Bob"]),
        ("Shortlist,\nrelation,entity\nmother,Ada\nmother,Eve\nfather,Bob\n", BY_RELATION),
        ("Ada,mother\nEve,mother\nBob,father\n", BY_RELATION),
        ("mother Ada Eve\nfather Bob\n", BY_RELATION),
        ("Ada,Bob\nEve,Ada,Bob\n", [["Ada", "Bob"], ["Eve", "Ada", "Bob"]]),
    ],
)
def test_read_candidates_layout_gives_expected_lists(tmp_path, text, expected):
    assert read_text(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mother,Ada\nfathr,Bob\n", "line 2: Unknown relation 'fathr'. Did you mean 'father'"),
        ("mothr,Ada\nmothr,Eve\n", "line 1: Unknown relation 'mothr'"),
        ("Ada,mothr\nEve,mothr\n", "line 1: Unknown relation 'mothr'"),
        ("mothr,Ada\nfathr,Eve\n", "line 1: Unknown relation 'mothr'"),
        ("Ada\nBobb\n", "line 2: Unknown entity 'Bobb'"),
        ("x\ny\n", "none of the model's labels"),
    ],
)
def test_read_candidates_unknown_label_raises_with_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)
