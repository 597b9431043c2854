from dataclasses import replace

import numpy as np
import pytest

import npembed
from npembed.graph.predictor import score_triple_ids

SKEWS = {
    "one outlier": lambda generator, count: np.where(np.arange(count) == 0, 1e6, 1),
    "zipf": lambda generator, count: generator.zipf(1.2, count),
    "mostly tiny": lambda generator, count: 1 / generator.zipf(1.2, count),
}
OPTIONS = {"complex": {"dim": 32, "epochs": 15, "backend": "numpy"}, "rescal-als": {"backend": "numpy"}}


@pytest.mark.parametrize("model", OPTIONS)
def test_skewed_weights_keep_quality_and_favor_heavy_facts(model, family_graph):
    expected = npembed.evaluate(npembed.train(family_graph, model, **OPTIONS[model]), family_graph).mrr
    for skew in SKEWS.values():
        weights = skew(np.random.default_rng(0), len(family_graph.train))
        trained = npembed.train(replace(family_graph, weights={"train": weights}), model, **OPTIONS[model])
        assert npembed.evaluate(trained, family_graph).mrr > expected - 0.05
    scores = score_triple_ids(trained, family_graph.train)
    assert (
        scores[weights > np.median(weights)].mean() > scores[weights < np.median(weights)].mean() + 0.1 * scores.std()
    )


def test_relative_weights_keep_order_and_ignore_unit():
    weights = np.array([0, 1e-9, 0.5, 1, 2, 1e3, 1e6])
    graph = npembed.Graph(list("ab"), list("rstuvwx"), [[0, relation, 1] for relation in range(7)])
    factors, rescaled = (replace(graph, weights={"train": unit * weights}).compute_loss_weights() for unit in (1, 1000))
    assert factors[0] == 0 and (np.diff(factors) > 0).all()
    assert factors == pytest.approx(rescaled)
