"""Knowledge graphs: reading, training, ranking, prediction and the tasks built on them.

May import: core, functional, io, models.
"""
