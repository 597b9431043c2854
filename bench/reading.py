"""Reading a large file, compared with polars and PyKEEN, and splitting it."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.support.common import format_table, make_parser, publish_section
from bench.support.measure import read_memory_mb, run_in_subprocess

RELATION_COUNT = 500


def write_triples(path, triple_count):
    """Write one entity per ten triples. Heads are uniform, the worst case for caches, and tails are skewed."""
    generator, entity_count = np.random.default_rng(0), triple_count // 10
    with open(path, "w") as file:
        for start in range(0, triple_count, 100_000):
            rows = generator.random((min(100_000, triple_count - start), 3)) ** [1, 2, 3] * [
                entity_count,
                RELATION_COUNT,
                entity_count,
            ]
            file.writelines(f"/m/0{h:x}\t/rel/{r}\t/m/0{t:x}\n" for h, r, t in rows.astype(int).tolist())


def measure_call(function):
    initial_mb, start = read_memory_mb("VmRSS"), time.perf_counter()
    result = function()
    return result, time.perf_counter() - start, read_memory_mb("VmHWM") - initial_mb


def read_with_npembed(path):
    import polars  # noqa: F401

    from npembed import read_graph, split

    graph, read_seconds, peak_mb = measure_call(lambda: read_graph(path))
    return len(graph.train), read_seconds, peak_mb, measure_call(lambda: split(graph))[1]


def read_without_polars(path):
    from npembed import read_graph

    sys.modules["polars"] = None  # as in the base install
    graph, read_seconds, peak_mb = measure_call(lambda: read_graph(path))
    return len(graph.train), read_seconds, peak_mb


def read_with_polars(path, encoding):
    """Read ids and label lists, without validation, ordering of ids or deduplication."""
    import polars as pl

    def read_as_categorical():
        entity = pl.Categorical(pl.Categories.random())
        relation = pl.Categorical(pl.Categories.random())
        frame = pl.read_csv(path, separator="\t", has_header=False, schema={"h": entity, "r": relation, "t": entity})
        labels = [kind.categories.to_series().to_list() for kind in (entity, relation)]
        return frame.select(pl.all().to_physical()).to_numpy(), labels

    def read_as_enum():
        frame = pl.read_csv(path, separator="\t", has_header=False, schema=dict.fromkeys("hrt", pl.String))
        entities = pl.concat([frame["h"], frame["t"]]).unique()
        relations = frame["r"].unique()
        ids = frame.select(pl.col("h", "t").cast(pl.Enum(entities)), pl.col("r").cast(pl.Enum(relations)))
        return ids.select(pl.all().to_physical()).to_numpy(), [entities.to_list(), relations.to_list()]

    (ids, _), read_seconds, peak_mb = measure_call(read_as_categorical if encoding == "categories" else read_as_enum)
    return len(ids), read_seconds, peak_mb


def read_with_pykeen(path):
    from pykeen.triples import TriplesFactory

    factory, read_seconds, peak_mb = measure_call(lambda: TriplesFactory.from_path(path))
    return factory.num_triples, read_seconds, peak_mb


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--triples", type=int, default=10_000_000, help="the triple count")
    parser.add_argument("--no-pykeen", action="store_true", help="skip the slowest reader")
    options = parser.parse_args()
    triple_count = 20_000 if options.quick else options.triples
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "triples.tsv")
        write_triples(path, triple_count)
        read_count, read_seconds, peak_mb, split_seconds = run_in_subprocess("bench.reading.read_with_npembed", path)[0]
        polars_results = [
            run_in_subprocess("bench.reading.read_with_polars", path, encoding)[0]
            for encoding in ("categories", "enums")
        ]
        results = {
            "npembed `read_graph`": (read_count, read_seconds, peak_mb),
            "The same, without polars installed": run_in_subprocess("bench.reading.read_without_polars", path)[0],
        }
        baseline_packages = () if options.quick or options.no_pykeen else ("pykeen", "pandas")
        if baseline_packages:
            results["PyKEEN `TriplesFactory.from_path`"] = run_in_subprocess("bench.reading.read_with_pykeen", path)[0]
    assert {triples for triples, _, _ in results.values()} == {read_count}, f"the readers disagree: {results}"
    fastest = min(polars_results, key=lambda result: result[1])
    results["polars, without validation"] = fastest

    rows = [[name, f"{seconds:.1f}", f"{peak:,.0f}"] for name, (_, seconds, peak) in results.items()]
    body = (
        f"A TSV file of {triple_count:,} random triples over {triple_count // 10:,} entities and "
        f"{RELATION_COUNT} relations. "
        "Each reader runs once in a fresh process; time and memory exclude imports. "
        "polars is given the faster of `Categorical` and `Enum` columns.\n\n"
        + format_table(["Reader", "Seconds", "Peak MB"], rows)
        + f"\n\n`split` takes {split_seconds / triple_count * 1e6:.2f} µs per triple."
    )
    publish_section(options, "Reading and splitting", body, packages=("polars", *baseline_packages))


if __name__ == "__main__":
    main()
