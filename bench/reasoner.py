"""The reasoner's quality: against published results, with an ablation, on new entities, and its calibration."""

import numpy as np

import npembed
from bench.support.common import add_gpu_option, format_table, get_clock, get_gpu_name, make_parser, publish_section
from npembed.graph.reasoning import fitting

# NBFNet and KnowFormer, from the tables of Liu et al. 2024.
PUBLISHED = {
    "fb15k-237": (".415", ".430"),
    "wn18rr": (".551", ".579"),
    "grail-fb237-v1": (".442", ".466"),
    "grail-fb237-v2": (".514", ".532"),
    "grail-wn18rr-v1": (".741", ".752"),
    "grail-wn18rr-v2": (".704", ".709"),
}
CAPTION = (
    "Filtered, on the test split, with one seed. The reranker is trained on the validation triples, which an "
    "embedding uses only for early stopping."
)


def get_time_column(options):
    return "Seconds" if options.gpu else "CPU seconds"


def format_caption(options):
    timing = (
        "Seconds are wall-clock training time."
        if options.gpu
        else "CPU seconds are training time, summed over threads."
    )
    return f"{CAPTION} {timing}"


def publish_table(options, title, caption, header, rows):
    body = f"{caption}\n\n{format_table(header, rows)}"
    publish_section(options, f"Reasoner: {title}", body, gpu=get_gpu_name() if options.gpu else "")


def read_dataset(options, name):
    return npembed.read_graph(name if name == "family" else options.data / "kg" / name)


def train_reasoner(options, graph, recipe="default", **overrides):
    if options.quick and overrides.get("vectors") is None:
        overrides |= {"dim": 8, "epochs": 1}
    clock = get_clock(options)
    start = clock()
    model = npembed.train(graph, "reasoner", recipe, **overrides)
    return model, f"{clock() - start:.0f}"


def compute_metrics(model, graph):
    result = npembed.evaluate(model, graph)
    print(model, result.mrr, flush=True)
    return [f"{x:.3f}" for x in (result.mrr, result.hits_at_1, result.hits_at_10)]


def measure_large_graph(options, name):
    graph = read_dataset(options, name)
    model, seconds = train_reasoner(options, graph, options.recipe)
    if options.keep:
        model.save(options.keep, quiet=True)
    rows = [
        [f"{embedding.name}, dim {embedding.dim}, alone", *compute_metrics(embedding, graph), ""]
        for embedding in model.vectors
    ]
    rows.append(["**Reasoner**", *compute_metrics(model, graph), seconds])
    if options.ablation:
        ablated_model, _ = train_reasoner(options, graph, options.recipe, vectors=model.vectors, already_linked=False)
        rows.append(["Reasoner, `already_linked=False`", *compute_metrics(ablated_model, graph), ""])
        rules_model, seconds = train_reasoner(options, graph, options.recipe, vectors=())
        rows.append(["Rules alone", *compute_metrics(rules_model, graph), seconds])
    if name in PUBLISHED:
        rows += [
            [f"{baseline} (published)", mrr, "", "", ""]
            for baseline, mrr in zip(("NBFNet", "KnowFormer"), PUBLISHED[name], strict=True)
        ]
    header = ["Model", "MRR", "Hits@1", "Hits@10", get_time_column(options)]
    publish_table(options, f"{name}, `{options.recipe}` recipe", format_caption(options), header, rows)


def measure_small_graphs(options):
    rows = []
    for name in options.graphs:
        graph = read_dataset(options, name)
        model, seconds = train_reasoner(options, graph)
        rows.append([name, compute_metrics(model.vectors[0], graph)[0], compute_metrics(model, graph)[0], seconds])
    header = ["Graph", "Its vectors' MRR", "MRR", get_time_column(options)]
    publish_table(options, "small graphs", format_caption(options), header, rows)


def measure_new_entities(options):
    rows = []
    for name in options.graphs:
        model, seconds = train_reasoner(options, read_dataset(options, name), vectors=())
        new_graph = read_dataset(options, f"{name}-new")
        result = npembed.evaluate(model.on(new_graph), new_graph, ties="worst")
        reciprocal_ranks = np.mean(1 / result.ranks, axis=1)
        standard_error = reciprocal_ranks.std(ddof=1) / np.sqrt(len(reciprocal_ranks))
        metrics = [f"{x:.3f}" for x in (result.mrr, standard_error, result.hits_at_1, result.hits_at_10)]
        rows.append([name, *metrics, seconds, *PUBLISHED[name]])
    caption = (
        "Rules alone (`vectors=()`), trained on one graph and evaluated on another that shares only its relations, "
        "with only its train as facts. As in the papers, its test triples are ranked, filtered, among all its "
        "entities, with the worst rank for ties. The standard error is over test triples."
    )
    header = ["Graph", "MRR", "Standard error", "Hits@1", "Hits@10", get_time_column(options)]
    header += ["NBFNet's MRR", "KnowFormer's MRR"]
    publish_table(options, "new entities", caption, header, rows)


def compare_probability_sum(predictions, graph):
    test = set(graph.labelled(graph.test))
    total = sum(row.probability for row in predictions)
    hit_count = sum(row[:3] in test for row in predictions)
    ratio = total / max(hit_count, 1)
    return [f"{total:.0f}", hit_count, f"{ratio:.2f}", f"{ratio * len(graph.test) / len(graph.valid):.2f}"]


def measure_calibration(options, name):
    graph = read_dataset(options, name)
    model = npembed.load(options.keep) if options.keep else train_reasoner(options, graph)[0]
    rows = []
    for relation in np.argsort(-np.bincount(graph.valid[:, 1]), kind="stable")[: 1 if options.quick else 6]:
        links = model.predict(relation=graph.relations[relation], top=1000)
        rows.append([f"`{graph.relations[relation][-44:]}`", *compare_probability_sum(links, graph)])
        print(rows[-1], links.title, flush=True)
    facts = graph.labelled(
        graph.train[np.random.default_rng(0).choice(len(graph.train), 10 if options.quick else 1500)]
    )
    for side, queries in (
        ("tails", [(h, r, None) for h, r, _ in facts]),
        ("heads", [(None, r, t) for _, r, t in facts]),
    ):
        answers = model.predict_many(dict.fromkeys(queries))
        rows.append(
            [f"All, top 10 {side}", *compare_probability_sum([row for answer in answers for row in answer], graph)]
        )
    caption = (
        "The top 1,000 links of the six relations with most validation triples, and the top 10 answers to the queries "
        "of 1,500 random training facts. Probabilities are for "
        f"validation's {len(graph.valid):,} triples; the last column scales them to test's {len(graph.test):,}."
    )
    header = ["Relation", "Sum of probabilities", "Found in test", "Ratio", "Scaled ratio"]
    publish_table(options, f"probabilities on {name}", caption, header, rows)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("part", choices=("large", "small", "new", "probabilities"))
    parser.add_argument("graphs", nargs="+")
    parser.add_argument("--recipe", default="default")
    parser.add_argument(
        "--ablation", action="store_true", help="also run without embeddings, and without already_linked"
    )
    parser.add_argument("--keep", metavar="FILE", help="`large` saves its model here, and `probabilities` reads it")
    add_gpu_option(parser)
    options = parser.parse_args()
    if options.quick:
        fitting.TRAINING_BUDGETS[options.recipe] = fitting.TrainingBudget(100, 50, 1, 1)
    if options.part in ("small", "new"):
        {"small": measure_small_graphs, "new": measure_new_entities}[options.part](options)
        return
    for name in options.graphs:
        {"large": measure_large_graph, "probabilities": measure_calibration}[options.part](options, name)


if __name__ == "__main__":
    main()
