import numpy as np
import pytest

import npembed
from npembed.graph.reasoning import fitting


@pytest.fixture(scope="session")
def family_graph():
    return npembed.read_graph("family")


@pytest.fixture(scope="session")
def toy():
    """A random graph of 23 entities and 3 relations, with many answers to each question."""
    cells = np.random.default_rng(0).permutation(23 * 3 * 23)[:260]
    triples = np.stack(np.unravel_index(cells, (23, 3, 23)), axis=1)
    return npembed.Graph([f"e{i}" for i in range(23)], ["a", "b", "c"], triples[:200], triples[200:230], triples[230:])


@pytest.fixture(scope="session")
def assert_same_params():
    def check(left, right, tolerance=0.0):
        assert left.params.keys() == right.params.keys()
        for name, array in left.params.items():
            np.testing.assert_allclose(array, right.params[name], rtol=0, atol=tolerance, err_msg=name)

    return check


@pytest.fixture
def small_training_budget(monkeypatch):
    monkeypatch.setitem(fitting.TRAINING_BUDGETS, "default", fitting.TrainingBudget(60, 30, 1, 1))
    monkeypatch.setattr(fitting, "_MAX_NETWORK_COUNT", 1)
