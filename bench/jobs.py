"""Applications: predicting a relation's missing links, and detecting incorrect facts."""

import numpy as np

import npembed
from bench.support.common import format_table, make_parser, publish_section
from bench.support.planted_errors import measure_audit
from npembed.graph.facts import get_candidate_constraint, get_known_answers
from npembed.graph.labels import get_relation_id
from npembed.graph.reasoning import fitting


def rank_by_raw_scores(model, relation, top, compute_scores):
    """Return the `top` links of `relation` by unnormalized score across queries."""
    relation_id = get_relation_id(model, relation)
    heads, tails = (
        np.flatnonzero(get_candidate_constraint(model, None).get_allowed_mask(relation_id, side))
        for side in ("head", "tail")
    )
    queries = np.stack(np.broadcast_arrays(heads, relation_id), axis=1)
    scores = compute_scores(queries, tails)
    get_known_answers(model, "tail").mask_scores(scores, queries, tails)
    rows, columns = np.divmod(np.argsort(-scores.ravel())[:top], len(tails))
    return model.labelled(np.stack(np.broadcast_arrays(heads[rows], relation_id, tails[columns]), axis=1))


def measure_top_links(options):
    directory = options.data / "kg" / "hetionet-sample"
    facts = npembed.read_graph(directory / "edges.sif.gz")
    if options.quick:
        relation_ids = [facts.relations.index(label) for label in ("CtD", "DrD")]
        facts = facts.select_rows("train", np.isin(facts.train[:, 1], relation_ids))
        fitting.TRAINING_BUDGETS["default"] = fitting.TrainingBudget(50, 20, 1, 1)
    overrides = {"dim": 8, "epochs": 1} if options.quick else {}
    precisions = {}
    for seed in range(1 if options.quick else options.splits):
        graph = npembed.split(facts, valid=0, test=0.2, seed=seed, relations="CtD")
        reasoner = npembed.train(graph, "reasoner", relations="CtD", nodes=directory / "nodes.tsv.gz", **overrides)
        embedding = reasoner.vectors[0]
        embedding.types = reasoner.types
        popularity = npembed.Popularity(graph)

        def multiply_degrees(queries, tails, popularity=popularity):
            answer_counts = get_known_answers(popularity, "tail").count_answers(queries)[:, None]
            return answer_counts * popularity.scores(queries, "tail", tails[None])

        def score_tails(queries, tails, embedding=embedding):
            return embedding.scores(queries, "tail", tails[None])

        rankings = {
            "Popularity of both ends": rank_by_raw_scores(embedding, "CtD", 100, multiply_degrees),
            "ComplEx, raw scores": rank_by_raw_scores(embedding, "CtD", 100, score_tails),
            "ComplEx, `predict`": embedding.predict(relation="CtD", top=100),
            "Reasoner, `predict`": reasoner.predict(relation="CtD", top=100),
        }
        test = set(graph.labelled(graph.test))
        for name, links in rankings.items():
            precisions.setdefault(name, []).append(np.mean([link[:3] in test for link in links]))
        print(precisions, flush=True)
    rows = [
        [name, f"{np.mean(values):.2f}", ", ".join(f"{precision:.2f}" for precision in values)]
        for name, values in precisions.items()
    ]
    caption = (
        "The fraction of the top 100 compound-disease links that are among a held-out fifth of `CtD` (compound treats "
        "disease) in a sample of Hetionet, with its node table. ComplEx is the reasoner's embedding."
    )
    return f"{caption}\n\n" + format_table(["Ranked by", "Precision at 100", "By split"], rows)


def measure_error_detection(options):
    rows = []
    for name in ["nations"] if options.quick else ["fb15k-237", "wn18rr", "umls"]:
        kinds, aucs = measure_audit(npembed.read_graph(options.data / "kg" / name))
        rows += [[name, method, *(f"{auc:.3f}" for auc in values)] for method, values in aucs.items()]
    caption = (
        "AUC for errors planted in a training split: about 1% of each kind, and at least 100. An error is a fact with "
        "its head or tail replaced by any entity, by one from that side of that relation, or by the best false answer "
        "of a small DistMult. The held-out score is that of the same three ComplEx folds that `audit` trains."
    )
    return f"{caption}\n\n" + format_table(["Graph", "Method", *kinds], rows)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=("links", "audit"))
    parser.add_argument("--splits", type=int, default=3)
    options = parser.parse_args()
    for name, title, measure in (
        ("links", "top links", measure_top_links),
        ("audit", "wrong facts", measure_error_detection),
    ):
        if options.only in (None, name):
            publish_section(options, f"Jobs: {title}", measure(options))


if __name__ == "__main__":
    main()
