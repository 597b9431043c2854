"""Rule mining on FB15k-237: the fraction of rule bodies counted, and precision against the number of predictions."""

import matplotlib.pyplot as plt
import numpy as np

import npembed
from bench.support.common import format_table, make_parser, publish_section
from bench.support.results_page import RESULTS
from npembed.graph.rules import mine_rules
from npembed.models import DistMult

MODELS = {"DistMult": "distmult", "RESCAL": "rescal", "TransE": "transe"}
EPOCHS = 3
CUTOFFS = (1000, 30_000)
EXHAUSTIVE, RANDOM = "Every two-atom chain", "Random vectors"
FIGURE = "figures/rules.png"


def compute_precision_curve(rules, valid, test):
    """Return the fraction of the first n implied facts that are in `test`, for each n. Facts in `valid` are skipped."""
    facts = (fact[:3] for fact in rules.implied(CUTOFFS[-1] + len(valid)))
    hits = [fact in test for fact in facts if fact not in valid][: CUTOFFS[-1]]
    return np.cumsum(hits) / np.arange(1, len(hits) + 1)


def make_random_embedding(template):
    """Return the control, which selects as many rule bodies as a trained model, but at random."""
    generator = np.random.default_rng(0)
    rows = {"entity": template.entities, "relation": template.relations, "relation_reciprocal": template.relations}
    params = {name: generator.standard_normal((len(labels), 32), np.float32) for name, labels in rows.items()}
    return npembed.Embedding(DistMult(), params, template.entities, template.relations, facts=template.facts)


def draw_curves(curves, path):
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    styles = {EXHAUSTIVE: {"color": "black", "linestyle": "--"}, RANDOM: {"color": "gray", "linestyle": ":"}}
    for length, panel in zip((2, 3), axes, strict=True):
        for (name, curve_length), curve in curves.items():
            if curve_length == length or name == EXHAUSTIVE:
                panel.plot(np.arange(100, len(curve) + 1), curve[99:], label=name, **styles.get(name, {}))
        panel.set(title=f"Bodies of {length} atoms", xlabel="New facts predicted", xscale="log")
        panel.grid(alpha=0.3)
    axes[0].set(ylabel="Precision on the test split", ylim=(0, None))
    axes[1].legend()
    if path:
        path.parent.mkdir(exist_ok=True)
        figure.savefig(path, dpi=110)


def main():
    options = make_parser(__doc__).parse_args()
    graph = npembed.read_graph("family" if options.quick else options.data / "kg" / "fb15k-237")
    valid, test = set(graph.labelled(graph.valid)), set(graph.labelled(graph.test))
    embeddings = {name: npembed.train(graph, model, epochs=EPOCHS, validate_every=0) for name, model in MODELS.items()}
    embeddings[RANDOM] = make_random_embedding(embeddings["DistMult"])
    runs = [(name, embedding, length, None) for length in (2, 3) for name, embedding in embeddings.items()]
    rows, curves = [], {}
    for name, embedding, length, fraction in [(EXHAUSTIVE, embeddings[RANDOM], 2, 1), *runs]:
        rules = mine_rules(embedding, lengths=length, share=fraction)
        curve = curves[name, length] = compute_precision_curve(rules, valid, test)
        candidate_count, counted_count = rules.candidates[length], rules.counted[length]
        precisions = (f"{curve[cutoff - 1]:.3f}" if cutoff <= len(curve) else "–" for cutoff in CUTOFFS)
        rows.append(
            [
                name,
                length,
                f"{counted_count / candidate_count:.1%}",
                f"{len(rules):,}",
                *precisions,
            ]
        )
    draw_curves(curves, None if options.quick else RESULTS.parent / FIGURE)
    header = [
        "Chains chosen by",
        "Atoms",
        "Candidates counted",
        "Rules",
        *(f"Precision at {cutoff:,}" for cutoff in CUTOFFS),
    ]
    caption = (
        f"FB15k-237, default recipes cut to {EPOCHS} epochs, one seed. Precision is the fraction of the most confident "
        "new facts that are in the test split, skipping validation facts. It is a lower bound, since many true facts "
        "are in no split. The left of each curve rests on few rules."
    )
    image = f"![Precision against the number of predictions]({FIGURE})"
    publish_section(options, "Rule mining", f"{caption}\n\n{format_table(header, rows)}\n\n{image}")


if __name__ == "__main__":
    main()
