"""Score triples by id, and find the top answers to a query.

May import: core, functional.parameters, graph.triples, models.
"""
