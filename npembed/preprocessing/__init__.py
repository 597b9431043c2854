"""Infer a table's schema, with or without a target, and encode tables as the inputs of `nn.encoder`.

May import: core, io, nn.layers.
"""
