"""Neural network layers as pure functions with their pullbacks, for NumPy and JAX arrays.

May import: core.
"""
