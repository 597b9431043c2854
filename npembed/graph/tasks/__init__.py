"""Downstream tasks other than ranking: classification, entity resolution and clustering.

May import: core, graph.embedding, graph.fitting, graph.graph, graph.labels, graph.matching, graph.options,
graph.predictor, graph.reading, graph.scoring, graph.triples, models.
"""

from npembed.graph.tasks.cells import cross_validate_cells
from npembed.graph.tasks.clustering import cluster_entities
from npembed.graph.tasks.collective import classify_entities, hide_classes
from npembed.graph.tasks.metrics import auc_pr
from npembed.graph.tasks.resolution import find_duplicates, match_scores
from npembed.graph.tasks.triples import TripleClassifier

__all__ = [
    "TripleClassifier",
    "auc_pr",
    "classify_entities",
    "cluster_entities",
    "cross_validate_cells",
    "find_duplicates",
    "hide_classes",
    "match_scores",
]
