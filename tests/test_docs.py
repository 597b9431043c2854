"""The README and the manual: every example runs, and every link resolves.

A page's examples run in page order, in one empty directory. Its `python` blocks share a namespace. In its `console`
blocks, the commands `$ npembed`, `$ printf` and `$ cat` run, and must succeed unless the page shows an error
("npembed: ...") under them or they end with a comment such as `# exits 1`. Other blocks do not run.
"""

import functools
import gzip
import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from npembed.cli import main
from npembed.graph.reasoning import fitting
from npembed.models import MODELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "notes").rglob("*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())

# A command continues over a backslash or a here-document. What follows it, up to the next prompt, is its output.
COMMAND = re.compile(
    r"""^\$\ (?P<command> [^\n]*<<\ *['"]?(?P<end>\w+).*?^(?P=end)$ | (?:[^\n]*\\\n)*[^\n]* )\n
        (?P<shown>.*?)(?=^\$\ |\Z)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


def parse_markdown(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def get_code_blocks(page, *languages):
    return [token for token in parse_markdown(page) if token.type == "fence" and token.info.strip() in languages]


def run_command(command):
    """Run `command` and return its status. It runs in this process, which is faster, unless it needs a shell."""
    if command.startswith("npembed") and not re.search(r"[|<>&;$*`]", command):
        try:
            return main(shlex.split(command.replace("\\\n", " "), comments=True)[1:])
        except SystemExit as system_exit:  # --help and --version
            return system_exit.code
    function = f'npembed() {{ {shlex.quote(sys.executable)} -m npembed "$@"; }}'
    environment = os.environ | {"XDG_CACHE_HOME": str(Path(".cache").resolve())}
    return subprocess.run(["bash", "-o", "pipefail", "-c", f"{function}\n{command}"], env=environment).returncode


def run_console(text):
    for command, _, shown_output in COMMAND.findall(text):
        if command.split()[0] in ("npembed", "printf", "cat"):
            status_comment = re.search(r"# exits (\d+)", command)
            expected = int(status_comment[1]) if status_comment else 2 * shown_output.startswith("npembed: ")
            assert run_command(command) == expected, command


def run_page(page):
    module = types.ModuleType("page")
    # A page may register a custom model, which must not leak into other tests.
    with mock.patch.dict(MODELS), mock.patch.object(sys, "path", [os.getcwd(), *sys.path]):
        sys.modules["page"] = module  # dataclasses and pickle look for it
        try:
            for block in get_code_blocks(page, "python", "console"):
                if block.info.strip() == "console":
                    run_console(block.content)
                else:  # the blank lines make a traceback show the page's own line
                    exec(compile("\n" * (block.map[0] + 1) + block.content, str(page), "exec"), vars(module))
        finally:
            del sys.modules["page"]


@functools.cache
def get_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    page_tokens = parse_markdown(page)
    headings = [page_tokens[i + 1].content for i, token in enumerate(page_tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    inline = (child for token in parse_markdown(page) for child in token.children or ())
    links = [unquote(link) for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]

    def is_resolvable(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or target.suffix != ".md" or anchor in get_anchors(target))

    return [link for link in links if not re.match(r"[a-z]+:", link) and not is_resolvable(link)]


@parametrize_pages
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(fitting.TRAINING_BUDGETS, "default", fitting.TrainingBudget(500, 100, 1, 4))
    monkeypatch.setattr(fitting, "_MAX_NETWORK_COUNT", 1)
    if page.name == "drug-candidates.md":
        write_small_hetionet(re.search(r"explain \S+ (\S+)", page.read_text(encoding="utf-8"))[1])
    run_page(page)


def write_small_hetionet(compound):
    """Write synthetic files in Hetionet's format, since training on the real ones takes minutes."""
    nodes = [(f"Compound::{n}", f"compound {n}" if n else compound, "Compound") for n in range(20)]
    nodes += [(f"Disease::{n}", f"disease {n}" if n else "hypertension", "Disease") for n in range(8)]
    edges = [(f"Compound::{c}", "CtD", f"Disease::{d}") for c in range(20) for d in range(8) if (c + d) % 2]
    files = {
        "nodes.tsv.gz": [("id", "name", "kind"), *nodes],
        "edges.sif.gz": [("source", "metaedge", "target"), *edges],
    }
    for name, rows in files.items():
        Path(name).write_bytes(gzip.compress("".join("\t".join(row) + "\n" for row in rows).encode()))


@parametrize_pages
def test_page_links_resolve(page):
    assert find_broken_links(page) == []


def test_readme_shows_functional_api_in_under_20_lines():
    program = get_code_blocks(ROOT / "README.md", "python")[0].content
    assert "functional" in program
    assert len(program.splitlines()) < 20


@pytest.mark.parametrize(
    ("example", "should_pass"),
    [
        ("```python\nx = 1\n```\n```python\nassert x == 1\n```", True),
        ("```python\nassert 1 == 2\n```", False),
        ("```text\nassert 1 == 2\n```", True),
        (
            "```console\n$ cat > a <<'END'\n$ b\nEND\n```\n```python\nimport os\nassert os.stat('a').st_size == 4\n```",
            True,
        ),
        ("```console\n$ npembed \\\n    --version\n$ npembed nonsense\nnpembed: Unknown command\n```", True),
        ("```console\n$ npembed --version\n0.1\n$ npembed nonsense\n```", False),
        ("```console\n$ cat missing | cat\n```", False),
        ("```console\n$ cat missing  # exits 1\n```", True),
    ],
)
def test_run_page_fails_only_for_incorrect_example(example, should_pass, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (page := tmp_path / "page.md").write_text(example)
    if should_pass:
        run_page(page)
    else:
        with pytest.raises(AssertionError):
            run_page(page)


def test_find_broken_links_reports_missing_anchor_and_file(tmp_path):
    (page := tmp_path / "a.md").write_text("# The `top`, here\n[a](a.md#the-top-here) [b](#gone) ![c](c.png) `[d](d)`")
    assert find_broken_links(page) == ["#gone", "c.png"]
