import json

import pytest

import npembed
from npembed.cli import main
from npembed.graph.family import RULES


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("rules")
    embedding = npembed.train("family", "rescal-als", dim=30, epochs=3)
    embedding.save(model_directory / "model", quiet=True)
    embedding.save(model_directory / "bare", include_facts=False)
    npembed.train("family", "transh", dim=4, epochs=1, backend="numpy").save(model_directory / "transh", quiet=True)
    return model_directory


def test_rules_json_sorts_by_descending_confidence(model_directory, capsys):
    assert main(["rules", str(model_directory / "model"), "--json"]) == 0
    output = json.loads(capsys.readouterr().out)
    assert set(RULES) <= {(rule["head"], tuple(rule["body"])) for rule in output["rules"][:20]}
    confidences = [rule["confidence"] for rule in output["rules"]]
    assert confidences == sorted(confidences, reverse=True)
    assert main(["rules", str(model_directory / "bare"), "family", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == output


def test_rules_implied_facts_include_paths(model_directory, capsys):
    arguments = [
        "rules",
        str(model_directory / "model"),
        "--relation",
        "mother",
        "--length",
        "2",
        "--top",
        "1",
        "--facts",
        "3",
    ]
    assert main([*arguments, "--json"]) == 0
    output = json.loads(capsys.readouterr().out)
    assert [rule["body"] for rule in output["rules"]] == [["sibling", "mother"]]
    assert len(output["facts"]) == 3
    assert main(arguments) == 0
    text = capsys.readouterr().out
    assert all(", ".join(fact["path"]) in text for fact in output["facts"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["transh"], "do not compose"),
        (["bare"], "saved without its facts"),
        (["model", "--relation", "mothr"], "Did you mean 'mother'"),
        (["model", "--top", "0"], "--top must be"),
        (["model", "--min-confidence", "nan"], "from 0 to 1"),
    ],
)
def test_rules_invalid_input_prints_error(model_directory, capsys, arguments, message):
    assert main(["rules", str(model_directory / arguments[0]), *arguments[1:]]) == 2
    assert message in capsys.readouterr().err
