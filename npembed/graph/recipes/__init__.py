"""Named sets of options, chosen by a graph's size and shape.

May import: core, functional.config, graph.graph, graph.settings, models.
"""
