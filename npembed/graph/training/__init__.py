"""Training by gradients: setup, epochs and checkpoints around `npembed.functional`. Start at train.py.

May import: core, functional, graph.embedding, graph.facts, graph.graph, graph.labels, graph.matching, graph.nodes,
graph.options, graph.ranking, graph.reading, graph.recipes, graph.scoring, graph.settings, graph.trained, graph.triples,
io, models.
"""
