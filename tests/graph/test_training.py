from dataclasses import replace

import numpy as np
import optax
import pytest

import npembed
from npembed import InputError, evaluate, train
from npembed.core.errors import DivergenceError
from npembed.graph.recipes.resolve import resolve_recipe
from npembed.graph.recipes.size import GraphSize
from npembed.models import MODELS, TransH

OPTION_SETS = [
    {"relation_prediction": 0.5, "averaging": True, "memory_budget": 0.02},
    {
        "loss": "margin",
        "shared_negatives": False,
        "negatives": 2,
        "reciprocal": False,
        "sampling": "bern",
        "batch_size": 3,
    },
    {"loss": "self-adversarial", "negatives": 6, "optimizer": "adam", "group_size": 4, "unit_entities": True},
    {"loss": "logistic", "negatives": 3, "optimizer": "lazy-adam", "tanh_entities": True, "frequency_weighting": True},
]


@pytest.mark.parametrize(("index", "model"), list(enumerate(MODELS)))
def test_train_backends_give_equal_params(toy, assert_same_params, index, model):
    options = {"dim": 8, "epochs": 2, "dtype": "float64", "init_scale": 0.3, "validate_every": 0} | OPTION_SETS[
        index % len(OPTION_SETS)
    ]
    assert_same_params(*(train(toy, model, backend=backend, **options) for backend in ("numpy", "jax")), 1e-8)


@pytest.mark.parametrize("model", ["transh", "distmult", "rescal"])
def test_train_on_umls_backends_give_equal_params(data_directory, assert_same_params, model):
    graph = npembed.read_graph(data_directory / "kg/umls")
    assert_same_params(*(train(graph, model, epochs=3, dtype="float64", backend=b) for b in ("numpy", "jax")), 1e-8)


@pytest.mark.parametrize("model", MODELS)
def test_default_recipe_reaches_min_mrr_on_umls_and_kinships(data_directory, model):
    is_asymmetric = model in ("rescal", "complex", "hole", "analogy", "seek", "lfm", "ntn", "bilinear-linear")
    umls = {"transh": 0.75, "distmult": 0.88, "rescal": 0.88}.get(model, 0.70)
    for name, min_mrr in (("umls", umls), ("kinships", 0.80 if is_asymmetric else 0.25)):
        graph = npembed.read_graph(data_directory / "kg" / name)
        assert evaluate(train(graph, model), graph).mrr >= min_mrr, name


@pytest.mark.parametrize("model", ["transh", "distmult", "rescal"])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"loss": "margin"},
        {"loss": "logistic"},
        {"loss": "self-adversarial"},
        {"optimizer": "sgd"},
        {"optimizer": "adam"},
        {"optimizer": "row-adagrad"},
        {"shared_negatives": False},
    ],
    ids=str,
)
def test_train_with_one_changed_option_exceeds_chance(family_graph, model, change):
    result = evaluate(train(family_graph, model, epochs=8, dim=32, backend="numpy", **change), family_graph)
    assert result.mrr > 8 * result.chance.mrr


@pytest.mark.parametrize("recipe", ["paper", "best"])
@pytest.mark.parametrize("model", MODELS)
def test_recipe_decreases_loss(toy, model, recipe):
    if recipe == "paper" and model in ("rotate", "tucker"):
        with pytest.raises(InputError, match="no paper recipe"):
            train(toy, model, recipe)
        return
    history = train(toy, model, recipe, dim=8, epochs=6, batch_size=100, backend="numpy", validate_every=0).history
    assert history[-1].loss < history[0].loss


@pytest.mark.parametrize(("rows", "batch_size"), [(3, 1024), (101, 4), (40, 1024)])
def test_train_with_uneven_batches_fits_every_row(rows, batch_size):
    facts = [(f"a{i}", "r", f"b{i}") for i in range(rows)]
    embedding = train(facts, "distmult", batch_size=batch_size, dim=32)
    assert embedding.history[-1].loss < embedding.history[0].loss / 2
    assert evaluate(embedding, facts, split="train").mrr == 1


def test_train_ignores_test_split(toy, assert_same_params):
    splits = {"train": toy.labelled(toy.train), "valid": toy.labelled(toy.valid)}
    first = train(splits | {"test": toy.labelled(toy.test)}, "transh", epochs=6)
    second = train(splits | {"test": [("new", "newer", "e1"), ("e2", "a", "newest")]}, "transh", epochs=6)
    assert_same_params(first, second)
    assert [epoch.valid_mrr for epoch in first.history] == [epoch.valid_mrr for epoch in second.history]
    assert first.entities == second.entities


def test_early_stopping_returns_best_epoch(toy):
    embedding = train(toy, "rescal", epochs=100, patience=2, validate_every=1)
    assert len(embedding.history) == embedding.epoch + 2 < 100
    best = max(epoch.valid_mrr for epoch in embedding.history)
    assert evaluate(embedding, replace(toy, test=toy.test[:0]), split="valid").mrr == pytest.approx(best)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize(("model", "epochs"), [("transh", 1), ("distmult", 5)])
def test_train_huge_learning_rate_raises_divergence_error(toy, model, epochs, backend):
    with pytest.raises(DivergenceError, match=r"epoch 1.*learning rate \(1e\+06\)"):
        train(toy, model, learning_rate=1e6, epochs=epochs, backend=backend, batch_size=1024 if epochs == 1 else 64)


def test_train_with_optax_equals_builtin_optimizer(toy, assert_same_params):
    options = {"epochs": 2, "dtype": "float64", "dim": 8, "validate_every": 0, "init_scale": 0.1}
    builtin = train(toy, "transh", optimizer="adam", learning_rate=0.02, **options)
    assert_same_params(builtin, train(toy, "transh", optimizer=optax.adam(0.02), **options), 1e-9)
    schedule = optax.piecewise_constant_schedule(0.25, {2: 0.0})  # two steps make an epoch
    first_epoch = train(toy, "transh", learning_rate=0.25, **(options | {"epochs": 1}))
    assert_same_params(first_epoch, train(toy, "transh", optimizer=schedule, **options), 1e-9)
    with pytest.raises(InputError, match="requires the JAX backend"):
        train(toy, "transh", optimizer=optax.adam(0.02), backend="numpy")


def test_train_bfloat16_preserves_param_dtype_and_mrr(family_graph):
    runs = [train(family_graph, "distmult", epochs=5, backend="jax", precision=p) for p in ("highest", "bfloat16")]
    assert runs[1].params["entity"].dtype == np.float32
    assert evaluate(runs[1], family_graph).mrr == pytest.approx(evaluate(runs[0], family_graph).mrr, abs=0.02)


def test_trained_params_satisfy_constraints(toy):
    options = {"epochs": 3, "averaging": True, "validate_every": 0}
    transh = train(toy, TransH(norm="l1"), unit_entities=True, **options)
    assert transh.model.norm == "l1"
    for name in ("entity", "normal", "normal_reciprocal"):
        np.testing.assert_allclose(np.linalg.norm(transh.params[name], axis=1), 1, rtol=1e-5)
    assert np.abs(train(toy, "distmult", tanh_entities=True, init_scale=3, **options).params["entity"]).max() <= 1


def test_pretrained_vectors_are_matched_by_label(tmp_path):
    facts = [("New York", "in", "007"), ("7", "in", "007")]
    (tmp_path / "v.txt").write_text("3 2\nunused 0 0\n007 1 2\nNew_York 3 4\n")
    for source in (tmp_path / "v.txt", (["007", "New York"], np.array([[1, 2], [3, 4]]))):
        embedding = train(facts, "distmult", pretrained=source, epochs=0)
        assert embedding.vector("New York").tolist() == [3, 4] and embedding.vector("007").tolist() == [1, 2]
        assert np.abs(embedding.vector("7")).max() < 0.5
    (tmp_path / "v.txt").write_text("007 1 2\n7 3\n")
    with pytest.raises(InputError, match="line 2: expected 2 numbers"):
        train(facts, "distmult", pretrained=tmp_path / "v.txt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "transhh"}, "Did you mean 'transh'"),
        ({"learningrate": 1}, "Did you mean 'learning_rate'"),
        ({"loss": "margn"}, "Did you mean 'margin'"),
        ({"recipe": "bset"}, "Did you mean 'best'"),
        ({"model": "transh", "penalty": "dura"}, "does not apply to transh"),
        ({"model": "distmult", "norm": "l1"}, "Unknown option for distmult 'norm'"),
        ({"dim": 0}, "at least 1"),
        ({"dim": 7}, "multiple of 2"),
        ({"epochs": 2.5}, "an integer"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"reciprocal": "no"}, "true or false"),
        ({"dim": 10**11}, r"needs about [\d,.]+ GB, but there is"),
    ],
)
def test_train_invalid_options_raise_input_error(toy, options, message):
    with pytest.raises(InputError, match=message):
        train(toy, **options)


@pytest.mark.parametrize("invalid_id", [-1, 2, 2**32])
def test_graph_id_out_of_range_raises_input_error(invalid_id):
    with pytest.raises(InputError, match=f"tail id {invalid_id}"):
        npembed.Graph(["a", "b"], ["r"], np.array([[0, 0, invalid_id]]))


def test_recipe_with_changed_norm_changes_penalty_weight():
    dense = GraphSize(5000, 10, 100_000)
    squared, unsquared, given = (
        resolve_recipe("transh", "default", dense, options)[1].penalty_weight
        for options in ({"norm": "squared"}, {}, {"norm": "squared", "penalty_weight": 0.5})
    )
    assert (squared > 10 * unsquared, given) == (True, 0.5)
