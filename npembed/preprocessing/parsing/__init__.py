"""Parse the values of a column as numbers, dates or levels.

May import: core, io, preprocessing.options.
"""
