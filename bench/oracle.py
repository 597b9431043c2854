"""Which of PyKEEN, TorchKGE and PyTorch Geometric compute the papers' scores and the filtered ranking protocol."""

import contextlib
import io
import logging
import warnings
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pykeen.models
import torch
import torch_geometric.nn.kge as geometric
import torchkge.models
from pykeen.evaluation import RankBasedEvaluator
from pykeen.triples import KGInfo
from torchkge import KnowledgeGraph, LinkPredictionEvaluator

from bench.support.common import format_table, make_parser, publish_section
from npembed.models import ANALOGY, NTN, RESCAL, ComplEx, DistMult, HolE, TransE, TransH
from npembed.oracle import check

# The oracle's inputs are loaded as the weights of a library's model, which is called through its public API.


def load_weights(embeddings, arrays):
    for embedding, array in zip(embeddings, arrays, strict=True):
        embedding.weight.data = torch.tensor(np.ascontiguousarray(array).reshape(embedding.weight.shape))


def split_halves(x):
    return np.split(x, 2, axis=-1)


def make_check_arguments(build_model, score, score_all=None):
    """Return the arguments of `check`. Entity ids are the heads, then the tails; each triple has its own relation."""

    def score_triples(h, r, t):
        ids = torch.arange(len(h))
        return score(build_model(np.concatenate([h, t]), r, len(h)), ids, ids, ids + len(h))

    def score_tails(h, r, candidates):
        ids = torch.arange(len(h))
        return score_all(build_model(np.concatenate([h, candidates]), r, len(h)), ids, ids)[:, len(h) :]

    return {"fn": score_triples, "tails": score_tails if score_all else None}


def make_pykeen_builder(name, relation=lambda r: [r], entity=lambda x: x, constrain=False, **options):
    def build_model(entities, r, relation_count):
        entities = entity(entities)
        model = getattr(pykeen.models, name)(
            triples_factory=KGInfo(len(entities), relation_count, False),
            embedding_dim=entities.shape[1],
            random_seed=0,
            **options,
        )
        parts = [*model.entity_representations, *model.relation_representations]
        load_weights([part._embeddings for part in parts], [entities, *relation(r)])
        if constrain:
            model.post_parameter_update()
        return model.eval()

    return build_model


def adapt_pykeen(name, **options):
    return make_check_arguments(
        make_pykeen_builder(name, **options),
        lambda model, *ids: model.score_hrt(torch.stack(ids, dim=1)),
        lambda model, *ids: model.score_t(torch.stack(ids, dim=1)),
    )


def make_torchkge_builder(name, tables, width=lambda dim: dim):
    def build_model(entities, r, relation_count):
        model = getattr(torchkge.models, name)(width(entities.shape[1]), len(entities), relation_count).double()
        arrays = tables(entities, r)
        load_weights([getattr(model, key) for key in arrays], arrays.values())
        return model

    return build_model


def adapt_torchkge(name, tables, **options):
    def score_all(model, h, r):
        heads, _, relations, candidates = model.inference_prepare_candidates(h, h, r)
        return model.inference_scoring_function(heads, candidates, relations)

    return make_check_arguments(
        make_torchkge_builder(name, tables, **options),
        lambda model, h, r, t: model.scoring_function(h, t, r),
        score_all,
    )


def adapt_geometric(name, split=lambda x: [x]):
    def build_model(entities, r, relation_count):
        model = getattr(geometric, name)(len(entities), relation_count, split(entities)[0].shape[1])
        for key, x in (("node_emb", entities), ("rel_emb", r)):
            load_weights([getattr(model, key + suffix) for suffix in ("", "_im")[: len(split(x))]], split(x))
        return model

    return make_check_arguments(build_model, lambda model, *ids: model(*ids))


def stack_complex_parts(x):
    return np.stack(split_halves(x), axis=-1)


def get_vector_tables(entities, r):
    return {"ent_emb": entities, "rel_emb": r}


def get_matrix_tables(entities, r):
    return {"ent_emb": entities, "rel_mat": r}


def make_split_tables(split, prefixes):
    return lambda entities, r: {
        f"{prefix}_{kind}_emb": part
        for kind, x in (("ent", entities), ("rel", r))
        for prefix, part in zip(prefixes, split(x), strict=True)
    }


def list_implementations():
    """Return (library, its model, the npembed model, the arguments of `check`), with default library options."""
    transh = {"relation": lambda r: [r["normal"], r["translation"]]}
    ntn = {"relation": lambda r: [r[name] for name in NTN().weights(2)]}
    hyperplanes = lambda entities, r: {**get_vector_tables(entities, r["translation"]), "norm_vect": r["normal"]}  # noqa: E731
    complex_parts, thirds = (
        make_split_tables(split_halves, ["re", "im"]),
        make_split_tables(lambda x: np.split(x, 3, -1), ["sc", "re", "im"]),
    )
    return [
        ("PyKEEN", "TransH", TransH(), adapt_pykeen("TransH", **transh)),
        ("PyKEEN", "TransH after its constraint step", TransH(), adapt_pykeen("TransH", constrain=True, **transh)),
        ("PyKEEN", "TransE (L1)", TransE("l1"), adapt_pykeen("TransE")),
        ("PyKEEN", "RESCAL", RESCAL(), adapt_pykeen("RESCAL")),
        ("PyKEEN", "DistMult", DistMult(), adapt_pykeen("DistMult")),
        (
            "PyKEEN",
            "ComplEx",
            ComplEx(),
            adapt_pykeen("ComplEx", entity=stack_complex_parts, relation=lambda r: [stack_complex_parts(r)]),
        ),
        ("PyKEEN", "HolE", HolE(), adapt_pykeen("HolE")),
        ("PyKEEN", "NTN", NTN(), adapt_pykeen("NTN", **ntn)),
        ("TorchKGE", "TransH", TransH(), adapt_torchkge("TransHModel", hyperplanes)),
        ("TorchKGE", "TransE (L2)", TransE("l2"), adapt_torchkge("TransEModel", get_vector_tables)),
        ("TorchKGE", "RESCAL", RESCAL(), adapt_torchkge("RESCALModel", get_matrix_tables)),
        ("TorchKGE", "DistMult", DistMult(), adapt_torchkge("DistMultModel", get_vector_tables)),
        ("TorchKGE", "ComplEx", ComplEx(), adapt_torchkge("ComplExModel", complex_parts, width=lambda dim: dim // 2)),
        ("TorchKGE", "HolE", HolE(), adapt_torchkge("HolEModel", get_vector_tables)),
        (
            "TorchKGE",
            "ANALOGY",
            ANALOGY(0.33),
            {**adapt_torchkge("AnalogyModel", thirds, width=lambda dim: dim // 3 * 2), "dims": [3, 12]},
        ),
        ("PyTorch Geometric", "TransE (L1)", TransE("l1"), adapt_geometric("TransE")),
        ("PyTorch Geometric", "DistMult", DistMult(), adapt_geometric("DistMult")),
        ("PyTorch Geometric", "ComplEx", ComplEx(), adapt_geometric("ComplEx", split_halves)),
    ]


# An evaluator receives a model that reads its scores from the oracle's score tensor.


def compute_pykeen_mrr(scores, train, valid, test):
    model = pykeen.models.DistMult(triples_factory=KGInfo(*scores.shape[:2], False), random_seed=0)
    model.score_t = lambda hr, **_: torch.tensor(scores)[hr[:, 0], hr[:, 1]]
    model.score_h = lambda rt, **_: torch.tensor(scores)[:, rt[:, 0], rt[:, 1]].T.contiguous()
    train, valid, test = map(torch.tensor, (train, valid, test))
    results = RankBasedEvaluator().evaluate(
        model, test, batch_size=128, use_tqdm=False, additional_filter_triples=[train, valid]
    )
    return results.get_metric("both.realistic.inverse_harmonic_mean_rank")


def compute_torchkge_mrr(scores, train, valid, test):
    model = SimpleNamespace(
        parameters=lambda: iter([torch.zeros(1)]),
        inference_prepare_candidates=lambda h, t, r, entities: (h, t, r, None),
        inference_scoring_function=lambda h, t, r: (
            torch.tensor(scores)[h, r] if t is None else torch.tensor(scores)[:, r, t].T
        ),
    )
    heads, tails = defaultdict(set), defaultdict(set)
    for h, r, t in np.concatenate([train, valid, test]).tolist():
        heads[t, r].add(h)
        tails[h, r].add(t)
    graph = KnowledgeGraph(
        kg=dict(zip(("heads", "relations", "tails"), torch.tensor(test).T, strict=True)),
        ent2ix={i: i for i in range(len(scores))},
        rel2ix={i: i for i in range(scores.shape[1])},
        dict_of_heads=heads,
        dict_of_tails=tails,
        dict_of_rels=defaultdict(set),
    )
    evaluator = LinkPredictionEvaluator(model, graph)
    evaluator.evaluate(128, verbose=False)
    return evaluator.mrr()[1]


class ScoreTable(geometric.KGEModel):
    def __init__(self, scores):
        super().__init__(*scores.shape[:2], 1)
        self.scores = torch.tensor(scores)

    def forward(self, h, r, t):
        return self.scores[h, r, t]


def compute_geometric_mrr(scores, train, valid, test):
    return ScoreTable(scores).test(*torch.tensor(test).T, batch_size=128, log=False)[1]


def format_finding(finding):
    if finding.ok:
        return "rejected" if finding.part == "NaN" else "agrees"
    return " OR ".join(finding.causes) or finding.summary


def format_report(report):
    return [*map(format_finding, report.findings), "(not implemented)"][:2]


def format_score_table(rows):
    """Return the table of (library, model, triple finding, tail finding) `rows`, grouping equal findings."""
    models_by_findings = {}
    for library, model, *findings in rows:
        models_by_findings.setdefault((library, *findings), []).append(model)
    grouped_rows = [
        [library, ", ".join(models), triple_finding, "the same" if tail_finding == triple_finding else tail_finding]
        for (library, triple_finding, tail_finding), models in models_by_findings.items()
    ]
    return format_table(["Library", "Models", "Scoring triples", "Scoring all tails"], grouped_rows)


def main():
    options = make_parser(__doc__).parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    evaluators = {
        "PyKEEN": compute_pykeen_mrr,
        "TorchKGE": compute_torchkge_mrr,
        "PyTorch Geometric": compute_geometric_mrr,
    }
    settings = {"library": "numpy", "dims": [4] if options.quick else [4, 8, 12]}
    with torch.no_grad(), contextlib.redirect_stderr(io.StringIO()):  # progress bars
        scores = [
            [library, name, *format_report(check(model=model, **settings | arguments))]
            for library, name, model, arguments in list_implementations()
        ]
        ranking = [[library, *format_report(check(mrr, "mrr", **settings))] for library, mrr in evaluators.items()]
    body = f"""
Each model has its default settings, and float64 vectors of any length. The normalization of entities makes no
difference for unit vectors, such as TorchKGE's after `normalize_parameters`.

{format_score_table(scores)}

Each library's evaluator, given all three splits if it takes them, against the filtered MRR with the mean rank for ties:

{format_table(["Library", "MRR", "A NaN score"], ranking)}
"""
    publish_section(
        options, "Other libraries under the oracle", body, ("torch", "pykeen", "torchkge", "torch_geometric")
    )


if __name__ == "__main__":
    main()
