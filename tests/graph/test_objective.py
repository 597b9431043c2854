"""The whole step's gradient, for every model and every option_set of building the loss."""

from dataclasses import replace

import numpy as np
import pytest

from npembed.core import random
from npembed.core.arrays import tree_map
from npembed.core.updates import densify_gradient
from npembed.graph.recipes.resolve import resolve_recipe
from npembed.graph.recipes.size import GraphSize
from npembed.graph.training.initialization import InitialRows
from npembed.graph.training.setup import build_trainer
from npembed.models import MODELS

OPTION_SETS = {
    "softmax over all, in chunks": {
        "memory_budget": 0.002,
        "relation_prediction": 0.7,
        "frequency_weighting": True,
    },
    "shared negatives, grouped": {
        "negatives": 5,
        "popular_negatives": 0.5,
        "group_size": 3,
        "reciprocal": False,
        "tanh_entities": True,
        "dropout": 0.3,
        "self_negative": True,
    },
    "one negative each": {
        "loss": "margin",
        "shared_negatives": False,
        "negatives": 1,
        "reciprocal": False,
        "sampling": "bern",
    },
    "separate negatives, grouped": {"loss": "logistic", "shared_negatives": False, "negatives": 4, "group_size": 2},
}
PENALTY_OVERRIDES = {"lfm": {"penalty": "f2"}}  # the others' recipes have a penalty already


def make_trainer(graph, model, **options):
    options = {"dim": 4, "batch_size": 14, "dtype": "float64", "backend": "numpy", "init_scale": 0.5, **options}
    return build_trainer(graph, *resolve_recipe(model, "default", GraphSize(23, 3, 200), options), InitialRows())


def sample_batches(trainer, steps):
    return trainer.task.sample_batches(
        trainer.backend, trainer.data, random.make_root_key(0), np.arange(steps, dtype=np.int32)
    )


def compute_first_step(trainer, params, task=None):
    batch = tree_map(lambda x: x[0], sample_batches(trainer, 1))
    loss, parts = (task or trainer.task).compute_gradients(
        trainer.backend, params, batch, trainer.data, trainer.hyperparams
    )
    return loss.sum(), {name: densify_gradient(trainer.backend, parts[name], params[name]) for name in params}


@pytest.mark.parametrize("option_set", OPTION_SETS)
@pytest.mark.parametrize("model", MODELS)
def test_step_gradient_matches_finite_differences(toy, model, option_set):
    trainer, _ = make_trainer(
        toy, model, **PENALTY_OVERRIDES.get(model, {}), penalty_weight=0.1, **OPTION_SETS[option_set]
    )
    params, rng = trainer.params, np.random.default_rng(0)
    gradients = compute_first_step(trainer, params)[1]
    for name, param in params.items():
        direction = rng.normal(size=param.shape)
        up, down = (compute_first_step(trainer, params | {name: param + step * direction})[0] for step in (1e-6, -1e-6))
        assert (gradients[name] * direction).sum() == pytest.approx((up - down) / 2e-6, abs=1e-6), name


def test_full_softmax_equals_cross_entropy_at_any_chunk_size(toy):
    trainer, _ = make_trainer(toy, "distmult", penalty="none")
    batch = tree_map(lambda x: x[0, :, 0], sample_batches(trainer, 1)._replace(dropout_key=None))
    entity, relation = trainer.params.values()
    scores = (entity[batch.anchor] * relation[batch.relation]) @ entity.T
    expected = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(scores)), batch.answer]
    for chunk in (1, 5, 100):
        loss, _ = compute_first_step(
            trainer,
            trainer.params,
            replace(trainer.task, queries_per_chunk=chunk),
        )
        assert loss == pytest.approx(expected[(batch.triple_weight > 0)].mean())


@pytest.mark.parametrize("chunk", [3, 9, 100])
def test_grouped_transh_loss_and_gradient_equal_ungrouped(toy, chunk):
    trainer, _ = make_trainer(toy, "transh", norm="l2", penalty="none", group_size=3, batch_size=15)
    model, params, batch = trainer.task.model, trainer.params, tree_map(lambda x: x[0], sample_batches(trainer, 1))
    r = {name: params[name][batch.relation][:, :, None] for name in ("translation", "normal")}
    scores = model.score(params["entity"][batch.anchor][:, :, None], r, params["entity"])
    expected = np.log(np.exp(scores).sum(-1)) - np.take_along_axis(scores, batch.answer[..., None], -1)[..., 0]
    chunked = replace(trainer.task, queries_per_chunk=chunk)
    loss, gradients = compute_first_step(trainer, params, chunked)
    assert loss == pytest.approx(expected[(batch.triple_weight > 0)].mean())
    tree_map(np.testing.assert_allclose, gradients, compute_first_step(trainer, params)[1])


@pytest.mark.parametrize("model", MODELS)
def test_mixed_side_batch_loss_equals_model_scores(toy, model):
    trainer, _ = make_trainer(toy, model, reciprocal=False, penalty="none", relation_prediction=0, group_size=1)
    model, params, batch = trainer.task.model, trainer.params, tree_map(lambda x: x[0], sample_batches(trainer, 1))
    r = model.pack_weights(
        {k: params[k] if w.shared else params[k][batch.relation] for k, w in model.weights(4).items()}
    )
    anchor, table = params["entity"][batch.anchor], params["entity"]
    scores = np.where(batch.predicts_head, model.score(table, r, anchor), model.score(anchor, r, table))
    expected = np.log(np.exp(scores).sum(axis=1)) - np.take_along_axis(scores, batch.answer, 1)[:, 0]
    assert 0 < batch.predicts_head.mean() < 1
    assert compute_first_step(trainer, params)[0] == pytest.approx(expected[(batch.triple_weight > 0)[:, 0]].mean())


@pytest.mark.parametrize("self_negative", [False, True])
def test_sampled_softmax_estimates_full_softmax(toy, self_negative):
    full, sampled = (
        make_trainer(toy, "distmult", negatives=negatives, self_negative=self_negative)[0]
        for negatives in ("all", 20_000)
    )
    assert compute_first_step(sampled, full.params)[0] == pytest.approx(
        compute_first_step(full, full.params)[0], abs=0.02
    )


def test_popular_negatives_are_oversampled_and_corrected(toy):
    with_hub = replace(toy, train=np.array([(0, n % 3, 1 + n % 22) for n in range(200)]))
    full, sampled = (
        make_trainer(with_hub, "distmult", negatives=negatives, popular_negatives=0.8, init_scale=1.0)[0]
        for negatives in ("all", 50_000)
    )
    assert np.mean(sample_batches(sampled, 1).negatives == 0) == pytest.approx(0.8 / 2 + 0.2 / 23, abs=0.01)
    (expected, exact), (loss, estimated) = (compute_first_step(trainer, full.params) for trainer in (full, sampled))
    assert loss == pytest.approx(expected, abs=0.02)
    np.testing.assert_allclose(estimated["entity"], exact["entity"], atol=0.01)


@pytest.mark.parametrize(("batch_size", "group_size"), [(4, 1), (1024, 1), (16, 4), (7, 3)])
def test_epoch_has_both_queries_of_each_triple_once(toy, batch_size, group_size):
    trainer, plan = make_trainer(toy, "rescal", batch_size=batch_size, group_size=group_size, reciprocal=False)
    batch = sample_batches(trainer, plan.step_count)
    queries = np.stack(
        np.broadcast_arrays(*(getattr(batch, key) for key in ("anchor", "relation", "answer", "predicts_head"))),
        axis=-1,
    )
    expected = [row for h, r, t in toy.train.tolist() for row in ([h, r, t, 0], [t, r, h, 1])]
    assert sorted(queries[(batch.triple_weight > 0)].tolist()) == sorted(expected)


def test_bern_sampling_favors_head_of_one_to_many_relation(toy):
    star = replace(toy, train=np.array([(0, 0, tail) for tail in range(1, 10)]))
    trainer, _ = make_trainer(star, "transh", sampling="bern", reciprocal=False)
    assert sample_batches(trainer, 500).predicts_head.mean() == pytest.approx(0.9, abs=0.02)
