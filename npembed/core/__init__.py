"""Array helpers, random streams, losses, optimizers, backends and the training loop.

May import: nothing.
"""
