"""Learning curves."""

from collections.abc import Mapping
from typing import Any

from npembed.core.errors import InputError
from npembed.graph.embedding import Embedding
from npembed.graph.reasoning.reasoner import unwrap_embedding
from npembed.io.atomic import PathLike
from npembed.plot.canvas import COLORS, add_legend, check_image_output, check_type, create_figure, save_figure

_LINE_STYLES = ("-", "--", ":", "-.")


def learning_curves(runs: Any, path: PathLike | None = None) -> Any:
    """Draw loss and validation MRR by epoch. A ring marks the selected epoch.

    Args:
        runs: A trained embedding, or a dict of them by name.
        path: A .png, .svg or .pdf output file.

    Returns:
        The matplotlib `Figure`.

    Raises:
        InputError: If `path` cannot be written.

    Example:
        >>> import npembed
        >>> model = npembed.train("family", dim=8, epochs=2)
        >>> figure = npembed.plot.learning_curves(model, "curves.png")
    """
    check_image_output(path)
    if not isinstance(runs, Mapping):
        runs = unwrap_embedding(runs)
        check_type(runs, Embedding, "a graph model, or a dict of them by name")
        runs = {runs.model.name: runs}
    runs = {name: unwrap_embedding(run) for name, run in runs.items()}
    for name, run in runs.items():
        check_type(run, Embedding, "graph models")
        if not run.history:
            raise InputError(f"{name} has no training history to draw.")
    if not runs:
        raise InputError("runs must contain at least one model, got an empty mapping.")
    titles = {"loss": "Training loss"}
    if any("valid_mrr" in run.history.columns for run in runs.values()):
        titles["valid_mrr"] = "Validation MRR (ring: selected epoch)"

    figure = create_figure(1 + 4 * len(titles), 3.5 + 0.1 * len(runs))
    lines = {}
    for axes, (field, title) in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles.items(), strict=True):
        for run_index, (name, run) in enumerate(runs.items()):
            points = {
                record.epoch: getattr(record, field) for record in run.history if getattr(record, field) is not None
            }
            color = COLORS[run_index % len(COLORS)]
            line_style = _LINE_STYLES[run_index // len(COLORS) % len(_LINE_STYLES)]
            marker = "." if len(points) <= 40 else ""
            (lines[name],) = axes.plot(list(points), list(points.values()), color=color, ls=line_style, marker=marker)
            if field == "valid_mrr" and run.epoch in points:
                axes.scatter(run.epoch, points[run.epoch], s=110, facecolors="none", edgecolors=color, linewidths=1.5)
        axes.set(title=title, xlabel="epoch")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    add_legend(figure, lines, "lower center", ncols=min(len(runs), len(titles) + 1))
    return save_figure(figure, path)
