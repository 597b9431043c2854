"""Training and ranking on the CPU after warm-up, on both backends, compared with other libraries."""

import os
import sys

from bench.support.common import describe_machine, make_parser, publish_row
from bench.support.measure import run_in_subprocess
from bench.support.results_page import MACHINE_PLACEHOLDER, MergedTable
from bench.support.workloads import Workload, load_dataset

HANDWRITTEN = "Handwritten"
BASELINES = {
    "PyKEEN": "pykeen.measure_workload",
    "TorchKGE": "pytorch.measure_torchkge",
    "PyG": "pytorch.measure_pyg",
    HANDWRITTEN: "pytorch.measure_handwritten",
}
BASELINE_PACKAGES = ("torch", "pykeen", "torchkge", "torch-geometric")
PYKEEN_MODELS = ("transh", "transe", "distmult", "rescal", "complex", "hole", "ntn")
CORE_WORKLOADS = [
    Workload("transh", 1),
    Workload("transh", 32),
    Workload("distmult", 1),
    Workload("distmult", 32),
    Workload("rescal", 1),
    Workload("distmult", 0),
    Workload("transh", None),
    Workload("distmult", None),
]
SUITES = {
    "core": ("fb15k-237", CORE_WORKLOADS),
    "models": (
        "fb15k-237",
        [
            Workload(model, negative_count)
            for negative_count in (1, None)
            for model in PYKEEN_MODELS
            if Workload(model, negative_count) not in CORE_WORKLOADS
        ],
    ),
    **{name: (name, [Workload("distmult", 1), Workload("distmult", None)]) for name in ("umls", "wn18rr", "generated")},
}
_COLUMNS = ("JAX", "NumPy", "Best library", "Speed-up", "Rounds", "Machine")
CORE_TABLE = MergedTable(
    "Speed: core",
    "Triples or queries per second on FB15k-237. The speed-up is JAX's over the best library.",
    "python -m bench.speed core",
    ("Work",),
    (*_COLUMNS[:4], HANDWRITTEN, "JAX's utilization", "Peak MB: JAX / NumPy / library", *_COLUMNS[4:]),
)
OTHER_TABLE = MergedTable(
    "Speed: other models and graphs",
    "As above. The generated graph has a million entities.",
    "python -m bench.speed models umls wn18rr generated",
    ("Graph", "Work"),
    _COLUMNS,
)


def is_supported(baseline, workload):
    if workload.shared_negatives:
        return False
    if baseline == HANDWRITTEN:
        return workload.model in ("transh", "distmult") and workload.negatives is not None
    if baseline == "PyKEEN":  # its full softmax would build a (batch, entities, dim) array
        return workload.model in PYKEEN_MODELS and workload.negatives != 0
    supported_models = ("transe", "distmult", "complex") + ("transh", "rescal") * (baseline == "TorchKGE")
    return workload.model in supported_models and workload.negatives != 0


def format_utilization(workload, dataset, throughput, flops, bandwidth):
    """Return the workload's minimum memory traffic or operations, as a fraction of the machine's limit."""
    if workload.negatives:
        cost, limit, unit = workload.count_bytes_per_triple(dataset), bandwidth, "B/s"
    else:
        cost, limit, unit = workload.count_flops_per_triple(dataset), flops, "FLOP/s"
    scaled_limit, prefix = (limit / 1e12, "T") if limit >= 1e12 else (limit / 1e9, "G")
    return f"{throughput * cost / limit:.0%} of {scaled_limit:.{1 if scaled_limit < 10 else 0}f} {prefix}{unit}"


def format_throughput(throughput):
    if throughput is None:
        return ""
    if throughput >= 10**6:
        return f"{throughput / 10**6:.{1 if throughput >= 10**7 else 2}f}M"
    return f"{throughput / 1000:,.0f}k" if throughput >= 10_000 else f"{throughput:,.0f}"


def find_best_library(throughputs):
    """Return the name of the fastest library among the keys of `throughputs`, or None if there is none."""
    libraries = [name for name in BASELINES if name in throughputs and name != HANDWRITTEN]
    return max(libraries, key=throughputs.get, default=None)


def format_library_comparison(throughput, throughputs, decimal_count=1):
    """Return the fields for the best library in `throughputs`, and for the ratio of `throughput` to its rate."""
    library = find_best_library(throughputs)
    if library is None:
        return "", ""
    speedup = throughput / throughputs[library]
    return f"{format_throughput(throughputs[library])} ({library})", f"{speedup:.{decimal_count}f}×"


def measure_row(workload, dataset, machine_limits, round_count):
    """Time `workload` in every implementation that supports it, and return its row, keyed by column name."""
    jobs = {
        name: ("bench.implementations.npembed_api.measure_workload", workload, dataset, name)
        for name in ("jax", "numpy")
    }
    jobs |= {
        name: (f"bench.implementations.{BASELINES[name]}", workload, dataset, "cpu")
        for name in BASELINES
        if is_supported(name, workload)
    }
    # Contention can only lower throughput, so each implementation reports its best round.
    rounds = [{name: run_in_subprocess(*job) for name, job in jobs.items()} for _ in range(round_count)]
    best_results = {name: max(results[name] for results in rounds) for name in jobs}
    throughputs = {name: throughput for name, (throughput, _) in best_results.items()}
    print(workload, *(f"{name} {rate:,.0f}" for name, rate in throughputs.items()), sep="; ", file=sys.stderr)
    library_field, speedup_field = format_library_comparison(throughputs["jax"], throughputs)
    peak_mbs = [best_results[name][1] for name in ("jax", "numpy", find_best_library(throughputs)) if name]
    return {
        "Work": str(workload),
        "JAX": format_throughput(throughputs["jax"]),
        "NumPy": format_throughput(throughputs["numpy"]),
        "Best library": library_field,
        "Speed-up": speedup_field,
        HANDWRITTEN: format_throughput(throughputs.get(HANDWRITTEN)),
        "JAX's utilization": format_utilization(workload, dataset, throughputs["jax"], *machine_limits),
        "Peak MB: JAX / NumPy / library": " / ".join(f"{peak_mb:,.0f}" for peak_mb in peak_mbs),
        "Rounds": round_count,
        "Machine": MACHINE_PLACEHOLDER,
    }


def main():
    parser = make_parser(__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--rounds", type=int, default=3, help="processes per implementation; the best is reported")
    parser.add_argument("--work", nargs="+", help='only the rows with this Work field, such as "distmult, K = 1"')
    options = parser.parse_args()
    jobs = [
        (suite, workload)
        for suite in options.suites
        for workload in SUITES[suite][1]
        if not options.work or str(workload) in options.work
    ]
    if not jobs:
        parser.error(f"--work {options.work} matches no row of the suites {options.suites}")
    os.environ["JAX_PLATFORMS"] = "cpu"
    machine = describe_machine(BASELINE_PACKAGES)
    machine_limits, _ = run_in_subprocess("bench.support.measure.measure_cpu_limits")
    for suite, workload in jobs:
        graph_name = SUITES[suite][0]
        round_count = 1 if options.quick or suite == "generated" else options.rounds
        dataset = load_dataset(options.data, "umls" if options.quick else graph_name)
        row = {"Graph": graph_name} | measure_row(workload, dataset, machine_limits, round_count)
        publish_row(options, CORE_TABLE if suite == "core" else OTHER_TABLE, row, machine)


if __name__ == "__main__":
    main()
