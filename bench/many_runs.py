"""Concurrent runs of the default recipe, compared with the same runs one after another."""

import os
import time
from unittest import mock

import npembed
from bench.support.common import add_gpu_option, format_table, get_gpu_name, make_parser, publish_section
from bench.support.measure import run_in_subprocess
from npembed.graph.experiments import tuning

CPU_DATASETS = ("umls", "wn18rr")
GPU_DATASETS = ("umls", "fb15k-237")
JOBS = ("seeds", "trials")


def train_seeds(graph, run_count, is_concurrent, options):
    runs = [{"seed": seed} for seed in range(run_count)]
    if is_concurrent:
        npembed.train_many(graph, runs, **options)
        return
    for run in runs:
        npembed.train(graph, **run, **options)


def train_trials(graph, run_count, is_concurrent, options):
    if is_concurrent:
        tuning.tune(graph, "complex", trials=run_count, **options)
        return
    with mock.patch("npembed.graph.experiments.search._ROUND_SIZE", 1):
        tuning.tune(graph, "complex", trials=run_count, **options)


def measure_job(source, job, run_count, is_concurrent, options, repeat_count):
    """Return the seconds of each of `repeat_count` repetitions. The first includes imports and compilation."""
    graph = npembed.read_graph(source)
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        {"seeds": train_seeds, "trials": train_trials}[job](graph, run_count, is_concurrent, options)
        durations.append(time.perf_counter() - start)
    return durations


def main():
    parser = make_parser(__doc__)
    add_gpu_option(parser)
    parser.add_argument("--datasets", nargs="+", metavar="NAME", help="the data sets to run")
    parser.add_argument("--only", choices=JOBS, help="run only this job (default: both, or seeds with --gpu)")
    parser.add_argument("--backend", help="the backend of every run (default: auto, or jax with --gpu)")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    datasets = options.datasets or (["nations"] if options.quick else GPU_DATASETS if options.gpu else CPU_DATASETS)
    jobs = [options.only] if options.only else JOBS[:1] if options.gpu else JOBS
    run_count = 2 if options.quick else 32 if options.gpu else 8
    backend = options.backend or ("jax" if options.gpu else "auto")
    train_options = {"backend": backend, "progress": False} | ({"dim": 4, "epochs": 1} if options.quick else {})
    calls = ("first", "second") if options.gpu else ("first",)  # on a GPU, compilation takes longer than training
    rows = []
    for dataset in datasets:
        for job in jobs:
            arguments = "bench.many_runs.measure_job", options.data / "kg" / dataset, job, run_count
            sequential, concurrent = (
                run_in_subprocess(*arguments, is_concurrent, train_options, len(calls))[0]
                for is_concurrent in (False, True)
            )
            for call, baseline, seconds in zip(calls, sequential, concurrent, strict=True):
                times = f"{baseline:.2f}", f"{seconds:.2f}", f"{baseline / seconds:.1f}×"
                rows.append([dataset, f"{run_count} {job}", call, *times])
    header = ["Data set", "Work", "Call", "One after another, s", "Concurrent, s", "Speed-up"]
    caption = (
        f"ComplEx's default recipe with `backend={backend!r}`, by `train_many` or `tune`, in wall-clock time. "
        "Each column has its own process, whose first call includes imports and compilation."
    )
    title = f"Speed: many runs on a {'GPU' if options.gpu else 'CPU'}"
    gpu_name = get_gpu_name() if options.gpu else ""
    publish_section(options, title, f"{caption}\n\n{format_table(header, rows)}", gpu=gpu_name)


if __name__ == "__main__":
    main()
