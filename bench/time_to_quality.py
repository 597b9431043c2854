"""Time from a command's start to a validation MRR, compared with PyKEEN."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import npembed
from bench.support.common import format_table, make_parser, publish_section
from bench.support.measure import measure_cold_start
from bench.support.results_page import RESULTS

TARGET_MRR = 0.30
# The two best settings of a search over ComplEx with a 1-N softmax (dim 64 and 128), and TransE and DistMult with
# 16 or 32 negatives, with and without N3.
PYKEEN_SETTINGS = {
    "PyKEEN complex, 1-N": {"model": "complex", "dim": 128, "rate": 0.1, "batch": 256, "init": 0.01},
    "PyKEEN transe, sampled": {"model": "transe", "dim": 64, "rate": 0.3, "batch": 1024, "init": 0.01, "negatives": 16},
}


def measure_npembed_curve(directory, model, epoch_counts):
    """Return (seconds, validation MRR) of a complete `npembed train` command for each of `epoch_counts`."""
    graph, points = npembed.read_graph(directory), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for epochs in epoch_counts:
            path = Path(temporary_directory, "model")
            flags = f"--model {model} --epochs {epochs} --validate-every 0 --no-evaluate --no-facts --quiet".split()
            seconds, _ = measure_cold_start("-m", "npembed", "train", directory, "-o", path, *flags)
            points.append((seconds, npembed.evaluate(npembed.load(path), graph, split="valid", drop_unseen=True).mrr))
    return points


def measure_pykeen_curve(directory, settings, target_mrr, timeout):
    request = json.dumps([str(directory), time.time(), target_mrr, timeout, settings])
    process = subprocess.run(
        [sys.executable, "-m", "bench.implementations.pykeen_training", request], stdout=subprocess.PIPE, check=True
    )
    return [tuple(json.loads(line)) for line in process.stdout.splitlines()]


def draw_curves(curves):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name)
    axes.axhline(TARGET_MRR, color="gray", linewidth=0.8, linestyle=":")
    axes.set(
        xscale="log", xlabel="seconds from the command's start", ylabel="validation MRR", title="FB15k-237 on a CPU"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(RESULTS.parent / "figures" / "quality-against-time.png", dpi=120)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--limit", type=float, default=90, help="PyKEEN's training timeout in seconds")
    options = parser.parse_args()
    directory = options.data / "kg" / ("umls" if options.quick else "fb15k-237")
    curves = {
        f"npembed {model}": measure_npembed_curve(directory, model, (1, 2, 4, 10)) for model in ("distmult", "complex")
    }
    for name, settings in PYKEEN_SETTINGS.items():
        curves[name] = measure_pykeen_curve(directory, settings, TARGET_MRR, 1 if options.quick else options.limit)
    seconds_to_target = {
        name: next((seconds for seconds, mrr in points if mrr >= TARGET_MRR), None) for name, points in curves.items()
    }
    rows = [
        [
            name,
            f"{seconds_to_target[name]:.1f}" if seconds_to_target[name] else f"not in {points[-1][0]:.0f}",
            "{1:.3f} at {0:.0f} s".format(*max(points, key=lambda point: point[1])),
        ]
        for name, points in curves.items()
    ]
    body = (
        "Filtered validation MRR on FB15k-237. Times include imports, reading, compilation and training, and exclude "
        "evaluation. npembed runs its default recipe for 1, 2, 4 and 10 epochs. PyKEEN runs "
        "a softmax with inverse triples, Adagrad and [these settings](../bench/time_to_quality.py).\n\n"
        + format_table(["Run", f"Seconds to MRR {TARGET_MRR}", "Best MRR"], rows)
        + "\n\n![Validation MRR against time](figures/quality-against-time.png)"
    )
    if not options.quick:
        draw_curves(curves)
    publish_section(options, "Time to quality", body, ("torch", "pykeen"))


if __name__ == "__main__":
    main()
