"""Experiments of several runs: concurrent training, holdout evaluation, seeds, comparison, tuning and auditing.

May import: core, graph.evaluation, graph.facts, graph.fitting, graph.graph, graph.kinds, graph.labels, graph.nodes,
graph.options, graph.predictor, graph.ranking, graph.reading, graph.reasoning, graph.recipes, graph.scoring,
graph.settings, graph.splitting, graph.trained, graph.training, graph.triples, io, models.
"""
