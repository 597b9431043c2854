"""Training and ranking on one NVIDIA GPU, compared with compiled PyTorch and other libraries."""

import os
import statistics

from bench.speed import (
    BASELINE_PACKAGES,
    BASELINES,
    HANDWRITTEN,
    format_library_comparison,
    format_throughput,
    format_utilization,
    is_supported,
)
from bench.support.common import format_table, get_gpu_name, make_parser, publish_section
from bench.support.measure import run_with_timing_lock
from bench.support.workloads import Workload, generate_dataset, load_dataset

NPEMBED_MODULE = "bench.implementations.npembed_api."
TRAINING = [
    Workload("transh", 1),
    Workload("transh", 32),
    Workload("distmult", 1),
    Workload("rescal", 1),
    Workload("distmult", 0),
]
RANKING = [Workload("transh", None), Workload("distmult", None)]
SHARED_NEGATIVES = Workload("transh", 256, shared_negatives=True)


def main():
    options = make_parser(__doc__).parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    name = "umls" if options.quick else "fb15k-237"
    dataset = load_dataset(options.data, name)
    large_dataset = generate_dataset(*((2000, 10**4) if options.quick else (2 * 10**6, 4 * 10**6)))
    workloads = [*TRAINING, TRAINING[-1]._replace(precision="bfloat16")]

    # A row is a label, a workload, a data set, and the name of the function that times npembed.
    rows = [(str(workload), workload, dataset, "measure_gpu_training") for workload in workloads]
    large_label = f"{SHARED_NEGATIVES}, {large_dataset.entity_count:,} entities"
    rows.append((large_label, SHARED_NEGATIVES, large_dataset, "measure_gpu_training"))
    for workload in RANKING:
        rows += [
            (f"{workload}, again", workload, dataset, "measure_gpu_validation"),
            (f"{workload}", workload, dataset, "measure_gpu_ranking"),
        ]
    jobs = {"limits": ("bench.support.measure.measure_gpu_limits",)}
    for label, workload, graph, function_name in rows:
        jobs[label] = (NPEMBED_MODULE + function_name, workload, graph)
        for baseline, target in BASELINES.items():
            if is_supported(baseline, workload):
                jobs[baseline, workload] = (f"bench.implementations.{target}", workload, graph, "cuda")
    for precision in ("default", "bfloat16"):
        jobs[precision] = (NPEMBED_MODULE + "measure_softmax_mrr", options.data / "kg" / name, precision)
    results = run_with_timing_lock(jobs)

    def format_row(label, workload, graph, _):
        throughput, peak_mb = results[label]
        baselines = {baseline: results[baseline, workload] for baseline in BASELINES if (baseline, workload) in results}
        flops = results["limits"]["float64" if workload.negatives is None else workload.precision]
        return [
            label,
            format_throughput(throughput),
            *format_library_comparison(throughput, baselines, decimal_count=0),
            format_throughput(baselines.get(HANDWRITTEN)),
            format_utilization(workload, graph, throughput, flops, results["limits"]["memory"]),
            f"{peak_mb:,.0f}",
        ]

    def format_quality(precision):
        return f"{statistics.mean(results[precision]):.4f} ± {statistics.stdev(results[precision]):.4f}"

    header = ["Work", "npembed", "Best library", "Speed-up", HANDWRITTEN, "Utilization", "Peak GPU MB"]
    body = (
        f"Triples or queries per second on {name}.\n\n{format_table(header, [format_row(*row) for row in rows])}\n\n"
        "DistMult's default recipe at dim 200 with the softmax over all entities, three seeds, reaches validation MRR "
        f"{format_quality('default')} in TF32 and {format_quality('bfloat16')} in bfloat16."
    )
    publish_section(options, "Speed: GPU", body, BASELINE_PACKAGES, get_gpu_name())


if __name__ == "__main__":
    main()
