"""How the function under test is called, and what a report contains."""

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest

from npembed import InputError, tabular
from npembed.core.arrays import tree_map
from npembed.models import LFM, RESCAL, SEEK, DistMult, Model, TransH
from npembed.oracle import check
from tests.oracle import kernels
from tests.oracle.kernels import distmult


def get_library_and_dtype(report):
    assert report, report
    return report.findings[0].library, report.findings[0].dtype


def test_check_detects_library_and_dtype():
    assert get_library_and_dtype(check(distmult, DistMult())) == ("numpy", "float64")
    assert get_library_and_dtype(check(lambda *x: distmult(*(a.astype("float32") for a in x)), DistMult)) == (
        "numpy",
        "float32",
    )
    assert get_library_and_dtype(check(lambda *x: distmult(*x).tolist(), "distmult")) == ("numpy", "float64")
    assert get_library_and_dtype(check(lambda h, r, t: jnp.sum(h * r * t, -1), DistMult(), dims=[3])) == (
        "jax",
        "float32",
    )
    only_jax = lambda h, r, t: distmult(h.at[0].add(0), r, t).astype(jnp.bfloat16)  # noqa: E731
    assert get_library_and_dtype(check(only_jax, DistMult(), dims=[3])) == ("jax", "bfloat16")


def test_check_detects_torch_and_its_dtype():
    torch = pytest.importorskip("torch")
    assert get_library_and_dtype(check(lambda h, r, t: torch.sum(h * r * t, dim=1, keepdim=True), DistMult())) == (
        "torch",
        "float64",
    )
    assert get_library_and_dtype(check(lambda *x: distmult(*(a.bfloat16() for a in x)), DistMult())) == (
        "torch",
        "bfloat16",
    )
    assert get_library_and_dtype(check(lambda *x: distmult(*map(torch.from_numpy, x)), DistMult())) == (
        "numpy",
        "float64",
    )
    with_weights = lambda h, r, t: (h * r * t) @ torch.ones(h.shape[1], requires_grad=True)  # noqa: E731
    assert get_library_and_dtype(check(with_weights, DistMult())) == ("torch", "float32")


@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"])
def test_check_overwritten_input_fails(dtype):
    def overwrite_head(h, r, t):
        h *= r
        return (h * t).sum(-1)

    def overwrite_normal(h, r, t):
        r["normal"] = kernels.normalize_rows(r["normal"])
        return TransH().score(h, r, t)

    def overwrite_tail(h, r, t, g):
        t *= g[:, None]
        return r * t, h * t, h * r * g[:, None]

    assert "it overwrites its input h" in str(check(overwrite_head, DistMult(), dtype=dtype))
    assert "it overwrites its input r.normal" in str(check(overwrite_normal, TransH(), dtype=dtype))
    assert "it overwrites its input t" in str(check(distmult, DistMult(), gradient=overwrite_tail, dtype=dtype))


def test_check_in_place_operator_on_jax_array_passes():
    def rebind_head(h, r, t):
        h *= r
        return jnp.sum(h * t, -1)

    assert get_library_and_dtype(check(rebind_head, DistMult(), dims=[3])) == ("jax", "float32")


@pytest.mark.parametrize(
    ("model", "dtype", "width"),
    [(TransH(), "float64", 128), (DistMult(), "bfloat16", 128)],
)
def test_check_coordinates_dropped_after_block_fail(model, dtype, width):
    def score_first_block(*triple):
        return kernels.upcast_inputs(model.score)(*tree_map(lambda x: x[:, :width], triple))

    finding = check(score_first_block, model, dtype=dtype).findings[0]
    assert not finding.ok
    assert finding.inputs["h"].shape[1] > width


def test_check_failing_input_is_minimal_and_reproducible():
    transposed_kernel = lambda h, r, t: kernels.bilinear(t, r, h)  # noqa: E731
    finding = check(transposed_kernel, RESCAL()).findings[0]
    h, r, t = finding.inputs.values()
    assert (h.shape, r.shape) == ((1, 2), (1, 2, 2))
    assert all(set(x.ravel()) <= {-1, 0, 1} for x in (h, r, t))
    assert finding.got["score"] == transposed_kernel(h, r, t) != RESCAL().score(h, r, t) == finding.expected["score"]


def test_check_size_dependent_error_reports_smallest_size():
    report = check(lambda h, r, t: (h * r * t)[:, :32].sum(-1), DistMult())
    assert report.findings[0].inputs["h"].shape == (1, 33)
    report = check(lambda h, r, t: distmult(h, r, t) * (np.arange(len(h)) < 128), DistMult())
    assert len(report.findings[0].inputs["h"]) == 129


def test_check_single_triple_function_requires_batched_false():
    def score_one_triple(h, r, t):
        w = r["normal"] / np.linalg.norm(r["normal"])
        return -np.sum((h - w @ h * w + r["translation"] - t + w @ t * w) ** 2)

    assert "batched=False" in check(score_one_triple, TransH()).causes[0]
    assert check(score_one_triple, TransH(), batched=False)
    assert check(LFM(3).vjp, LFM(3), batched=False, dims=[2])


@pytest.mark.parametrize("model", [TransH(), RESCAL()], ids=str)
def test_check_swapped_arguments_are_diagnosed(model):
    assert check(lambda h, t, r: model.score(h, r, t), model).causes == [
        "it takes its arguments in the order (h, t, r)"
    ]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda h, r, t: 1 / 0, "raises ZeroDivisionError"),
        (lambda h, r: 0, "called with (h, r, t)"),
        (lambda h, r, t: None, "returns nothing"),
        (lambda h, r, t: h * r * t, "of shape (13, 2), not (13,)"),
        (lambda h, r, t: distmult(h, r, t) + 0j, "complex"),
        (lambda h, r, t: "\x1b[2J", "\\x1b"),
        (lambda h, r, t: distmult(h, r, t) * np.nan, "NaN"),
        (lambda h, r, t: distmult(h, r, t) + np.zeros(13), "could not be broadcast"),
    ],
)
def test_check_invalid_result_fails_with_reason(kernel, message):
    report = check(kernel, DistMult(), library="numpy")
    assert not report
    assert message in str(report)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["ok"] is False


def test_check_omitted_gradient_is_reported_and_malformed_gradient_fails():
    report = check(distmult, DistMult(), gradient=lambda h, r, t: (r * t, None, None))
    assert report.ok
    assert "not given: dr, dt" in str(report)
    assert "tuple (dh, dr, dt)" in str(check(distmult, DistMult(), gradient=lambda h, r, t: r * t, library="numpy"))
    assert not check(distmult, DistMult(), gradient=lambda h, r, t: (None, None, None))
    assert "no autodiff" in str(check(distmult, DistMult(), gradient="autodiff", library="numpy"))


def test_check_builtin_function_selects_its_reference():
    assert check(kernels.soft_bin, tabular.soft_bin)
    assert len(check(tabular.periodic_vjp, tabular.periodic).findings) == 2


def test_check_accepts_custom_model_as_reference():
    @dataclass(frozen=True)
    class Reversed(Model):
        name: ClassVar[str] = "reversed"

        def query(self, h, r):
            return (h * r)[..., ::-1]

    assert check(lambda h, r, t: distmult(h, r, t[:, ::-1]), Reversed(), dtype="float32")
    assert check(lambda h, r, t: distmult(t, r, h[:, ::-1]), Reversed()).causes == ["head and tail are swapped"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("distmlt", {}, "Did you mean 'distmult'"),
        (None, {}, "Unknown model"),
        (TransH(), {"nrom": "l1"}, "Did you mean 'norm'"),
        (TransH(), {"penalty": "dura"}, "does not apply"),
        (TransH(), {"reduction": "mean"}, "belongs to losses"),
        (TransH(), {"dtype": "int8"}, "Unknown dtype"),
        (TransH(), {"library": "tensorflow"}, "Unknown library"),
        (TransH(), {"gradient": "auto"}, "autodiff"),
        (TransH(), {"tails": 3}, "must be functions"),
        (TransH(), {"seed": -1}, "seed"),
        (TransH(), {"dims": 8}, "list of sizes"),
        (TransH(), {"dims": [10**9]}, "from 2 to 4096"),
        (RESCAL(), {"dims": [4096]}, "numbers"),
        (SEEK(), {"dims": [6]}, "multiples of 4"),
        ("margin", {"margin": "wide"}, "finite number"),
        ("margin", {"tails": distmult}, "belong to a model"),
        ("lookup", {"width": 3}, "no options"),
        ("ranks", {"gradient": "autodiff"}, "no gradient"),
    ],
)
def test_check_invalid_arguments_raise_input_error(model, options, message):
    with pytest.raises(InputError, match=message):
        check(distmult, model, **options)


def test_check_runs_with_base_install():
    program = """
import sys
sys.modules.update(dict.fromkeys(["jax", "torch", "hypothesis", "sklearn", "ml_dtypes", "mpmath"]))
import npembed
assert npembed.oracle.check(lambda h, r, t: (h * r * t).sum(-1), "distmult")
assert npembed.oracle.check(lambda h, r, t: -(h * r * t).sum(-1), "distmult").causes
import npembed.oracle.strategies
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "MissingExtraError: This feature requires hypothesis" in result.stderr
