"""File input and output: text tables, the model file, exported vectors and named data sets.

May import: core.
"""
