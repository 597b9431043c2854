"""Every public name is documented, with an example that runs, and the reference page lists it."""

import doctest
import inspect
import re
from pathlib import Path
from unittest import mock

import pytest

from notes import make_reference
from npembed.graph.reasoning import fitting
from npembed.models import MODELS

ROOT = Path(__file__).parents[1]
PUBLIC = {}
for module_name in make_reference.MODULES:
    PUBLIC |= make_reference.get_public_members(module_name)
for class_name in make_reference.CLASSES_WITH_METHODS:
    methods = make_reference.get_public_methods(PUBLIC[class_name]).values()
    PUBLIC |= {method.__qualname__: method for method in methods if make_reference.has_example(method)}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_docstring_names_arguments_and_has_passing_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(fitting.TRAINING_BUDGETS, "default", fitting.TrainingBudget(500, 100, 1, 2))
    monkeypatch.setattr(fitting, "_MAX_NETWORK_COUNT", 1)
    text = PUBLIC[name].__doc__
    if inspect.isfunction(PUBLIC[name]):
        parameters = [parameter for parameter in inspect.signature(PUBLIC[name]).parameters if parameter != "self"]
        assert [parameter for parameter in parameters if not re.search(rf"\b{parameter}\b", text)] == []
    example = doctest.DocTestParser().get_doctest(text, {"__name__": __name__}, name, None, 0)
    with mock.patch.dict(MODELS):
        failure_count, attempt_count = doctest.DocTestRunner(
            optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        ).run(example)
    assert attempt_count and not failure_count


def test_reference_page_matches_code():
    assert make_reference.PAGE.read_text(encoding="utf-8") == make_reference.render_page(), (
        "run python -m notes.make_reference"
    )


def test_headline_results_appear_in_linked_sections():
    """Each linked value must occur in the section that it links to."""
    results = (ROOT / "notes" / "results.md").read_text(encoding="utf-8")
    sections = {
        re.sub(r"[^\w\- ]", "", text.partition("\n")[0].lower()).replace(" ", "-"): text
        for text in results.split("\n## ")
    }
    text = (ROOT / "README.md").read_text(encoding="utf-8").split("\n## Results\n")[1].split("\n## ")[0]
    claims = re.findall(r"\[([\d.,]+[×M]?)\]\([\w/.]*#([\w-]+)\)", text)
    assert len(claims) >= 10
    for value, anchor in claims:
        assert re.search(rf"(?<![\d.])0?{re.escape(value)}(?!\d)", sections[anchor]), (value, anchor)
    assert not re.findall(r"(?<![\[\d])\.\d{3}\b", text), "link each value to its section"
