"""How the cost of a training step and of a prediction scales with the graph."""

import npembed
from bench.implementations.npembed_api import make_graph, measure_training
from bench.support.common import format_table, make_parser, publish_section
from bench.support.measure import measure_throughput, run_in_subprocess
from bench.support.workloads import BATCH_SIZE, Dataset, generate_skewed_triples
from npembed.graph.embedding import deserialize_embedding

DIM = 128

CONFIGURATIONS = (("jax", "adagrad"), ("jax", "row-adagrad"), ("numpy", "adagrad"))


def measure_step_ms(entity_count, backend, optimizer):
    triples = generate_skewed_triples(entity_count, max(entity_count, 10**6))
    options = {"dim": DIM, "negatives": 256, "backend": backend, "optimizer": optimizer}
    return 1000 * BATCH_SIZE / measure_training(Dataset(entity_count, 100, triples, triples[:0]), "transh", **options)


def measure_step_scaling(small_entity_count, large_entity_count, configurations=CONFIGURATIONS, repeats=3):
    rows = []
    for backend, optimizer in configurations:
        (small_ms, _), (large_ms, peak_mb) = (
            min(run_in_subprocess("bench.scale.measure_step_ms", size, backend, optimizer) for _ in range(repeats))
            for size in (small_entity_count, large_entity_count)
        )
        state_mb = large_entity_count * 4 * (DIM + (1 if optimizer == "row-adagrad" else DIM)) / 2**20
        rows.append(
            [
                backend,
                optimizer,
                f"{small_ms:.2f}",
                f"{large_ms:.2f}",
                f"{state_mb:,.0f}",
                f"{peak_mb:,.0f}",
            ]
        )
    header = [
        "Backend",
        "Optimizer",
        f"ms a step, {small_entity_count:,} entities",
        f"{large_entity_count:,}",
        "Table and state, MB",
        "Peak MB",
    ]
    return (
        f"TransH, dim {DIM}, batch {BATCH_SIZE}, 256 shared negatives. The peak includes labels and triples.\n\n"
        + format_table(header, rows)
    )


def measure_prediction(model, entity_count):
    triples = generate_skewed_triples(entity_count, entity_count)
    embedding = npembed.train(
        make_graph(Dataset(entity_count, 100, triples, triples[:0])),
        model,
        epochs=0,
        dim=DIM,
        init_scale=0.1,
        backend="numpy",
    )
    vectors, embedding = (
        embedding.params["entity"],
        deserialize_embedding(embedding._build_file_contents()),
    )
    matvec_throughput, predict_throughput = (
        measure_throughput(lambda: vectors @ vectors[0], 1),
        measure_throughput(lambda: embedding.predict("0", "0"), 1),
    )
    return [
        model,
        f"{entity_count:,}",
        f"{1000 / matvec_throughput:.2f}",
        f"{1000 / predict_throughput:.2f}",
    ]


def main():
    options = make_parser(__doc__).parse_args()
    size_divisor = 100 if options.quick else 1
    predictions = [
        measure_prediction(model, size // size_divisor) for size in (15_000, 10**6) for model in ("distmult", "transh")
    ]
    parts = [
        measure_step_scaling(500, 5000, CONFIGURATIONS[-1:], 1)
        if options.quick
        else measure_step_scaling(50_000, 5_000_000),
        "One prediction from a loaded model, compared with one product of the entity table with a vector.",
        format_table(["Model", "Entities", "One pass, ms", "`predict`, ms"], predictions),
    ]
    publish_section(options, "Scale", "\n\n".join(parts))


if __name__ == "__main__":
    main()
