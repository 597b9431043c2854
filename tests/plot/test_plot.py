from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.text import Text

import npembed
from npembed import Embedding, InputError, plot
from npembed.models import TransE

SPECIAL_LABELS = ["$5 to $10", r"$\frac{$", "_hidden", "<b>&"]


def make_random_embedding(entity_count, dim=6, labels=()):
    rng = np.random.default_rng(0)
    labels = [*labels, *(f"entity number {i}" for i in range(len(labels), entity_count))]
    params = {"entity": rng.normal(size=(entity_count, dim)), "relation": np.ones((1, dim))}
    return Embedding(TransE(), params, labels, ["r"], facts=np.array([[entity_count - 1, 0, entity_count - 1]]))


def get_drawn_labels(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def assert_no_overlap(figure):
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in figure.axes[0].texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def read_svg_texts(path):
    return {node.text for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")}


@pytest.fixture(scope="module")
def embedding_and_evaluation():
    graph = npembed.read_graph("family")
    graph = npembed.Graph(graph.entities, [*SPECIAL_LABELS, *graph.relations[4:]], graph.train, graph.valid, graph.test)
    embedding = npembed.train(graph, "distmult", dim=8, epochs=4, validate_every=2, backend="numpy", progress=False)
    return embedding, npembed.evaluate(embedding, graph)


def test_learning_curves_match_history(embedding_and_evaluation, tmp_path):
    embedding = embedding_and_evaluation[0]
    loss, mrr = plot.learning_curves(dict.fromkeys(SPECIAL_LABELS, embedding), tmp_path / "a.svg").axes
    assert loss.lines[0].get_xydata().tolist() == [[record.epoch, record.loss] for record in embedding.history]
    assert mrr.lines[0].get_xydata().tolist() == [
        [record.epoch, record.valid_mrr] for record in embedding.history[1::2]
    ]
    assert mrr.collections[0].get_offsets()[0, 0] == embedding.epoch
    assert set(SPECIAL_LABELS) <= read_svg_texts(tmp_path / "a.svg")


def test_quality_by_relation_bars_match_metrics(embedding_and_evaluation, tmp_path):
    axes = plot.quality_by_relation(embedding_and_evaluation[1], tmp_path / "a.svg").axes[0]
    bars = {label.get_text(): bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}
    assert bars == {row.group: row.mrr for row in embedding_and_evaluation[1].by_relation}
    assert list(bars.values()) == sorted(bars.values(), reverse=True)
    assert set(SPECIAL_LABELS) <= read_svg_texts(tmp_path / "a.svg")


def test_quality_by_relation_aggregates_rare_relations(embedding_and_evaluation):
    axes = plot.quality_by_relation(embedding_and_evaluation[1], metric="mean_rank", top=2).axes[0]
    rare = sorted(embedding_and_evaluation[1].by_relation, key=lambda row: -row.questions)[2:]
    assert axes.get_yticklabels()[-1].get_text() == f"{len(rare)} other relations"
    expected = np.average([row.mean_rank for row in rare], weights=[row.questions for row in rare])
    assert axes.patches[-1].get_width() == pytest.approx(expected)


@pytest.mark.parametrize("method", ["pca", "tsne"])
def test_entity_map_small_graph_labels_all_entities(method, tmp_path):
    embedding = make_random_embedding(14, labels=SPECIAL_LABELS)
    figure = plot.entity_map(embedding, tmp_path / "a.svg", method=method, groups={SPECIAL_LABELS[0]: "$a$"})
    assert {*embedding.entities, "$a$", "(others)"} <= read_svg_texts(tmp_path / "a.svg")
    assert_no_overlap(figure)


def test_entity_map_large_graph_labels_highlighted_and_hubs_first():
    (embedding := make_random_embedding(14_000)).names["entity number 77"] = "Ada"
    figure = plot.entity_map(embedding, highlight=["Ada"])
    assert get_drawn_labels(figure)[:2] == ["Ada", "entity number 13999"]
    assert (len(get_drawn_labels(figure)), len(figure.axes[0].collections[0].get_offsets())) == (60, 14_000)
    assert_no_overlap(figure)


def test_entity_map_two_dimensional_embedding_preserves_distances():
    embedding = make_random_embedding(9, dim=2)
    points = {text.get_text(): np.array(text.xy) for text in plot.entity_map(embedding).axes[0].texts}
    for a, b in combinations(embedding.entities, 2):
        distance = np.linalg.norm(embedding.vector(a) - embedding.vector(b))
        assert np.linalg.norm(points[a] - points[b]) == pytest.approx(distance)


def test_entity_map_around_entity_shows_neighbors():
    embedding = make_random_embedding(100)
    figure = plot.entity_map(embedding, around="entity number 3", labels=5)
    nearest = {row.entity for row in embedding.similar("entity number 3", 4)}
    assert set(get_drawn_labels(figure)) == {"entity number 3", *nearest}


@pytest.mark.parametrize(("entity_count", "dim", "scale"), [(1, 3, 1), (5, 1, 1), (6, 3, 0)])
def test_entity_map_degenerate_embedding_is_drawn(entity_count, dim, scale):
    (embedding := make_random_embedding(entity_count, dim)).params["entity"] *= scale
    figure = plot.entity_map(embedding, method="tsne")
    assert sorted(get_drawn_labels(figure)) == embedding.entities
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_plot_invalid_arguments_raise_input_error(embedding_and_evaluation, tmp_path):
    embedding, evaluation = embedding_and_evaluation
    for message, draw in {
        "must end in one of .png": lambda: plot.learning_curves(embedding, tmp_path / "a.npembed"),
        "no training history": lambda: plot.learning_curves(make_random_embedding(3)),
        "Did you mean 'Ada'": lambda: plot.entity_map(embedding, highlight=["Adda"]),
        "groups has none": lambda: plot.entity_map(embedding, groups={"nobody": 1}),
        "result of npembed.evaluate": lambda: plot.quality_by_relation(embedding),
        "top must be": lambda: plot.quality_by_relation(evaluation, top=0),
    }.items():
        with pytest.raises(InputError, match=message):
            draw()
    assert not list(tmp_path.iterdir())
