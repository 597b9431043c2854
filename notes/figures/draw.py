"""Draw the manual's figures: python notes/figures/draw.py [--data DIRECTORY]

Every score and weight in them comes from the package. The calendar requires
DIRECTORY/tables/bike_sharing_hourly.csv.gz, the UCI Bike Sharing data (Fanaee-T and Gama 2013, CC BY 4.0).
"""

import argparse
import calendar
import os
from pathlib import Path

import numpy as np
from PIL import Image

from npembed.core.arrays import sigmoid
from npembed.core.optimizers import Adam
from npembed.io.tables import read_table
from npembed.models import ComplEx, DistMult, TransE, TransH
from npembed.plot.canvas import COLORS, GRAY, add_legend, create_figure
from npembed.plot.label_layout import draw_labels
from npembed.tabular import MLP, lookup_vjp, shared_rows, soft_bin

BLUE, RED, GREEN = COLORS[:3]


def save_figure(figure, name):
    figure.canvas.draw()
    image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    image.quantize(256, Image.Quantize.FASTOCTREE).save(Path(__file__).with_name(f"{name}.png"), optimize=True)


def add_label(axes, text, position, offset, **style):
    axes.annotate(text, position, offset, textcoords="offset points", va="center", **style)


def add_arrow(axes, start, end, color):
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": color, "lw": 2, "shrinkA": 0})


def draw_translations():
    head, tails = np.array([0.0, 2.0]), np.array([[3.0, 3.0], [3.0, 2.0], [3.0, 1.0]])
    translation, normal = np.array([3.0, 0.0]), np.array([0.0, 1.0])
    figure = create_figure(9, 3.9)
    left, right = figure.subplots(1, 2)
    for axes, title, scores in (
        (left, "TransE: h + r can reach only one child", TransE("squared").score(head, translation, tails)),
        (
            right,
            "TransH: the children share one projection",
            TransH().score(head, {"translation": translation, "normal": normal}, tails),
        ),
    ):
        axes.set(title=title, xlim=(-1.2, 5.2), ylim=(-0.9, 3.6), xticks=[], yticks=[], aspect="equal")
        axes.scatter(*np.vstack([head, tails]).T, s=60, color=BLUE, zorder=3)
        add_label(axes, "Ada", head, (-9, 0), ha="right")
        for name, tail, score in zip(("Bob", "Cleo", "Dan"), tails, scores, strict=True):
            label = f"{name}: s = {score + 0:.0f}".replace("-", "−")
            add_label(axes, label, tail, (10, 0), color=RED if score else "black")
    add_arrow(left, head, head + translation - [0.05, 0], GREEN)
    add_label(left, "r (has child)", head + translation / 2, (0, 12), ha="center", color=GREEN)
    left.plot(*tails.T, color=RED, linestyle=":")

    right.axhline(0, color=GRAY, linewidth=5, alpha=0.5)
    add_label(right, "hyperplane", (5.1, 0), (0, 11), ha="right", color="#555555")
    for point, name in ((head, "Ph"), (tails[0], "Pt")):
        projection = point - (normal @ point) * normal
        right.plot(*np.array([point, projection]).T, color=GRAY, linestyle="--")
        right.scatter(*projection, s=60, color="white", edgecolors=BLUE, linewidths=2, zorder=4)
        add_label(right, name, projection, (0, -15), ha="center")
    add_arrow(right, (0, 0), translation - [0.05, 0], GREEN)
    add_label(right, "b (has child)", translation / 2, (0, 13), ha="center", color=GREEN)
    add_arrow(right, (-0.8, 0), normal - [0.8, 0], "black")
    add_label(right, "w", normal - [0.8, 0], (0, 6), ha="center")
    save_figure(figure, "translations")


def fit_probabilities(model, adjacency):
    """Return the probability of each pair after fitting `adjacency`, as in notes/models/bilinear.md."""
    e, r = np.split(np.random.default_rng(0).normal(0, 0.5, (len(adjacency) + 1, 8)), [-1])
    for _ in range(2000):
        scores, pullback = model.vjp(e[:, None], r, e[None])
        dh, dr, dt = pullback(sigmoid(scores) - adjacency)
        e, r = e - 0.02 * (dh[:, 0] + dt[0]), r - 0.02 * dr
    return sigmoid(scores)


def draw_asymmetry():
    parent = np.eye(5, k=1)
    panels = {
        "The facts: A is B's parent, ...": parent,
        "DistMult cannot tell which way": fit_probabilities(DistMult(), parent),
        "ComplEx can": fit_probabilities(ComplEx(), parent),
    }
    figure = create_figure(9, 3.3)
    for axes, (title, probabilities) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(probabilities.round(1), cmap="Blues", vmin=0, vmax=1)
        for (row, column), probability in np.ndenumerate(probabilities.round(1)):
            axes.text(
                column,
                row,
                f"{probability:g}",
                ha="center",
                va="center",
                color="white" if probability > 0.7 else "black",
            )
        axes.set_xticks(range(5), "ABCDE")
        axes.set_yticks(range(5), "ABCDE")
        axes.set(title=title, xlabel="tail (child)", ylabel="head (parent)")
    save_figure(figure, "asymmetry")


def draw_soft_binning():
    figure = create_figure(9, 3.1)
    titles = {0.01: "Centers 0.01 apart: hard bins", 1: "1 apart: a blend", 1000: "1000 apart: flat, but for spikes"}
    for axes, (spacing, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        centers, x = spacing * np.arange(3.0), spacing * np.arange(-400, 1201) / 400
        axes.set_prop_cycle(color=COLORS, linestyle=["-", "--", "-."] * 2 + [":"])
        lines = axes.plot(x, soft_bin(x, centers, np.eye(3)), linewidth=1.8)
        axes.set_xticks(centers, [f"{center:g}" for center in centers])
        axes.set(title=title, xlabel="x", ylim=(-0.03, 1.03))
    figure.axes[0].set_ylabel("weight")
    add_legend(figure, dict(zip(("first center", "second", "third"), lines, strict=True)), "lower center", ncols=3)
    save_figure(figure, "soft-binning")


def train_level_vectors(codes, counts, target):
    """Train a 2-D vector for each level of each column, under an MLP that predicts `target`."""
    rng, head, adam = np.random.default_rng(0), MLP((64, 64)), Adam()
    ids = shared_rows(codes, counts)
    params = head.init(len(counts), 2, 1, rng) | {"table": rng.normal(0, 0.01, (sum(counts), 2))}
    state, step_count = {name: adam.init(x) for name, x in params.items()}, 3000
    for step in range(1, step_count + 1):
        rows = rng.integers(len(ids), size=256)
        vectors, pull_table = lookup_vjp(ids[rows], params["table"])
        predictions, pull_head = head.vjp(params, vectors)
        gradients, d_vectors = pull_head((predictions - target[rows, None, None]) / len(rows))
        gradients["table"] = np.zeros_like(params["table"])
        np.add.at(gradients["table"], *pull_table(d_vectors))
        for name, gradient in gradients.items():
            update, state[name] = adam.update(gradient, state[name], 0.01 * (1 - step / step_count), step)
            params[name] += update
    return np.split(params["table"], np.cumsum(counts)[:-1])


def draw_calendar_vectors(data_directory):
    table = read_table(Path(data_directory, "tables", "bike_sharing_hourly.csv.gz"), header=True)
    columns = dict(zip(table.names, table.columns, strict=True))
    fields = ("weekday", "mnth", "hr", "yr", "holiday", "weathersit")
    codes = np.column_stack([np.unique(np.array(columns[x], int), return_inverse=True)[1] for x in fields])
    rentals = np.log(np.array(columns["cnt"], float))
    days, months, *_ = train_level_vectors(codes, codes.max(axis=0) + 1, (rentals - rentals.mean()) / rentals.std())

    figure = create_figure(9, 4)
    panels = (
        ("Weekdays", days, [calendar.day_abbr[day - 1] for day in range(7)]),
        ("Months", months, calendar.month_abbr[1:]),
    )
    for axes, (title, points, _) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.plot(*np.vstack([points, points[0]]).T, color="#cccccc", zorder=0)
        axes.scatter(*points.T, color=BLUE)
        axes.set(title=title, xticks=[], yticks=[])
        axes.set_aspect("equal", adjustable="datalim")
        axes.margins(0.15)
    for axes, (_, points, names) in zip(figure.axes, panels, strict=True):
        draw_labels(axes, points, enumerate(names), list(range(len(names))), len(names))
    save_figure(figure, "calendar")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("NPEMBED_DATA"), metavar="DIRECTORY")
    data_directory = parser.parse_args().data
    draw_translations()
    draw_asymmetry()
    draw_soft_binning()
    if data_directory:
        draw_calendar_vectors(data_directory)
    else:
        print("Skipped calendar.png, which requires --data.")
