"""All rule counting.

The reasoner uses `path_rules`, which counts over the budgeted search in `path_search`, and `constant_rules`. The other
modules are `mine_rules` (EmbedRule: Yang, Yih, He, Gao and Deng 2015), which counts over `exact_paths`.

May import: core, functional.parameters, graph.embedding, graph.labels, graph.reading, graph.scoring, graph.triples,
models.
"""

from npembed.graph.rules.mining import mine_rules
from npembed.graph.rules.results import ImpliedFact, Rule, Rules

__all__ = ["ImpliedFact", "Rule", "Rules", "mine_rules"]
