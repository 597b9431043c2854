"""Cold-start time and memory of the reasoner's commands, on small and large graphs."""

import tempfile
import time
from pathlib import Path

import numpy as np

import npembed
from bench.support.common import format_table, make_parser, publish_section
from bench.support.measure import measure_cold_start
from bench.support.workloads import generate_skewed_triples, write_triples_tsv


def measure_command(*arguments):
    seconds, peak_mb = measure_cold_start("-m", "npembed", *arguments)
    print(*arguments[:1], f"{seconds:.1f} s, {peak_mb:,.0f} MB", flush=True)
    return seconds, peak_mb


def measure_query_latencies(path, graph):
    """Return the median and 95th percentile in ms of single tail queries and head queries, after the first."""
    model = npembed.load(path)
    latencies = []
    for head, relation, tail in graph.labelled(graph.train[:: len(graph.train) // 100]):
        for query in ((head, relation, None), (None, relation, tail)):
            start = time.perf_counter()
            model.predict(*query)
            latencies.append(1000 * (time.perf_counter() - start))
    by_side = np.reshape(latencies, (-1, 2))[1:].T
    return [f"{np.median(side):.1f} / {np.quantile(side, 0.95):.1f}" for side in by_side]


def compare_with_embedding(options, temporary_directory):
    directory = options.data / "kg" / ("nations" if options.quick else "fb15k-237")
    path = temporary_directory / "model"
    rows = []
    for model in ("complex", "reasoner")[: 1 if options.quick else 2]:
        seconds, peak_mb = measure_command("train", directory, "-o", path, "--quiet", "--no-evaluate", "--model", model)
        evaluation_seconds, _ = measure_command("evaluate", path, directory)
        latencies = measure_query_latencies(path, npembed.read_graph(directory))
        rows.append([model, f"{seconds:.0f}", f"{peak_mb:,.0f}", f"{evaluation_seconds:.1f}", *latencies])
    header = ["Model", "`train`, s", "Peak MB", "`evaluate`, s", "Tail query, ms", "Head query, ms"]
    caption = "The commands on FB15k-237 with the defaults, and the median / 95th percentile of single queries."
    return f"{caption}\n\n{format_table(header, rows)}"


def write_hub_graph(directory, entity_count, facts_per_entity):
    """Write a generated graph in which one hub is adjacent to a fifth of all entities."""
    directory.mkdir()
    members = np.arange(1, entity_count // 5 + 1)
    hub = np.stack(np.broadcast_arrays(members, 0, 0), axis=1)
    triples = generate_skewed_triples(entity_count, facts_per_entity * entity_count - len(hub) + 1100)
    for name, rows in (
        ("test", triples[:100]),
        ("valid", triples[100:1100]),
        ("train", np.concatenate([triples[1100:], hub])),
    ):
        write_triples_tsv(directory / f"{name}.tsv", rows)
    (directory.parent / "candidates.txt").write_text("".join(f"e{member}\n" for member in members[:200]))
    return directory


def measure_scaling(options, temporary_directory):
    training_flags = ["--epochs", "1", "--dim", "32", "--quiet"]
    columns = {}
    for entity_count in options.entities:
        directory = write_hub_graph(temporary_directory / str(entity_count), entity_count, 10)
        model = temporary_directory / "model"
        jobs = {
            "`train --model reasoner`": [
                "train",
                directory,
                "--model",
                "reasoner",
                "--no-evaluate",
                "-o",
                model,
                *training_flags,
            ],
            "`predict`, one query": ["predict", model, "--head", "e1", "--relation", "r0"],
            "`predict --relation`": ["predict", model, "--relation", "r1"],
            "`explain`": ["explain", model, "e1", "r0", "e2"],
            "`score`, 100 triples": ["score", model, directory / "test.tsv"],
            "`evaluate --candidates`, 100 × 200": [
                "evaluate",
                model,
                directory / "test.tsv",
                "--candidates",
                temporary_directory / "candidates.txt",
            ],
            "`audit --relation`": ["audit", directory, "--relation", "r1", "--folds", "2", *training_flags],
        }
        selected_jobs = list(jobs)[-1:] if options.quick else jobs
        columns[entity_count] = {
            name: "{:.1f} s, {:,.0f} MB".format(*measure_command(*jobs[name])) for name in selected_jobs
        }
    rows = [[name, *(column[name] for column in columns.values())] for name in selected_jobs]
    caption = (
        "Generated graphs with ten facts per entity, and a hub that is linked to a fifth of all entities. Each command "
        "runs once in a new process. Vectors have 32 floats and train for one epoch. All but `audit` use the reasoner."
    )
    return f"{caption}\n\n" + format_table(
        ["Command", *(f"{entity_count:,} entities" for entity_count in columns)], rows
    )


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=("speed", "growth"))
    parser.add_argument("--entities", type=int, nargs="+", default=[10**4, 10**6])
    options = parser.parse_args()
    if options.quick:
        options.entities = [300]
    for name, measure in (("speed", compare_with_embedding), ("growth", measure_scaling)):
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as temporary_directory:
                publish_section(options, f"Reasoner: {name}", measure(options, Path(temporary_directory)))


if __name__ == "__main__":
    main()
