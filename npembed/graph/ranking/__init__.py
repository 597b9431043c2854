"""Compute ranks from scores, and metrics from ranks.

May import: core, graph.graph, graph.scoring, graph.triples, models.
"""
