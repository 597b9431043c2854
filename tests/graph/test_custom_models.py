"""A custom model, loss and penalty: trained by autodiff, checked when written by hand, and used like any other."""

import subprocess
import sys
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest

import npembed
from npembed import InputError
from npembed.cli import main
from npembed.core import losses
from npembed.core.arrays import namespace, sum_like
from npembed.core.autodiff import autodiff_vjp
from npembed.graph.ranking.reference_counter import count_by_definition
from npembed.graph.ranking.requests import RankingRequest
from npembed.models import MODELS, Comparator, Distance, DistMult, Model, TransE, Weight, register
from npembed.oracle import check_model
from tests.models.samples import assert_close, parametrize_models

# Everything that a recipe chooses by the model's name.
SHARED_OPTIONS = {
    "dim": 6,
    "epochs": 2,
    "learning_rate": 0.1,
    "init_scale": 0.3,
    "penalty": "f2",
    "penalty_weight": 0.01,
}
SHARED_OPTIONS |= {"dtype": "float64", "validate_every": 0}


@pytest.fixture(autouse=True)
def isolated_registry():
    with mock.patch.dict(MODELS):
        yield


class ByScore(Model):
    def score(self, h, r, t):
        return (h * r * t).sum(-1)


class ByQuery(Model):
    def query(self, h, r):
        return h * r


class Network(Model):
    """It has shared weights, uses jax.numpy, and divides by a length."""

    def weights(self, dim):
        return {"gate": Weight((dim,)), "hidden": Weight((dim, 3), shared=True, scale=1.0)}

    def score(self, h, r, t):
        unit = h / jnp.linalg.norm(h, axis=-1, keepdims=True)
        return jnp.tanh((unit * r["gate"] - t) @ r["hidden"]).sum(-1)


class WrongSign(Model):
    def tail_query(self, h, r):
        return (h * r,), lambda g: (sum_like(g[0] * r, h), -sum_like(g[0] * h, r))


@pytest.mark.parametrize(
    ("model", "options"), [(ByQuery(), {}), (ByScore(), {"reciprocal": False, "group_size": 2})], ids=str
)
def test_custom_model_with_autodiff_equals_builtin_model(toy, model, options, tmp_path):
    custom = npembed.train(toy, model, **SHARED_OPTIONS, **options)
    builtin = npembed.train(toy, "distmult", backend="numpy", **SHARED_OPTIONS, **options)
    assert_close(dict(custom.params), dict(builtin.params), 1e-8)
    custom.save(tmp_path / "own.npembed")
    with pytest.raises(InputError, match="not built in"):
        npembed.load(tmp_path / "own.npembed")
    register(type(model))
    loaded = npembed.load(tmp_path / "own.npembed")
    assert npembed.evaluate(loaded, toy).mrr == npembed.evaluate(builtin, toy).mrr
    queries = toy.train[:3, :2]
    assert_close(loaded.scores(queries, "head"), builtin.scores(queries, "head"), 1e-8)


def test_custom_model_with_shared_weights_is_independent_of_chunk_size(toy):
    options = SHARED_OPTIONS | {"batch_size": 50, "epochs": 1}
    whole, chunked = (npembed.train(toy, Network(), memory_budget=mb, **options) for mb in (256, 0.03))
    assert_close(dict(chunked.params), dict(whole.params), 1e-8)
    p = whole.params
    h = p["entity"][1] / np.linalg.norm(p["entity"][1])
    expected = np.tanh((h * p["gate"][2] - p["entity"]) @ p["hidden"]).sum(-1)
    assert_close(whole.scores(np.array([[1, 2]]), "tail")[0], expected, 1e-13)


def test_overridden_score_is_used_in_training_and_ranking(toy):
    class Doubled(TransE):
        def score(self, h, r, t):
            return 2 * super().score(h, r, t)

    custom = npembed.train(toy, Doubled(), **SHARED_OPTIONS)
    assert not np.allclose(custom.params["entity"], npembed.train(toy, TransE(), **SHARED_OPTIONS).params["entity"])
    entity = custom.params["entity"]
    expected = 2 * TransE().score(entity[1], custom.params["relation"][2], entity)
    assert_close(custom.scores(np.array([[1, 2]]), "tail")[0], expected)
    assert custom.model.name == "Doubled"  # or its file would open as TransE


def test_comparator_without_rounding_bound_ranks_in_float64(toy):
    class Cancelling(Comparator):
        def vjp(self, query, candidates):
            return autodiff_vjp(lambda q, t: (q[0] @ t.mT + 1e6) - 1e6, query, candidates)

    class Lossy(ByQuery):
        comparator = Cancelling()

    params = npembed.train(toy, "distmult", dim=6, epochs=0, init_scale=0.3).params
    lossy = npembed.Embedding(Lossy(), params, toy.entities, toy.relations)
    request = RankingRequest(toy.train, "tail", None)
    expected = count_by_definition(lossy.scores, len(toy.entities), request, 10)
    assert np.array_equal(next(iter(lossy._count_ranks([request], 10, "numpy"))), expected)
    best = [ids[0] for ids, _ in lossy._find_top_answers(request.queries[:20], "tail", 1, lambda _: [])]
    assert best == lossy.scores(request.queries[:20], "tail").argmax(1).tolist()


def make_custom_model(**members):
    return type("Mine", (Model,), members)()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (WrongSign(), {}, "the pullback of tail_query is wrong at r"),
        (make_custom_model(tail_query=lambda _, h, r: ((h + r,), lambda g: (g[0], g[0]))), {}, "sum_like"),
        (make_custom_model(), {}, r"score\(h, r, t\)"),
        (make_custom_model(score=lambda _, h, r, t: (h * r * t).sum()), {}, "axis=-1"),
        (make_custom_model(query=lambda _, h, r: np.tanh(h * r)), {}, "not from NumPy"),
        (make_custom_model(query=ByQuery.query, score=lambda _, h, r, t: (h * t).sum(-1)), {}, "scores"),
        (make_custom_model(query=ByQuery.query, mirror=lambda _, r: -r), {"reciprocal": False}, "`mirror` gives other"),
        (make_custom_model(score=ByScore.score), {"dim": 70_000}, r"write it as query\(h, r\)"),
        (ByQuery(), {"backend": "numpy"}, "no pullback requires the JAX backend"),
        (ByQuery, {}, r"such as ByQuery\(\)"),
        ("distmult", {"loss": lambda true, false: true.mean()}, "one value for each triple"),
        ("distmult", {"loss": lambda true, false: (false**2).mean(-1) - true}, "must add nothing"),
        ("distmult", {"loss": lambda true, false: (-true, lambda g: (g, 0 * false))}, "the loss is wrong at true"),
        ("distmult", {"penalty": lambda h, r, t: h * h}, "one value for each triple"),
    ],
)
def test_train_wrong_custom_code_raises_input_error(toy, model, options, message):
    with pytest.raises(InputError, match=message):
        npembed.train(toy, model, **{"dim": 6} | options)


def test_exact_pullback_false_skips_gradient_check(toy):
    model = make_custom_model(tail_query=WrongSign.tail_query, exact_pullback=False)
    assert len(npembed.train(toy, model, **SHARED_OPTIONS).history) == 2


def test_custom_loss_and_penalty_equal_builtin_ones(toy, tmp_path):
    def hinge(true, false):
        return namespace(true).maximum(1 - true[..., None] + false, 0).mean(-1)

    def squares(h, r, t):
        return sum((x * x).sum(-1) for x in (h, r, t))

    named = npembed.train(toy, "distmult", loss="margin", **SHARED_OPTIONS)
    by_autodiff = npembed.train(toy, "distmult", loss=hinge, **SHARED_OPTIONS | {"penalty": squares})
    by_pullback = npembed.train(toy, "distmult", loss=losses.margin_vjp, backend="numpy", **SHARED_OPTIONS)
    assert_close(dict(by_autodiff.params), dict(named.params), 1e-8)
    assert_close(dict(by_pullback.params), dict(named.params), 1e-8)

    by_pullback.save(tmp_path / "own.npembed")
    loaded = npembed.load(tmp_path / "own.npembed")
    new = [("new", toy.relations[0], toy.entities[0])]
    with pytest.raises(InputError, match="Give loss again"):
        npembed.grow(loaded, new)
    assert npembed.grow(loaded, new, loss=losses.margin_vjp, epochs=1).settings["penalty_weight"] == 0.01


def test_dropout_changes_params_equally_on_both_backends(toy):
    numpy, jax = (
        npembed.train(toy, "tucker", dropout=0.3, backend=name, **SHARED_OPTIONS) for name in ("numpy", "jax")
    )
    assert_close(dict(jax.params), dict(numpy.params), 1e-8)
    assert not np.allclose(numpy.params["core"], npembed.train(toy, "tucker", **SHARED_OPTIONS).params["core"])


def test_command_imports_custom_model_only_with_model_flag(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "scaled_model.py").write_text(
        "from dataclasses import dataclass\nfrom npembed.models import DistMult\nprint('imported')\n"
        "@dataclass(frozen=True)\nclass Scaled(DistMult):\n    gain: float = 1.0\n"
    )
    flag = ["--model", "scaled_model:Scaled"]
    assert main(["train", "family", *flag, "--gain", "2", "--dim", "4", "--epochs", "1", "-o", "own.npembed"]) == 0
    assert "imported" not in capsys.readouterr().out
    assert npembed.load("own.npembed").model.gain == 2
    assert main(["check", "--laws", *flag]) == 0

    evaluate = [sys.executable, "-m", "npembed", "evaluate", "own.npembed", "family"]
    process = subprocess.run(evaluate, capture_output=True, text=True)
    assert process.returncode == 2
    assert "--model MODULE:CLASS" in process.stderr and "imported" not in process.stderr
    del MODELS["Scaled"]
    assert main(["evaluate", "own.npembed", "family", "=".join(flag)]) == 0
    del MODELS["Scaled"]
    assert main(["plot", "curves", "own.npembed", *flag, "-o", "curves.svg"]) == 0


@parametrize_models()
def test_check_model_passes_builtin_models(model):
    report = check_model(model)
    assert report, report


def test_check_model_names_each_violated_invariant():
    def list_violations(model):
        return [finding.part for finding in check_model(model).findings if not finding.ok]

    class Inconsistent(DistMult):
        def compose(self, first, second):
            return first + second

        def project(self, name, rows):
            return rows / 2

    class ByDistance(DistMult):
        comparator = Distance()
        penalties = ()
        head_query = Model.head_query
        mirror = Model.mirror

    assert list_violations(ByScore) == list_violations(ByDistance) == []
    assert list_violations(WrongSign()) == ["pullbacks", "relations"]
    assert list_violations(Inconsistent()) == ["composing", "normal forms"]
