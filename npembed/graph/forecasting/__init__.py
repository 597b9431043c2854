"""The reasoner for graphs with times: it forecasts events from strictly earlier ones. Start at forecaster.py.

May import: core, graph.facts, graph.graph, graph.labels, graph.matching, graph.nodes, graph.predictor, graph.reading,
graph.reasoning, graph.rules, graph.scoring, graph.trained, graph.triples, io, nn.
"""
