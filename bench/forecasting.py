"""Forecasting quality on dated graphs, and its time and memory on generated logs."""

import time

import numpy as np

import npembed
from bench.support.common import format_table, make_parser, publish_section
from bench.support.measure import run_in_subprocess
from bench.support.workloads import generate_skewed_triples

PUBLISHED = {"icews14": (".372", ".421", ".440"), "yago-years": (".909", ".822", ".880")}


def measure_quality(options):
    rows = []
    for name, published in PUBLISHED.items():
        graph = npembed.read_graph(options.data / "kg" / name)
        start = time.perf_counter()
        model = npembed.train(graph, "reasoner", progress=False)
        seconds = time.perf_counter() - start
        result = npembed.evaluate(model, graph)
        mrrs = (result.mrr, *(group.mrr for group in result.by_recurrence), result.recency.mrr)
        rows.append([name, *(f"{mrr:.3f}" for mrr in mrrs), f"{seconds:.0f}", *published])
    header = [
        "Graph",
        "MRR",
        "New facts",
        "Recurring facts",
        "Recency",
        "Seconds",
        "Recurrency baseline",
        "RE-GCN",
        "TiRGN",
    ]
    caption = (
        "Test MRR with the defaults and one seed, and wall-clock training time. The last three columns are published."
    )
    return f"{caption}\n\n{format_table(header, rows)}"


def measure_log(event_count):
    """Return the seconds to train for one epoch, to answer one query, and to add one event."""
    entity_count = event_count // 20
    generator = np.random.default_rng(0)
    triples = generator.permutation(generate_skewed_triples(entity_count, event_count // 2).repeat(2, axis=0))
    labels = [f"e{index}" for index in range(entity_count)], [f"r{index}" for index in range(100)]
    graph = npembed.Graph(*labels, triples, times={"train": np.arange(event_count) * 1000 // event_count})
    event = npembed.Graph(["e1", "e2"], ["r0"], [[0, 0, 1]], times={"train": [1000]})
    clock = [time.perf_counter()]
    model = npembed.train(graph, "reasoner", epochs=1, progress=False)
    model.predict("e1", "r0")
    clock.append(time.perf_counter())
    model.predict("e2", "r0")
    clock.append(time.perf_counter())
    model.add_facts(event)
    clock.append(time.perf_counter())
    return np.diff(clock)


def measure_growth(options):
    rows = []
    for event_count in [400] if options.quick else [10**5, 10**6, 10**7]:
        (training, query, adding), peak_mb = run_in_subprocess("bench.forecasting.measure_log", event_count)
        rows.append(
            [f"{event_count:,}", f"{training:.0f}", f"{peak_mb:,.0f}", f"{1000 * query:.0f}", f"{1000 * adding:.0f}"]
        )
    header = ["Events", "Training, s", "Peak MB", "One query, ms", "`add_facts`, ms"]
    return f"Generated logs with 20 events per entity, trained for one epoch.\n\n{format_table(header, rows)}"


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=("quality", "growth"))
    options = parser.parse_args()
    for name, measure in (("quality", measure_quality), ("growth", measure_growth))[options.quick :]:
        if options.only in (None, name):
            publish_section(options, f"Forecasting: {name}", measure(options))


if __name__ == "__main__":
    main()
