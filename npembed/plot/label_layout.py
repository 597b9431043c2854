"""Position labels beside points without overlapping other labels or labeled points."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import import_optional
from npembed.plot.canvas import LITERAL_TEXT

_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_GAPS = (4, 14, 26, 40, 56, 74, 94)  # in points; all but the first get a leader line
_LABEL_BOX = {"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.75}


def draw_labels(
    axes: Any, points: Array, labels: Iterable[tuple[int, str]], required_rows: list[int], max_count: int
) -> list[int]:
    """Draw up to `max_count` (row, text) `labels` in order, and return their rows. `required_rows` may get a leader."""
    figure = axes.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # freeze the positions
    axes.set_autoscale_on(False)
    renderer = figure.canvas.get_renderer()
    scale = 72 / figure.dpi
    font = import_optional("matplotlib.font_manager", "plot").FontProperties(size=10 if max_count <= 30 else 8)
    positions = axes.transData.transform(points) * scale
    bounds = axes.bbox.get_points() * scale

    # The occupied boxes.
    centers = positions[required_rows]
    half_sizes = np.full((len(required_rows), 2), 3.0)
    labeled_rows: list[int] = []
    for row, text in labels:
        if len(labeled_rows) == max_count:
            break
        is_required = row in required_rows
        if not is_required and (abs(centers - positions[row]) < half_sizes + 6).all(axis=1).any():
            continue
        width = renderer.get_text_width_height_descent(text, font, ismath=False)[0] * scale
        half_size = np.array([width / 2 + 1, font.get_size() * 0.65])
        offsets = np.concatenate([_DIRECTIONS * (half_size + gap) for gap in _GAPS[: None if is_required else 1]])
        candidates = positions[row] + offsets
        is_inside = ((candidates - half_size > bounds[0]) & (candidates + half_size < bounds[1])).all(axis=1)
        is_free = is_inside & ~(abs(candidates[:, None] - centers) < half_size + half_sizes).all(axis=2).any(axis=1)
        if is_free.any():
            candidate_index = int(is_free.argmax())
            leader_line = (
                {"arrowstyle": "-", "color": "#555555", "linewidth": 0.6}
                if candidate_index >= len(_DIRECTIONS)
                else None
            )
            style = {
                "ha": "center",
                "va": "center",
                "font": font,
                "bbox": _LABEL_BOX,
                "arrowprops": leader_line,
                **LITERAL_TEXT,
            }
            axes.annotate(text, points[row], offsets[candidate_index], textcoords="offset points", **style)
            centers = np.vstack([centers, candidates[candidate_index], positions[row]])
            half_sizes = np.vstack([half_sizes, half_size, (3, 3)])
            labeled_rows.append(row)
    return labeled_rows
