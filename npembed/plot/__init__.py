"""Plots of graph models. Each function returns a matplotlib `Figure`, and saves it if given a path.

May import: core, graph, io.
"""

from npembed.plot.curves import learning_curves
from npembed.plot.entities import entity_map
from npembed.plot.reasons import why
from npembed.plot.relations import quality_by_relation

__all__ = ["entity_map", "learning_curves", "quality_by_relation", "why"]
