"""A two-dimensional map of entities, with labels."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from npembed.core.arrays import Array, unit_vjp
from npembed.core.errors import InputError, check_choice, check_count, import_optional
from npembed.core.labeled_levels import LabeledLevels, get_labeled_levels
from npembed.graph.embedding import Embedding
from npembed.graph.labels import get_entity_id
from npembed.graph.reasoning.reasoner import unwrap_embedding
from npembed.graph.scoring.scorer import check_finite
from npembed.io.atomic import PathLike
from npembed.plot import canvas
from npembed.plot.canvas import COLORS, GRAY, truncate_label
from npembed.plot.label_layout import draw_labels

MAX_POINTS = {"pca": 50_000, "tsne": 5_000}  # above the limit, the entities of highest degree are drawn
_MAX_LABEL_ATTEMPTS = 3000
type _Selection = tuple[list[str], Array, list[int]]  # labels, vectors, and the highlighted ids, which come first


def entity_map(
    embedding: Any,
    path: PathLike | None = None,
    *,
    column: str | int | None = None,
    method: str = "pca",
    around: str | None = None,
    highlight: Iterable[str] = (),
    groups: Mapping[str, Any] | None = None,
    labels: int = 60,
) -> Any:
    """Draw entities in two dimensions. As in `similar`, vectors are normalized unless the model scores by distance.

    Args:
        embedding: A trained embedding, or a table estimator.
        path: A .png, .svg or .pdf output file.
        column: For a table estimator, the column whose levels to map.
        method: "pca" or "tsne".
        around: Map only this entity and its nearest neighbors, `labels` in total.
        highlight: Entities to label first, followed by the entity of highest degree in each region.
        groups: A value for each entity, such as its type, that sets its color.
        labels: The maximum number of labels. Labels never overlap.

    Returns:
        The matplotlib `Figure`.

    Raises:
        InputError: If a label is unknown, or `path` cannot be written.

    Example:
        >>> import npembed
        >>> model = npembed.train("family", dim=8, epochs=2)
        >>> figure = npembed.plot.entity_map(model, around="Ada", labels=10)
    """
    canvas.check_image_output(path)
    embedding = unwrap_embedding(embedding)
    levels = get_labeled_levels(embedding, column)
    if levels is None:
        canvas.check_type(embedding, Embedding, "a graph model")
    check_choice("method", method, MAX_POINTS)
    check_count("labels", labels, 0 if around is None else 2)
    highlighted_labels = [highlight] if isinstance(highlight, str) else list(highlight)
    if around is not None:
        highlighted_labels.insert(0, around)
    if levels is None:
        point_labels, vectors, highlighted_ids = _select_entities(embedding, highlighted_labels, around, labels, method)
        names = embedding.names
    else:
        point_labels, vectors, highlighted_ids = _select_levels(levels, highlighted_labels, around, labels, method)
        names = {}
    total_count = len(embedding.entities if levels is None else levels.labels)
    noun = "entities" if levels is None else "levels"
    point_count = len(point_labels)
    if method == "tsne" and point_count > 3 and np.ptp(vectors, axis=0).any():
        points, method_title = _project_tsne(vectors)
    else:
        points, method_title = _project_pca(vectors)

    figure = canvas.create_figure(*((7, 5.5) if point_count <= 30 else (10, 8)))
    axes = figure.subplots()
    marker_size = float(np.clip(12_000 / point_count, 2, 30))
    highlighted_count = min(len(highlighted_ids), point_count)
    if groups:
        colors = _assign_group_colors(axes, point_labels, groups)
    else:
        colors = np.array([COLORS[0]] * point_count)
        colors[:highlighted_count] = COLORS[1]
    axes.scatter(*points.T, s=marker_size, c=colors, alpha=0.45, linewidths=0, rasterized=point_count > 2000)
    count_text = f"{point_count:,} of {total_count:,}" if point_count < total_count else f"{total_count:,}"
    axes.set(title=f"{count_text} {noun} by {method_title}", xticks=[], yticks=[])
    axes.margins(0.09)
    axes.set_aspect("equal", adjustable="datalim")

    max_label_count = min(max(labels, highlighted_count), point_count)
    attempt_count = min(max(labels, _MAX_LABEL_ATTEMPTS), point_count)
    order = dict.fromkeys([*range(highlighted_count), *_select_first_per_grid_cell(points), *range(attempt_count)])
    texts = ((row, truncate_label(names.get(point_labels[row]) or point_labels[row], 38)) for row in order)
    required_rows = list(range(point_count if max_label_count == point_count else highlighted_count))
    rows = sorted({*draw_labels(axes, points, texts, required_rows, max_label_count), *required_rows})
    if rows:
        outline = {"edgecolors": "black", "linewidths": 0.6, "zorder": 4}
        axes.scatter(*points[rows].T, s=max(marker_size, 16), c=colors[rows], **outline)
    return canvas.save_figure(figure, path)


def _select_entities(
    embedding: Embedding, highlighted_labels: list[str], around: str | None, label_count: int, method: str
) -> _Selection:
    highlighted_ids = list(dict.fromkeys(get_entity_id(embedding, str(label)) for label in highlighted_labels))
    if around is None:
        other_ids = _sort_entities_by_degree(embedding)[: MAX_POINTS[method]].tolist()
    else:
        other_ids = [get_entity_id(embedding, row.entity) for row in embedding.similar(around, label_count - 1)]
    ids = list(dict.fromkeys([*highlighted_ids, *other_ids]))[: MAX_POINTS[method]]
    point_labels = [embedding.entities[row] for row in ids]
    vectors = check_finite(embedding.params["entity"][ids].astype(np.float64), "An entity vector")
    if not embedding.model.comparator.is_distance:
        vectors = unit_vjp(vectors)[0]
    return point_labels, vectors, highlighted_ids


def _select_levels(
    levels: LabeledLevels, highlighted_labels: list[str], around: str | None, label_count: int, method: str
) -> _Selection:
    for label in highlighted_labels:
        check_choice("level", str(label), levels.labels)
    highlighted_ids = list(dict.fromkeys(levels.labels.index(str(label)) for label in highlighted_labels))
    if around is None:
        other_ids = np.argsort(np.negative(levels.counts), kind="stable")
    else:
        other_ids = np.argsort(np.linalg.norm(levels.vectors - levels.vectors[highlighted_ids[0]], axis=1))[
            :label_count
        ]
    ids = list(dict.fromkeys([*highlighted_ids, *other_ids.tolist()]))[: MAX_POINTS[method]]
    return [levels.labels[row] for row in ids], levels.vectors[ids].astype(np.float64), highlighted_ids


def _sort_entities_by_degree(embedding: Embedding) -> Array:
    endpoints = np.empty(0, int) if embedding.facts is None else embedding.facts[:, ::2].ravel()
    return np.argsort(-np.bincount(endpoints, minlength=len(embedding.entities)), kind="stable")


def _select_first_per_grid_cell(points: Array) -> list[int]:
    """Return the first row in each cell of an 8×8 grid, which spreads the labels: hubs cluster together."""
    cells = np.floor((points - points.min(axis=0)) / (np.ptp(points, axis=0).max() / 7.99 or 1.0))
    return sorted(np.unique(cells, axis=0, return_index=True)[1].tolist())


def _project_pca(vectors: Array) -> tuple[Array, str]:
    centered = np.pad(vectors - vectors.mean(axis=0), ((0, 0), (0, max(2 - vectors.shape[1], 0))))
    variances, directions = np.linalg.eigh(centered.T @ centered)
    explained_fraction = variances[-2:].sum() / variances.sum() if variances.sum() > 0 else 1.0
    return centered @ directions[:, :-3:-1], f"PCA ({explained_fraction:.0%} of the variance)"


def _project_tsne(vectors: Array) -> tuple[Array, str]:
    initial_points = _project_pca(vectors)[0]
    tsne = import_optional("sklearn.manifold", "tabular").TSNE(
        perplexity=min(30, (len(vectors) - 1) / 3),
        init=initial_points * (1e-4 / initial_points[:, 0].std()),
        random_state=0,
    )
    return tsne.fit_transform(np.pad(vectors, ((0, 0), (0, 1)))), "t-SNE"  # TSNE rejects a single column


def _assign_group_colors(axes: Any, point_labels: list[str], groups: Mapping[str, Any]) -> Array:
    """Return each point's color, and add a legend. Only the largest groups have distinct colors."""
    sizes = Counter(str(groups[label]) for label in point_labels if label in groups)
    if not sizes:
        raise InputError(f"groups has none of the entities on the map, such as {point_labels[0]!r}.")
    palette = {group: color for (group, _), color in zip(sizes.most_common(), COLORS, strict=False)}
    colors = [palette.get(str(groups[label]), GRAY) if label in groups else GRAY for label in point_labels]
    entries = palette | ({"(others)": GRAY} if GRAY in colors else {})
    canvas.add_legend(
        axes.figure, {group: axes.scatter([], [], c=color) for group, color in entries.items()}, "right upper"
    )
    return np.array(colors)
