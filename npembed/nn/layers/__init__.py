"""Feature embeddings, one per file: the formula as a function with its pullback, then a trainable layer.

May import: core.
"""

from npembed.nn.layers.autodis import AutoDis
from npembed.nn.layers.base import NumericLayer
from npembed.nn.layers.periodic import Periodic
from npembed.nn.layers.piecewise import PiecewiseLinear
from npembed.nn.layers.soft_binning import SoftBinning
from npembed.nn.layers.value_scaling import ValueScaled

NUMERIC_LAYERS: dict[str, NumericLayer] = {
    "piecewise-linear": PiecewiseLinear(),
    "periodic": Periodic(),
    "soft-binning": SoftBinning(),
    "value-scaled": ValueScaled(),
    "autodis": AutoDis(),
}
