import ast
import graphlib
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "npembed"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
SUBPACKAGES = sorted(name for name, path in MODULES.items() if path.name == "__init__.py" and name != "npembed")


def iter_imports(path):
    """Yield every module that the file at `path` imports, including inside functions."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


@pytest.mark.parametrize("package", SUBPACKAGES)
def test_package_imports_only_what_its_init_allows(package):
    declared_imports = ast.get_docstring(ast.parse(MODULES[package].read_text(encoding="utf-8"))).partition(
        "May import:"
    )[2]
    assert declared_imports
    allowed = (f"{package}.", *(f"npembed.{name.strip()}." for name in declared_imports.strip(" .\n").split(",")))
    for path in MODULES[package].parent.glob("*.py"):
        for name in iter_imports(path):
            assert not name.startswith("npembed.") or f"{name}.".startswith(allowed), f"{path} imports {name}"
            assert name.split(".")[0] not in ("jax", "optax") or path.name in ("jax_backend.py", "autodiff.py"), path


def test_modules_have_no_import_cycle():
    # The top `__init__` names its modules only for type checkers.
    graphlib.TopologicalSorter(
        {name: set(iter_imports(path)) for name, path in MODULES.items() if name != "npembed"}
    ).prepare()


def test_function_docstrings_start_with_verb():
    violations = []
    for path in MODULES.values():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if not isinstance(node, ast.FunctionDef) or not (docstring := ast.get_docstring(node)):
                continue
            is_property = any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list)
            if not is_property and not re.match(r"(?!(?:A|An|The|Whether)\b)[A-Z][a-z]", docstring):
                violations.append(f"{path.relative_to(ROOT)}:{node.lineno} {node.name}")
    assert not violations, "\n".join(violations)


def test_wheel_trains_and_evaluates_outside_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "npembed/py.typed" in wheel.namelist()
        wheel.extractall(tmp_path / "site")
    program = "import npembed as n; print(n.__file__, n.evaluate(n.train('family', epochs=5), 'family').mrr)"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "text": True}
    file, mrr = subprocess.check_output([sys.executable, "-c", program], **options).rsplit(maxsplit=1)
    assert Path(file).is_relative_to(tmp_path) and float(mrr) > 0.3
