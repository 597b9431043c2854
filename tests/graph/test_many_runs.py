"""`train_many` in a thread pool and under `jax.vmap`, and the rounds of `tune`."""

import logging
import os
import signal
import threading

import numpy as np
import optuna
import pytest

import npembed
from npembed import InputError, train, train_many, tune
from npembed.core import backend_choice
from npembed.core.backend import Backend
from npembed.core.errors import DivergenceError
from npembed.core.jax_backend import JaxBackend
from npembed.core.loop import Trainer, _run_steps
from npembed.core.progress import defer_interrupts
from npembed.graph.experiments import scheduling, tuning
from npembed.graph.training.task import EmbeddingTask

SMALL = {"model": "distmult", "dim": 4, "epochs": 3, "validate_every": 1}
DIVERGING = {"optimizer": "sgd", "learning_rate": 1e12}
TIMEOUT_SECONDS = 30


@pytest.fixture(autouse=True)
def use_two_workers(monkeypatch):
    monkeypatch.setenv("NPEMBED_WORKERS", "2")


@pytest.fixture
def vectorized_calls(monkeypatch):
    """Vectorize JAX runs on any device, and return a list of each vectorized call's batch."""
    batches = []
    run_vectorized = JaxBackend.run_vectorized

    def record_and_run(backend, calls):
        batches.append(calls)
        return run_vectorized(backend, calls)

    monkeypatch.setattr(scheduling, "should_vectorize", lambda backend: backend.is_compiled)
    monkeypatch.setattr(JaxBackend, "run_vectorized", record_and_run)
    return batches


@pytest.fixture
def traced_tasks(monkeypatch):
    """Return a list that gets an entry each time a step is traced."""
    tasks = []
    sample_batches = EmbeddingTask.sample_batches

    def record_and_sample(task, backend, *arguments):
        if backend.is_compiled:
            tasks.append(task)
        return sample_batches(task, backend, *arguments)

    monkeypatch.setattr(EmbeddingTask, "sample_batches", record_and_sample)
    return tasks


@pytest.fixture
def assert_same_run(assert_same_params):
    def check(actual, expected, tolerance=0.0):
        assert_same_params(actual, expected, tolerance)
        assert (actual.epoch, actual.names) == (expected.epoch, expected.names)
        histories = (np.array([epoch[:3] for epoch in run.history], float) for run in (actual, expected))
        np.testing.assert_allclose(*histories, rtol=tolerance)

    return check


def test_train_many_equals_train_and_isolates_divergence(toy, assert_same_run):
    graph = toy.select_rows("valid", toy.valid[:, 1] != 0)
    shared_options = {"dim": 4, "epochs": 3, "nodes": ({"e1": "One"}, {})}
    runs = [
        {"seed": 1},
        {"model": "rescal-als", "penalty_weight": 0.1},
        {"model": "transh", "relations": "a"},
        {"dim": 6},
    ]
    error, *models = train_many(graph, [DIVERGING, *runs], **shared_options)
    assert isinstance(error, DivergenceError)
    for run, model in zip(runs, models, strict=True):
        expected = train(graph, **(shared_options | run))
        assert_same_run(model, expected)
        assert model.settings == expected.settings


def test_train_many_reasoner_equals_train(toy, small_training_budget):
    [model] = train_many(toy, [{"seed": 1}], "reasoner", vectors=())
    triples = toy.labelled(toy.test)
    np.testing.assert_array_equal(model.score(triples), train(toy, "reasoner", vectors=(), seed=1).score(triples))


def test_train_many_auto_backend_amortizes_one_compilation(toy, monkeypatch, traced_tasks, assert_same_run):
    monkeypatch.setattr(scheduling, "should_vectorize", lambda backend: False)
    monkeypatch.setattr(backend_choice, "_JAX_BREAK_EVEN_SECONDS", 0.004)  # between one run's time and four runs'
    options = SMALL | {"dim": 7, "epochs": 2, "validate_every": 0, "dtype": "float64"}
    expected = train(toy, seed=3, **options)
    assert not traced_tasks
    models = train_many(toy, [{"seed": seed} for seed in range(4)], **options)
    assert len(traced_tasks) == 1
    assert_same_run(models[3], expected, 1e-9)


def test_vectorized_runs_stop_and_diverge_independently(toy, vectorized_calls, traced_tasks, assert_same_run):
    options = SMALL | {"dtype": "float64", "optimizer": "sgd", "epochs": 8, "patience": 0, "validation_size": 8}
    runs = [
        DIVERGING,
        {"seed": 1, "learning_rate": 1e-9, "patience": 1},
        {"seed": 2, "penalty_weight": 0.1, "init_scale": 0.1, "validate_every": 3},
        {"seed": 3, "epochs": 5},
        {"seed": 4},
    ]
    error, *models = train_many(toy, runs, backend="jax", **options)
    assert isinstance(error, DivergenceError) and [len(model.history) for model in models] == [2, 8, 5, 8]
    for run, model in zip(runs[1:], models, strict=True):
        assert_same_run(model, train(toy, backend="numpy", **(options | run)), 1e-9)
    steps = [calls for calls in vectorized_calls if calls[0].function is _run_steps]
    assert len(steps) == 8 and len(traced_tasks) == 1
    assert len({id(call.arguments[4]["triples"]) for call in steps[0]}) == 1


def test_vectorized_runs_with_schedule_equal_train_and_last_run_is_unbatched(toy, vectorized_calls, assert_same_run):
    options = SMALL | {"optimizer": "sgd", "learning_rate": lambda step: 0.05 / (1 + step), "validate_every": 0}
    options |= {"dtype": "float64", "averaging": False}
    models = train_many(toy, [{"seed": 0, "epochs": 2}, {"seed": 1}], **options)
    assert sum(calls[0].function is _run_steps for calls in vectorized_calls) == 2
    assert_same_run(models[1], train(toy, seed=1, **options), 1e-9)


def test_vectorized_runs_rank_together_on_gpu(toy, vectorized_calls, monkeypatch, assert_same_run):
    monkeypatch.setattr(JaxBackend, "is_accelerator", True)
    monkeypatch.setattr(JaxBackend, "is_single_gpu", True)
    options = SMALL | {"dim": 5, "epochs": 2, "dtype": "float64"}  # no other test compiles these shapes
    models = train_many(toy, [{"seed": 0}, {"seed": 1}], backend="jax", **options)
    assert sum(calls[0].function.__name__ == "_count_block" for calls in vectorized_calls) == 4
    assert_same_run(models[1], train(toy, seed=1, backend="numpy", **options), 1e-9)


def test_vectorized_call_error_propagates_without_deadlock(toy, vectorized_calls, monkeypatch):
    def raise_memory_error(backend, calls):
        raise MemoryError

    monkeypatch.setattr(JaxBackend, "run_vectorized", raise_memory_error)
    with pytest.raises(MemoryError):
        train_many(toy, [{"seed": 0}, {"seed": 1}], backend="jax", **SMALL)


def test_schedule_runs_limits_concurrency_by_memory(toy, vectorized_calls, monkeypatch):
    monkeypatch.setattr(JaxBackend, "get_memory_bytes", lambda backend: 3e9)
    monkeypatch.setattr(Backend, "get_memory_bytes", lambda backend: 1.2e9)  # each run needs about 0.27 GB
    runs = [{"backend": "jax", "seed": seed} for seed in range(5)]
    runs += [{"backend": "jax", "dim": 8}, {"model": "reasoner"}, *[{"backend": "numpy"}] * 3]
    groups = scheduling.schedule_runs(toy, runs, range(len(runs)))
    actual = [([run.run_index for run in group.runs], group.concurrency) for group in groups]
    assert actual == [([0, 1, 2], 3), ([3, 4], 3), ([5], 1), ([6], 1), ([7, 8, 9], 2)]


@pytest.mark.skipif(os.name == "nt", reason="os.kill terminates the process on Windows")
def test_train_many_interrupt_reaches_every_worker(toy):
    original_handler = signal.getsignal(signal.SIGTERM)
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    def send_interrupt(epoch):
        if barrier.wait() == 0:
            os.kill(os.getpid(), signal.SIGTERM)
        with defer_interrupts() as interrupt:
            assert interrupt.wait(TIMEOUT_SECONDS)

    *models, not_started = train_many(toy, [{}, {}, {}], on_epoch=send_interrupt, **SMALL)
    assert [(model.interrupted, len(model.history)) for model in models] == [(True, 1)] * 2 and not_started is None
    with pytest.raises(KeyboardInterrupt):
        npembed.repeat(toy, on_epoch=send_interrupt, **SMALL)
    assert signal.getsignal(signal.SIGTERM) is original_handler


def test_train_many_orders_log_records_and_combines_progress(toy, caplog, capsys):
    second_has_logged = threading.Event()

    def log_first(epoch):
        assert second_has_logged.wait(TIMEOUT_SECONDS)
        logging.getLogger("npembed").warning("first")

    def log_second(epoch):
        logging.getLogger("npembed").warning("second")
        second_has_logged.set()

    train_many(toy, [{"on_epoch": log_first}, {"on_epoch": log_second}], progress=True, dim=4, epochs=1)
    assert caplog.messages == ["first", "second"]
    assert capsys.readouterr().err.splitlines() == [f"{count} of 2 runs finished" for count in range(3)]


def test_train_many_invalid_runs_raise_before_training(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "run_steps", None)
    for runs, message in (
        ({"seed": 0}, "sequence of mappings"),
        (3, "sequence of mappings"),
        ([{}, {"dimm": 4}], "Did you mean 'dim'"),
        ([{"checkpoint": tmp_path / "c"}] * 2, "cannot share a checkpoint"),
    ):
        with pytest.raises(InputError, match=message):
            train_many(toy, runs)
    assert train_many(toy, []) == []


def test_repeat_with_diverged_run_raises_divergence_error(toy):
    with pytest.raises(DivergenceError):
        npembed.repeat(toy, **SMALL, **DIVERGING)


def test_tune_with_pruning_is_independent_of_workers_and_resuming(toy, tmp_path, monkeypatch):
    options = SMALL | {"backend": "numpy"}
    reported = []
    expected = tune(toy, trials=14, on_trial=reported.append, **options)
    assert [trial.trial for trial in reported] == list(range(14))
    assert {trial.outcome for trial in reported} == {"complete", "pruned"}
    monkeypatch.setenv("NPEMBED_WORKERS", "1")
    tune(toy, trials=10, study=tmp_path / "s", **options)
    assert tune(toy, trials=14, study=tmp_path / "s", **options).trials == expected.trials


def test_tune_resumes_study_with_unfinished_trial(toy, tmp_path):
    first = tune(toy, trials=1, study=tmp_path / "s", **SMALL)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(tmp_path / "s")))
    optuna.load_study(study_name="npembed", storage=storage).ask()  # earlier versions stored a trial at its start
    second = tune(toy, trials=2, study=tmp_path / "s", **SMALL)
    assert first.trials[0] in second.trials and {trial.trial for trial in second.trials} == {0, 2}


def test_tuning_model_equals_train_and_is_retrained_only_if_needed(toy, tmp_path, monkeypatch, assert_same_run):
    options = SMALL | {"trials": 2, "study": tmp_path / "s", "relations": "a", "nodes": ({"e1": "One"}, {})}
    result = tune(toy, **options)
    expected = train(toy, relations="a", nodes=options["nodes"], **result.settings)
    assert_same_run(tune(toy, **options).model, expected)
    monkeypatch.setattr(tuning, "train", None)
    assert_same_run(result.model, expected)
    np.testing.assert_array_equal(result.model.valid_facts, toy.valid)


def test_tuning_model_of_unsplit_graph_is_trained_on_every_fact(toy):
    model = tune(toy.labelled(toy.train), trials=1, **SMALL).model
    assert len(model.facts) == len(toy.train) and 1 <= model.epoch == model.settings["epochs"]
