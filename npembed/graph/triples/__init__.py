"""NumPy on (n, 3) arrays of ids: the graph index, sets of triples, known answers, groups and statistics.

May import: core.
"""
