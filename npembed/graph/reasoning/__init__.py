"""The reasoner: a small network reranks candidates by embedding scores and counted rules. Start at reasoner.py.

May import: core, functional.parameters, graph.embedding, graph.facts, graph.graph, graph.labels, graph.nodes,
graph.predictor, graph.ranking, graph.reading, graph.recipes, graph.rules, graph.scoring, graph.splitting,
graph.trained, graph.triples, io, models, nn.
"""
