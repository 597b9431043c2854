"""Resuming, Ctrl-C, growing, tuning and seeds."""

import signal
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

import npembed
from npembed import InputError, evaluate, grow, train
from npembed.core.jax_backend import _jit_function
from npembed.core.loop import Trainer, _run_steps


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "numpy", "optimizer": "adam", "averaging": True, "validate_every": 3},
        {"backend": "jax", "negatives": 4, "batch_size": 2, "tanh_entities": True, "validate_every": 1},
        {"optimizer": optax.adam(optax.cosine_decay_schedule(0.05, 20)), "validate_every": 0},
    ],
)
def test_resumed_run_equals_uninterrupted_run(toy, tmp_path, assert_same_params, options):
    options = {"model": "transh", "dim": 8, **options}
    halfway = train(toy, epochs=2, checkpoint=tmp_path / "c", **options)
    assert_same_params(halfway, npembed.load(tmp_path / "c"))
    resumed, uninterrupted = (
        train(toy, epochs=4, checkpoint=tmp_path / "c", resume=True, **options),
        train(toy, epochs=4, **options),
    )
    tolerance = 0 if jax.default_backend() == "cpu" else 1e-4  # a GPU adds in no fixed order
    assert_same_params(resumed, uninterrupted, tolerance)
    histories = (np.array([epoch[:3] for epoch in run.history], float) for run in (resumed, uninterrupted))
    np.testing.assert_allclose(*histories, rtol=tolerance)


def test_interrupted_run_returns_model_and_resumes_mid_epoch(toy, tmp_path, assert_same_params, monkeypatch):
    options = {"model": "distmult", "dim": 4, "epochs": 3, "batch_size": 1, "averaging": True, "validate_every": 1}
    uninterrupted, run = train(toy, **options), Trainer.run_steps

    def interrupt_second_epoch(trainer, count):
        if trainer.step == 5 * count:
            signal.raise_signal(signal.SIGINT)
        return run(trainer, count)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_steps", interrupt_second_epoch)
        stopped = train(toy, checkpoint=tmp_path / "c", **options)
    assert stopped.interrupted and len(stopped.history) == 1
    assert evaluate(stopped, replace(toy, test=toy.test[:0]), split="valid").mrr > stopped.history[0].valid_mrr - 1e-12
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_params(train(toy, checkpoint=tmp_path / "c", resume=True, **options), uninterrupted)


def test_checkpoint_of_other_run_is_rejected_and_unchanged(toy, tmp_path):
    path = tmp_path / "c"
    train(toy, epochs=2, checkpoint=path)
    before = path.read_bytes()
    for graph, options, message in (
        (toy, {}, "exists. Resume"),
        (toy, {"resume": True, "learning_rate": 0.7}, "learning_rate"),
        (toy, {"resume": True, "epochs": 1}, "already at epoch 2"),
        (replace(toy, train=toy.train[1:]), {"resume": True}, "other training"),
    ):
        with pytest.raises(InputError, match=message):
            train(graph, checkpoint=path, **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("model", "freeze"), [("transh", True), ("lfm", True), ("complex", True), ("complex", False)])
def test_grow_trains_new_entity_and_relation(family_graph, model, freeze):
    graph = family_graph
    facts = graph.labelled(np.concatenate([graph.train, graph.valid, graph.test]))
    duplicate_facts = [tuple("Twin" if x == "Ada" else x for x in fact) for fact in facts if "Ada" in fact]
    old = train(graph, model, dim=32, epochs=12)
    original_params = {name: array.copy() for name, array in old.params.items()}
    new = grow(old, [*duplicate_facts, ("Twin", "admires", "Ada")], freeze=freeze, epochs=12)
    assert new.entities == [*old.entities, "Twin"] and new.relations == [*old.relations, "admires"]
    for name, array in original_params.items():
        np.testing.assert_array_equal(old.params[name], array)
        assert np.array_equal(new.params[name][: len(array)], array) == freeze
    assert evaluate(new, duplicate_facts, split="train").hits_at_10 > 0.8
    assert evaluate(new, graph).mrr > evaluate(old, graph).mrr - 0.05


def test_grow_without_new_labels_or_old_facts_raises_input_error(toy):
    old = train(toy, epochs=1)
    with pytest.raises(InputError, match="nothing could be trained"):
        grow(old, [("e1", "a", "e2")], freeze=True)
    old.facts = None
    with pytest.raises(InputError, match="would forget"):
        grow(old, [("e1", "a", "new")])


def test_tune_compiles_once_and_resumes_deterministically(toy, tmp_path):
    options = {"model": "distmult", "epochs": 2, "dim": 6, "backend": "jax"}
    compiled = _jit_function(_run_steps, 3, True)
    before = compiled._cache_size()
    first = npembed.tune(toy, trials=2, study=tmp_path / "s", **options)
    second = npembed.tune(replace(toy, test=toy.test[:3]), trials=4, study=tmp_path / "s", **options)
    assert compiled._cache_size() == before + 1
    assert set(first.trials) < set(second.trials) == set(npembed.tune(toy, trials=4, **options).trials)
    assert max(epoch.valid_mrr or 0 for epoch in train(toy, **second.settings).history) == second.valid_mrr
    with pytest.raises(InputError, match="differs in its dim"):
        npembed.tune(toy, study=tmp_path / "s", **(options | {"dim": 8}))


def test_repeat_returns_mean_and_standard_deviation(toy):
    values = [evaluate(train(toy, "distmult", epochs=2, seed=seed), toy).mrr for seed in range(3)]
    mrr = npembed.repeat(toy, "distmult", seeds=3, epochs=2)[0]
    assert mrr == ("mrr", np.mean(values), np.std(values, ddof=1), tuple(values)) and mrr.std > 0
