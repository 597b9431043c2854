"""Inject errors of several kinds into a graph, and measure how well `audit` and a held-out score detect them."""

import numpy as np

import npembed
from npembed.graph.labels import find_triple_ids, get_triple_ids
from npembed.graph.triples.grouping import group_indices
from npembed.graph.triples.redundancy import group_redundant_facts
from npembed.graph.triples.sets import contains_triples


def corrupt_triples(facts, count, draw_entity, generator):
    """Return copies of random facts, each with its head or tail replaced by `draw_entity(that side's entities)`."""
    errors = facts[generator.choice(len(facts), count, replace=False)]
    rows_by_relation = dict(group_indices(facts[:, 1]))
    for triple, column in zip(errors, 2 * generator.integers(2, size=count), strict=True):
        triple[column] = draw_entity(facts[rows_by_relation[triple[1]], column])
    return errors


def collect_false_predictions(graph, true_facts, count, generator):
    """Return DistMult's best answer that is not a fact of any split, for queries of random training facts."""
    model = npembed.train(graph, "distmult", dim=32, epochs=6, seed=1)
    facts = graph.labelled(graph.train[generator.choice(len(graph.train), count, replace=False)])
    queries = [(h, r, None) if index % 2 else (None, r, t) for index, (h, r, t) in enumerate(facts)]
    true_labels = set(graph.labelled(true_facts))
    false_predictions = [
        [row[:3] for row in rows if row[:3] not in true_labels] for rows in model.predict_many(queries, top=30)
    ]
    return get_triple_ids(npembed.Popularity(graph), (rows[0] for rows in false_predictions if rows))


def plant_errors(graph, count, generator):
    """Return up to `count` false triples of each kind."""
    true_facts = np.concatenate([graph.train, graph.valid, graph.test])
    entities = np.unique(graph.train[:, ::2])
    draws = {
        "Any entity": lambda _: generator.choice(entities),
        "Same type, uniform": lambda domain: generator.choice(np.unique(domain)),
        "Same type, by frequency": generator.choice,
    }
    errors = {name: corrupt_triples(graph.train, count, draw, generator) for name, draw in draws.items()}
    errors["Another model's mistakes"] = collect_false_predictions(graph, true_facts, count, generator)
    return {name: triples[~contains_triples(triples, true_facts)] for name, triples in errors.items()}


def score_held_out(graph, fold_count=3):
    """Return each fact's raw score, as the mean of both sides, from a ComplEx that was trained without its fold."""
    groups = group_redundant_facts(graph.train)
    folds = (np.random.default_rng(0).permutation(groups.max() + 1) % fold_count)[groups]
    scores = {}
    for fold in range(fold_count):
        model = npembed.train(graph.select_rows("train", folds != fold))
        facts = [fact for fact in graph.labelled(graph.train[folds == fold]) if find_triple_ids(model, fact)]
        scores |= zip(facts, (model.score(facts, "head") + model.score(facts, "tail")) / 2, strict=True)
    return scores


def measure_audit(graph):
    """Return the kinds of error, and the AUC for each by method."""
    from sklearn.metrics import roc_auc_score

    errors = plant_errors(graph, max(len(graph.train) // 100, 100), np.random.default_rng(0))
    facts = np.unique(np.concatenate([graph.train, *errors.values()]), axis=0)
    noisy = npembed.Graph(graph.entities, graph.relations, facts)
    methods = {
        "Held-out score": {fact: -score for fact, score in score_held_out(noisy).items()},
        "`audit`": {row[:3]: row.suspicion for row in npembed.audit(noisy, top=None)},
    }

    def compute_auc(suspicion, triples):
        # A fact that cannot be scored gets the lowest anomaly score.
        values = [suspicion.get(fact, -1e9) for fact in graph.labelled(np.concatenate([graph.train, triples]))]
        return roc_auc_score(np.arange(len(values)) >= len(graph.train), values)

    return list(errors), {name: [compute_auc(values, x) for x in errors.values()] for name, values in methods.items()}
