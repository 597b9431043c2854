"""Quality by relation."""

from typing import Any

import numpy as np

from npembed.core.errors import check_choice, check_count
from npembed.graph.ranking.metrics import METRICS, Evaluation, summarize_ranks
from npembed.io.atomic import PathLike
from npembed.io.table_reader import format_count
from npembed.plot import canvas
from npembed.plot.canvas import COLORS, GRAY, LITERAL_TEXT, truncate_label

_MAX_BARS = 1000  # more would exceed matplotlib's maximum image height


def quality_by_relation(
    evaluation: Evaluation, path: PathLike | None = None, *, metric: str = "mrr", top: int = 30
) -> Any:
    """Draw a bar for each relation, best first.

    Args:
        evaluation: The result of `evaluate`.
        path: A .png, .svg or .pdf output file.
        metric: "mrr", "mean_rank", "hits_at_1", "hits_at_3" or "hits_at_10".
        top: How many of the most frequent relations get a separate bar. The others are aggregated in one.

    Returns:
        The matplotlib `Figure`.

    Raises:
        InputError: If `path` cannot be written.

    Example:
        >>> import npembed
        >>> model = npembed.train("family", dim=8, epochs=2)
        >>> figure = npembed.plot.quality_by_relation(npembed.evaluate(model, "family"))
    """
    canvas.check_image_output(path)
    canvas.check_type(evaluation, Evaluation, "the result of npembed.evaluate")
    check_choice("metric", metric, METRICS)
    check_count("top", top, 1)
    by_frequency = sorted(evaluation.by_relation, key=lambda row: -row.questions)
    rows = sorted(
        by_frequency[: min(top, _MAX_BARS)], key=lambda row: getattr(row, metric), reverse=metric != "mean_rank"
    )
    colors = [COLORS[0]] * len(rows)
    if other_relations := {row.group for row in by_frequency[len(rows) :]}:
        is_other = np.array([label in other_relations for label in evaluation.relations])[evaluation.triples[:, 1]]
        rows.append(summarize_ranks(format_count(len(other_relations), "other relation"), evaluation.ranks[is_other]))
        colors.append(GRAY)

    figure = canvas.create_figure(9, 1.5 + 0.24 * len(rows))
    axes = figure.subplots()
    positions = range(len(rows))
    values = [getattr(row, metric) for row in rows]
    axes.barh(positions, values, color=colors, height=0.7)
    axes.set_yticks(positions, [truncate_label(row.group, 52) for row in rows], fontsize=9, **LITERAL_TEXT)
    value_format = "{:,.1f}" if metric == "mean_rank" else "{:.3f}"
    value_labels = [f"{value_format.format(x)}  ({row.questions // 2:,})" for x, row in zip(values, rows, strict=True)]
    axes.secondary_yaxis("right").set_yticks(positions, value_labels, fontsize=9)
    reference_lines = {
        f"{name}: {value_format.format(value)}": axes.axvline(value, color=color, linestyle=line_style)
        for name, value, color, line_style in (
            ("all relations", getattr(evaluation, metric), COLORS[1], "--"),
            ("chance", getattr(evaluation.chance, metric), "black", ":"),
        )
    }
    title = {"mrr": "MRR", "mean_rank": "Mean rank"}.get(metric, metric.replace("hits_at_", "Hits@"))
    axes.set(title=f"{title} by relation (triples ranked)", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(0, None if metric == "mean_rank" else 1)
    canvas.add_legend(figure, reference_lines, "lower center", ncols=2)
    return canvas.save_figure(figure, path)
