"""RESCAL by alternating least squares: the equations, the sparse tensor, the settings and the training run.

May import: core, graph.embedding, graph.graph, graph.ranking, graph.recipes, graph.scoring, graph.settings,
graph.trained, graph.triples, models.
"""

from npembed.graph.als.fitting import fit_als

__all__ = ["fit_als"]
