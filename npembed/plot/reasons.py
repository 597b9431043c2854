"""A reasoner's explanation, as a row of arrows for each reason."""

from typing import Any

from npembed.graph.reasoning.explanation import Explanation, Fact
from npembed.io.atomic import PathLike
from npembed.plot.canvas import (
    COLORS,
    GRAY,
    LITERAL_TEXT,
    check_image_output,
    check_type,
    create_figure,
    save_figure,
    truncate_label,
)


def why(explanation: Explanation, path: PathLike | None = None) -> Any:
    """Draw a predicted triple, and below it the supporting facts of each reason.

    Args:
        explanation: The result of `Reasoner.explain`.
        path: A .png, .svg or .pdf output file.

    Returns:
        The matplotlib `Figure`.

    Raises:
        InputError: If `explanation` has another type, or `path` cannot be written.

    Example:
        >>> import npembed
        >>> model = npembed.train("family", "reasoner", vectors=())
        >>> figure = npembed.plot.why(model.explain("Ada", "mother", "Priya"), "why.png")
    """
    check_type(explanation, Explanation, "the result of Reasoner.explain")
    check_image_output(path)
    max_path_length = max((len(reason.facts) for reason in explanation), default=1)
    figure = create_figure(max(8.5, 3.2 + 2.2 * max_path_length), 1.2 + 0.85 * len(explanation))
    axes = figure.add_subplot(xlim=(-0.32, 1.1), ylim=(-len(explanation) - 0.6, 0.5))
    axes.set_axis_off()
    head, _, tail = explanation.triple
    prediction_caption = (
        "training fact" if explanation.probability is None else f"probability {explanation.probability:.2g}"
    )
    _draw_row(axes, explanation, [explanation.triple], [head, tail], 0, prediction_caption)
    for row, reason in enumerate(explanation, 1):
        nodes = [head if head in reason.facts[0][::2] else tail]
        for start, _, end in reason.facts:
            nodes.append(end if start == nodes[-1] else start)
        caption = f"confidence {reason.confidence:.2f}\nsupport {reason.support:,}"
        if nodes[0] == head:
            _draw_row(axes, explanation, list(reason.facts), nodes, -row, caption)
        else:  # a rule with a constant on the tail, which is drawn on the right
            _draw_row(axes, explanation, list(reason.facts), nodes[::-1], -row, caption)
    if not explanation:
        axes.text(0.5, -0.45, explanation.title.rpartition(". ")[2], ha="center", color=GRAY, **LITERAL_TEXT)
    return save_figure(figure, path)


def _draw_row(axes: Any, explanation: Explanation, facts: list[Fact], nodes: list[str], y: int, caption: str) -> None:
    def format_label(label: str, max_length: int) -> str:
        return truncate_label(explanation.names.get(label, label), max_length)

    axes.text(-0.32, y, caption, va="center", fontsize=9, color="#444444")
    boxes = []
    for index, node in enumerate(nodes):
        color = COLORS[0] if node in explanation.triple[::2] else GRAY
        box_style = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": color}
        x = index / len(facts)
        boxes.append(
            axes.text(
                x, y, format_label(node, 22), ha="center", va="center", fontsize=9, bbox=box_style, **LITERAL_TEXT
            )
        )
    style = {"color": COLORS[1], "linestyle": "--"} if y == 0 else {"color": "#444444"}
    for index, (start, relation, _) in enumerate(facts):
        source, target = (index, index + 1) if start == nodes[index] else (index + 1, index)
        patches = {"patchA": boxes[source].get_bbox_patch(), "patchB": boxes[target].get_bbox_patch()}
        axes.annotate(
            "", (target / len(facts), y), (source / len(facts), y), arrowprops={"arrowstyle": "->", **patches, **style}
        )
        label = format_label(relation, max(24, 72 // len(facts)))
        axes.text(
            (index + 0.5) / len(facts), y + 0.2, label, ha="center", fontsize=8, color=style["color"], **LITERAL_TEXT
        )
