"""The papers' other tasks, each compared with a simple baseline. --only selects among them."""

import gzip
from collections import Counter, defaultdict

import numpy as np

import npembed
from bench.support.common import format_table, make_parser, publish_section
from npembed.graph import tasks
from npembed.graph.tasks.calibration import find_best_threshold
from npembed.graph.tasks.cells import evaluate_cells, split_cells

# Chosen on folds of another split of the cells (seed 1).
LFM = {
    "dim": 40, "atoms": 128, "radius": 10_000.0, "epochs": 20, "batch_size": 256, "learning_rate": 0.2,
    "init_scale": 6.0, "penalty": "none", "reciprocal": False, "sampling": "uniform", "relation_prediction": 8.0,
    "negatives": 16, "averaging": True,
}  # fmt: skip
CORA_KINDS = {"samebib": "Citations", "sameauthor": "Authors", "sametitle": "Titles", "samevenue": "Venues"}


def format_options(options):
    return "`" + ", ".join(f"{name}={value!r}" for name, value in options.items()) + "`"


def evaluate_degree_baseline(graph, run_count):
    """Score each cell by the product of its head's and its tail's degrees in the relation."""
    fold_metrics = []
    for _, (tensor, test_indices) in zip(range(run_count), split_cells(graph, 10, 0), strict=False):
        training_tensor = tensor.copy()
        training_tensor.flat[test_indices] = False
        scores = (
            training_tensor.sum(axis=1)[:, None] * training_tensor.sum(axis=0) / (1 + training_tensor.sum(axis=(0, 1)))
        )
        fold_metrics.append(evaluate_cells(tensor, test_indices, scores))
    return np.array(fold_metrics)


def measure_cells(data_directory, quick):
    run_count, lfm = (1, LFM | {"epochs": 1}) if quick else (10, LFM)
    methods = {
        "kinships-tensor/all.tsv": [
            ("ALS, `paper`, scores normalised by length", "rescal-als", {"recipe": "paper", "normalise": "length"}),
            ("ALS, `default`, scores normalised by length", "rescal-als", {"normalise": "length"}),
            ("ALS, `paper`, raw scores", "rescal-als", {"recipe": "paper"}),
            ("LFM, scores normalised by softmax", "lfm", {"normalise": "softmax", "backend": "jax", **lfm}),
        ],
        "umls": [("ALS, `default`", "rescal-als", {})],
        "nations": [("ALS, `default`", "rescal-als", {})],
    }
    rows = []
    for source, configurations in methods.items():
        graph = npembed.read_graph(data_directory / source)
        metrics = {"Baseline": evaluate_degree_baseline(graph, run_count)}
        for label, model, options in configurations:
            metrics[label] = np.array(tasks.cross_validate_cells(graph, model, runs=run_count, **options))[:, 1:]
        name = source.split("-")[0].capitalize().replace("Umls", "UMLS")
        for label, folds in metrics.items():
            rows.append(
                [name, label, f"{folds[:, 0].mean():.3f} ± {folds[:, 0].std():.3f}", f"{folds[:, 1].mean():.4f}"]
            )
    return "Cross-validation over tensor cells", (
        "Ten folds over all cells; ± is the standard deviation over folds, and the log-likelihood is per cell. The "
        "baseline "
        "multiplies the head's and the tail's numbers of facts in the relation. UMLS and Nations pool their published "
        "splits, which are not the papers' tensors.\n\n"
        f"{format_table(['Data', 'Method', 'AUC-PR', 'Log-likelihood'], rows)}\n\n"
        "[LFM's settings](../bench/tasks.py) were chosen on another split of the tensor. It is trained by softmax, not "
        "by its paper's logistic loss."
    )


def measure_triple_classification(data_directory, quick):
    graph = npembed.read_graph(data_directory / "wn11")
    options = {"dim": 8, "epochs": 1, "negatives": 8} if quick else {"epochs": 20, "negatives": 256}
    embedding = npembed.train(graph, "transe", validate_every=0, **options)
    result = tasks.TripleClassifier(embedding, graph).evaluate(graph)

    counts = np.zeros((len(graph.relations), len(graph.entities)))
    np.add.at(counts, (graph.train[:, 1], graph.train[:, 2]), 1)

    def score_by_frequency(positives, negatives):
        all_triples = np.concatenate([positives, negatives])
        return (
            all_triples[:, 1],
            np.arange(len(all_triples)) < len(positives),
            counts[all_triples[:, 1], all_triples[:, 2]],
        )

    relation, is_positive, scores = score_by_frequency(graph.valid, graph.valid_false)
    thresholds = np.array(
        [find_best_threshold(is_positive[relation == r], scores[relation == r]) for r in range(len(counts))]
    )
    relation, is_positive, scores = score_by_frequency(graph.test, graph.test_false)
    rows = [
        [
            "Baseline: how often the tail has the relation",
            f"{np.mean((scores > thresholds[relation]) == is_positive):.3f}",
            "",
            "",
        ],
        [f"TransE, {format_options(options)}", *(f"{metric:.3f}" for metric in result[0][2:])],
    ]
    return "Triple classification", (
        f"WN11: {result.title}. Thresholds and probability curves are fitted on the validation split, per relation. "
        "A random guess has log-likelihood −0.693.\n\n"
        f"{format_table(['Method', 'Accuracy', 'Log-likelihood', 'Calibration error'], rows)}"
    )


def measure_entity_resolution(data_directory, quick):
    graph, folds = npembed.read_graph(data_directory / "cora-er" / "facts.tsv.gz"), []
    for fold_number in range(1, 6):
        with gzip.open(data_directory / "cora-er" / f"pairs_fold{fold_number}.tsv.gz", "rt", encoding="utf-8") as lines:
            folds.append({tuple(line.split()) for line in lines})
    pairs = sorted(pair for pair in set().union(*folds[1:]) - folds[0] if pair[0] != pair[2])
    tails = defaultdict(set)
    for head, _, tail in graph.labelled(graph.train):
        tails[head].add(tail)
    methods = {
        "Chance": lambda entity_pairs: np.zeros(len(entity_pairs)),
        "Baseline: Jaccard overlap of words or fields": lambda entity_pairs: [
            len(tails[a] & tails[b]) / max(1, len(tails[a] | tails[b])) for a, b in entity_pairs
        ],
    }
    for name, model, options in (
        ("RESCAL-ALS", "rescal-als", {"dim": 50}),
        ("DistMult", "distmult", {"dim": 32, "epochs": 1 if quick else 20, "negatives": 256, "batch_size": 256}),
    ):
        embedding = npembed.train(graph, model, **options)
        methods[f"{name}, {format_options(options)}"] = lambda entity_pairs, model=embedding: tasks.match_scores(
            model, entity_pairs
        )
    rows = []
    for name, method in methods.items():
        groups = ([pair for pair in pairs if pair[1] == kind] for kind in CORA_KINDS)
        aucs = [
            tasks.auc_pr([pair[3] == "1" for pair in group], method([(pair[0], pair[2]) for pair in group]))
            for group in groups
        ]
        rows.append([name, *(f"{auc:.3f}" for auc in (*aucs, np.mean(aucs)))])
    return "Entity resolution", (
        f"Cora, AUC-PR over the {len(pairs):,} labeled pairs of folds 2 to 5 that are not in fold 1, on which the "
        "settings were chosen. No match is trained on, and an entity is never paired with itself, so the results are "
        f"not comparable with the RESCAL paper's.\n\n{format_table(['Method', *CORA_KINDS.values(), 'Mean'], rows)}"
    )


def measure_collective_classification(data_directory, quick):
    name, relation = ("umls", "isa") if quick else ("fb15k-237", "/people/person/nationality")
    graph, truth = tasks.hide_classes(data_directory / name, relation)
    embedding = npembed.train(graph, "distmult", epochs=3, validate_every=0)
    facts, known_classes, neighbors = graph.labelled(graph.train), defaultdict(list), defaultdict(list)
    for head, fact_relation, tail in facts:
        if fact_relation == relation:
            known_classes[head].append(tail)
        else:
            neighbors[head].append(tail)
            neighbors[tail].append(head)
    majority_class = Counter(label for labels in known_classes.values() for label in labels).most_common(1)[0][0]

    def predict_by_vote(entity):
        return Counter(
            [majority_class, *(x for neighbor in neighbors[entity] for x in known_classes[neighbor])]
        ).most_common(1)[0][0]

    predictions = {
        "Baseline: the commonest class": dict.fromkeys(truth, majority_class),
        "Baseline: a vote of linked entities": {entity: predict_by_vote(entity) for entity in truth},
        "DistMult, `epochs=3`": {row.entity: row.label for row in tasks.classify_entities(embedding, relation, truth)},
    }
    rows = [
        [label, f"{np.mean([predicted_classes[x] in truth[x] for x in truth]):.3f}"]
        for label, predicted_classes in predictions.items()
    ]
    return "Collective classification", (
        f"FB15k-237 with every `{relation}` of {len(truth):,} people hidden, a fifth of those who have one. A "
        "prediction is "
        f"correct if it is one of the person's.\n\n{format_table(['Method', 'Accuracy'], rows)}"
    )


def main():
    benchmarks = {
        "cells": measure_cells,
        "triples": measure_triple_classification,
        "resolution": measure_entity_resolution,
        "collective": measure_collective_classification,
    }
    parser = make_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    options = parser.parse_args()
    for name in options.only:
        publish_section(options, *benchmarks[name](options.data / "kg", options.quick))


if __name__ == "__main__":
    main()
