"""Rule counts against brute force, and the networks' gradients against finite differences."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from npembed.core.losses import MASKED
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.updates import densify_gradient
from npembed.graph.reasoning.calibration import calibration_loss_vjp
from npembed.graph.reasoning.degree_features import DegreeSource
from npembed.graph.reasoning.network import apply_network, init_network, network_vjp
from npembed.graph.reasoning.reranker import shortlist_loss_vjp
from npembed.graph.rules.constant_rules import ConstantRuleIndex, index_body_atoms
from npembed.graph.rules.path_rules import count_path_rules
from npembed.graph.rules.path_search import PathSearchConfig, choose_search_config, find_path_endpoints
from npembed.graph.scoring.top_k import select_top_by_row, select_top_indices
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.grouping import expand_ranges
from npembed.graph.triples.sets import deduplicate_triples

ENTITY_COUNT = 11


def make_random_graph(seed):
    triples = deduplicate_triples(
        np.random.default_rng(seed).integers([ENTITY_COUNT, 2, ENTITY_COUNT], size=(32, 3), dtype=np.int32)
    )
    edges = {edge for h, r, t in triples.tolist() for edge in ((h, r, t), (t, r + 2, h))}
    return GraphIndex(triples, ENTITY_COUNT, 2), edges


@pytest.mark.parametrize("seed", range(3))
def test_path_rules_equal_brute_force_count(seed):
    index, edges = make_random_graph(seed)
    joined = defaultdict(set)
    paths = [((), (x,)) for x in range(ENTITY_COUNT)]
    for _ in range(4):
        paths = [((*b, r), (*w, t)) for b, w in paths for h, r, t in edges if h == w[-1] and t not in w]
        for body, path in paths:
            joined[body].add((path[0], path[-1]))
    expected = {}
    for head in range(4):
        has_head = {h for h, r, _ in edges if r == head}
        for body, pairs in joined.items():
            if (support := sum((x, head, y) in edges for x, y in pairs)) >= 2 and body != (head,):
                expected[head, body] = support, len(pairs), sum(x in has_head for x, _ in pairs)

    config = PathSearchConfig(4, 4, 60_000)
    rules = count_path_rules(index, config, lambda fraction: None)
    actual = {
        (head, tuple(config.decode_body(int(rules.bodies[n])))): (
            rules.support[n],
            rules.body_support[n],
            rules.pca_body_support[n],
        )
        for head in range(4)
        for n in range(rules.starts[head], rules.starts[head + 1])
    }
    assert actual == expected and len(actual) > 100


@pytest.mark.parametrize("seed", range(3))
def test_constant_rules_equal_brute_force_count_in_both_directions(seed):
    index, edges = make_random_graph(seed)
    expected = defaultdict(list)
    for x, b, d in edges:
        for head in range(4):
            subjects = {h for h, r, _ in edges if r == head and (h, b, d) in edges}
            for c, support in Counter(t for h, r, t in edges if r == head and h in subjects).items():
                if support >= 2 and (b, d) != (head, c):
                    expected[x, head, c].append(support / (len(subjects) + 5))
    assert len(expected) > 10
    rules = ConstantRuleIndex(index, index_body_atoms(index))
    by_anchor, by_candidate = defaultdict(list), defaultdict(list)
    for head in range(4):
        anchor_rules = rules.count_anchor_rules(head, np.arange(ENTITY_COUNT))
        for index, entry in zip(*expand_ranges(anchor_rules.starts, anchor_rules.counts), strict=True):
            key = anchor_rules.query_indices[index], head, anchor_rules.constants[entry]
            by_anchor[key].append(anchor_rules.confidence[entry])
        candidate_rules = rules.count_candidate_rules(head, np.arange(ENTITY_COUNT))
        for index, entry in zip(*expand_ranges(candidate_rules.starts, candidate_rules.counts), strict=True):
            key = rules.subjects[entry], head, candidate_rules.query_indices[index]
            by_candidate[key].append(candidate_rules.confidence[index])
    for key in np.ndindex(ENTITY_COUNT, 4, ENTITY_COUNT):
        assert sorted(by_anchor[key]) == pytest.approx(sorted(expected[key]))
        assert sorted(by_candidate[key]) == pytest.approx(sorted(expected[key]))


def test_path_rules_with_30_000_relations_do_not_overflow():
    chains = [[(x, 29_998, x + 1), (x + 1, 29_999, x + 2), (x, 29_997, x + 2)] for x in range(0, 30, 3)]
    index = GraphIndex(np.concatenate(chains, dtype=np.int32), 30, 30_000)
    config = choose_search_config(30, 30, 30_000)
    rules = count_path_rules(index, config, lambda fraction: None)
    assert [config.decode_body(int(body)) for body in rules.bodies[rules.starts[29_997] : rules.starts[29_998]]] == [
        [29_998, 29_999]
    ]


def test_relation_overlap_cache_is_bounded_with_30_000_relations():
    index = GraphIndex(np.column_stack([np.zeros(30_000, int), np.arange(30_000), np.ones(30_000, int)]), 2, 30_000)
    overlaps = DegreeSource(index, already_linked=True).domain_overlaps
    assert overlaps.max_size * overlaps[0].nbytes < 2**27


def test_path_search_through_hub_stays_within_budget():
    star = np.array([(leaf, 0, 0) for leaf in range(1, 5000)], np.int32)
    adjacency = GraphIndex(star, 5000, 1).adjacency
    endpoints = find_path_endpoints(adjacency, np.array([0, 4999]), PathSearchConfig(2, 3, 100))
    assert np.diff(endpoints.starts[endpoints.offsets]).tolist() == [100, 101]


@pytest.mark.parametrize("column_count", [5, 3000])
def test_select_top_by_row_equals_selection_of_each_row(column_count):
    generator = np.random.default_rng(0)
    scores = generator.integers(-40, 40, (6, column_count)).astype(np.float32) / 3
    scores[generator.random(scores.shape) < np.linspace(0, 1, 6)[:, None]] = -np.inf
    tops = np.array([1, 3, 70, 9, 2, 4])
    rows, columns = select_top_by_row(scores, tops)
    for row, top in enumerate(tops):
        assert columns[rows == row].tolist() == select_top_indices(scores[row], top).tolist()


@pytest.mark.parametrize(
    ("loss_vjp", "candidate_count", "output_count"), [(shortlist_loss_vjp, 5, 1), (calibration_loss_vjp, 1, 5)]
)
def test_network_gradients_match_finite_differences(loss_vjp, candidate_count, output_count):
    generator = np.random.default_rng(0)
    params = {name: generator.normal(0, 0.2, x.shape) for name, x in init_network(7, output_count, 3, 0).items()}
    features = generator.normal(size=(4, candidate_count, 7))
    batch = {name: generator.normal(size=(4, 5)) for name in ("prior", "log_softmax", "centered_prior")}
    batch |= {
        name: generator.normal(size=(4, 1)) for name in ("log_answer_count", "log_entity_count", "max_centered_prior")
    }
    batch |= {name: generator.random((4, 10)) for name in ("sizes", "answer_counts")}
    batch["floor_mask"] = np.array([[0], [0], [MASKED], [0]])
    batch["prior"][:, -1] = MASKED
    batch["is_answer"] = np.array([[1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 0]], bool)
    cotangent = generator.normal(size=4)

    def compute_loss_and_gradients(params):
        values, pull_network = network_vjp(params, features, np.array([2, 0, 2, 1]))
        losses, pull_loss = loss_vjp(values, batch)
        return losses @ cotangent, pull_network(pull_loss(cotangent))

    inputs = params, features, np.array([2, 0, 2, 1])
    assert np.allclose(apply_network(*inputs), network_vjp(*inputs)[0])
    for name, gradient in compute_loss_and_gradients(params)[1].items():
        direction = generator.normal(size=params[name].shape)
        up, down = (
            compute_loss_and_gradients(params | {name: params[name] + step * direction})[0] for step in (1e-6, -1e-6)
        )
        slope = (densify_gradient(NumpyBackend(), [gradient], params[name]) * direction).sum()
        assert slope == pytest.approx((up - down) / 2e-6, abs=1e-6), name
