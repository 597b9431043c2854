"""Recommending on MovieLens 100K: top-10 metrics of the reasoner, ComplEx, EASE and popularity, on two splits."""

from dataclasses import replace

import numpy as np

import npembed
from bench.support.common import format_table, make_parser, publish_section
from npembed.graph.triples.grouping import group_indices

HOLDOUT_FRACTION = 0.1  # of each user's ratings, for valid and again for test
QUICK_USER_COUNT = 20
MODELS = {"ComplEx": "complex", "Reasoner": "reasoner"}


def read_ratings(data_directory):
    """Return the ratings as a graph with times. Every rating is one fact, whatever its value."""
    graph = npembed.read_graph(data_directory / "kg" / "ml-100k" / "ml-100k.inter.gz")
    return replace(graph, weights={})


def split_within_users(graph, seed):
    """Return `graph` without times, with a random tenth of each user's ratings as valid, and another as test."""
    facts = np.random.default_rng(seed).permutation(graph.drop_times().train)
    parts = []
    for _, rows in group_indices(facts[:, 0]):
        size = int(HOLDOUT_FRACTION * len(rows))
        parts.append(np.split(facts[rows], [size, 2 * size]))
    test, valid, train = map(np.concatenate, zip(*parts, strict=True))
    return npembed.Graph(graph.entities, graph.relations, train, valid, test)


def split_latest(graph, seed):
    return npembed.split(graph, HOLDOUT_FRACTION, HOLDOUT_FRACTION, seed, by="latest")


SPLITS = {"random": ("Random within each user", split_within_users), "latest": ("Each user's latest", split_latest)}


def measure_split(graph, seed, training_options):
    """Return (Recall, NDCG, MAP) by model name. The baselines are those of the reasoner's evaluation."""
    results = {
        name: npembed.evaluate_recommendations(npembed.train(graph, model, seed=seed, **training_options), graph)
        for name, model in MODELS.items()
    }
    rows = {"Popularity": results["Reasoner"].popularity, "EASE": results["Reasoner"].ease} | results
    return {name: (row.recall, row.ndcg, row.map) for name, row in rows.items()}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=list(SPLITS))
    parser.add_argument("--seeds", type=int, default=3, help="each seed draws a split and trains every model")
    options = parser.parse_args()
    graph = read_ratings(options.data)
    seed_count = 1 if options.quick else options.seeds
    training_options = {"epochs": 1, "dim": 8, "backend": "numpy"} if options.quick else {}
    if options.quick:
        graph = graph.select_rows("train", np.isin(graph.train[:, 0], graph.train[:QUICK_USER_COUNT, 0]))
    rows = []
    for title, split_graph in map(SPLITS.get, options.splits):
        runs = [measure_split(split_graph(graph, seed), seed, training_options) for seed in range(seed_count)]
        means = {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
        for name, values in means.items():
            relative_ndcg = values[1] / means["EASE"][1] - 1
            rows.append([title, name, *(f"{value:.3f}" for value in values), f"{relative_ndcg:+.1%}"])
    header = ["Split", "Model", "Recall@10", "NDCG@10", "MAP@10", "NDCG against EASE"]
    caption = (
        "MovieLens 100K, with a tenth of each user's ratings as valid and another as test. Default recipes; the mean "
        f"of {seed_count} seed{'s' * (seed_count > 1)}. EASE's penalty is chosen on valid. On the latest ratings the "
        "reasoner uses the times, and it and both baselines also have the validation ratings as history."
    )
    publish_section(options, "Recommending", f"{caption}\n\n{format_table(header, rows)}", ["scipy"])


if __name__ == "__main__":
    main()
