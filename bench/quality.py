"""Link prediction quality of a recipe on test triples, compared with published results."""

import numpy as np

import npembed
from bench.support.common import add_gpu_option, describe_machine, get_clock, get_gpu_name, make_parser, publish_row
from bench.support.published import BEST_KNOWN, BEST_ON_SMALL_GRAPHS, PAPERS_ON_WN18
from bench.support.results_page import MACHINE_PLACEHOLDER, MergedTable
from npembed.models import MODELS

MAIN_MODELS = ["transh", "transe", "distmult", "rescal", "complex"]
PUBLISHED_COLUMN = "Published MRR / Hits@10"
SMALL_GRAPHS_TABLE = MergedTable(
    "Quality: small graphs",
    "Filtered test MRR. The best published results of any model are {}, {} and {}.".format(
        *BEST_ON_SMALL_GRAPHS.values()
    ),
    "python -m bench.quality RECIPE GRAPH --models MODEL",
    ("Recipe", "Model"),
    tuple(BEST_ON_SMALL_GRAPHS),
)


def make_table(graph_name):
    """Return the table that has the results on `graph_name`."""
    if graph_name in BEST_ON_SMALL_GRAPHS:
        return SMALL_GRAPHS_TABLE
    return MergedTable(
        f"Quality: {graph_name}",
        "Filtered, on the test split.",
        f"python -m bench.quality RECIPE {graph_name} --models MODEL --seeds 1",
        ("Recipe", "Model"),
        ("MRR", "Hits@1", "Hits@10", "Seconds", "Machine", PUBLISHED_COLUMN),
    )


def get_published_result(graph_name, model, recipe):
    """Return the published result that `recipe` is compared with. Those runs are tuned, so `default` has none."""
    if recipe == "default":
        return ""
    if (recipe, graph_name) == ("paper", "wn18"):
        return PAPERS_ON_WN18.get(model, "")
    return BEST_KNOWN.get((graph_name, model), "")


def format_mean_and_deviation(values):
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else "")


def measure_model(graph, graph_name, model, options):
    """Train and evaluate `model` once per seed, and return its row, keyed by column name."""
    overrides = {"epochs": 1, "dim": 8} if options.quick else {}
    clock = get_clock(options)
    start = clock()
    evaluations = [
        npembed.evaluate(npembed.train(graph, model, options.recipe, seed=seed, **overrides), graph)
        for seed in range(options.seeds)
    ]
    seconds = (clock() - start) / options.seeds
    row = {"Recipe": options.recipe, "Model": model}
    mrr = format_mean_and_deviation([evaluation.mrr for evaluation in evaluations])
    if graph_name in BEST_ON_SMALL_GRAPHS:
        return row | {graph_name: f"{mrr} ({MACHINE_PLACEHOLDER})"}
    return row | {
        "MRR": mrr,
        "Hits@1": f"{np.mean([evaluation.hits_at_1 for evaluation in evaluations]):.3f}",
        "Hits@10": f"{np.mean([evaluation.hits_at_10 for evaluation in evaluations]):.3f}",
        "Seconds": f"{seconds:.0f}",
        "Machine": MACHINE_PLACEHOLDER,
        PUBLISHED_COLUMN: get_published_result(graph_name, model, options.recipe),
    }


def main():
    parser = make_parser(__doc__)
    parser.add_argument("recipe", choices=("default", "best", "large", "paper"))
    parser.add_argument("graphs", nargs="+")
    parser.add_argument("--models", nargs="+", default=MAIN_MODELS, help="model names, or all")
    parser.add_argument("--seeds", type=int, choices=(1, 3), default=3, help="the page shows 3 seeds by a ±")
    add_gpu_option(parser)
    options = parser.parse_args()
    machine = describe_machine(gpu=get_gpu_name() if options.gpu else "")
    models = MODELS if options.models == ["all"] else options.models
    for graph_name in options.graphs:
        graph = npembed.read_graph(options.data / "kg" / graph_name)
        for model in models:
            publish_row(options, make_table(graph_name), measure_model(graph, graph_name, model, options), machine)


if __name__ == "__main__":
    main()
