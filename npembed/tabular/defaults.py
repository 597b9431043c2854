"""The defaults of the options that are None. They depend on the recipe and the table's shape, not on its names."""

import math
from dataclasses import replace
from typing import Any

from npembed.preprocessing.options import choose_bin_count
from npembed.tabular.settings import TableSettings

_SMALL_ROW_COUNT = 3_000
_MEDIUM_ROW_COUNT = 6_000
_EARLY_STOPPING_STEP_COUNT = 80  # without improvement


def fill_defaults(settings: TableSettings, row_count: int, feature_count: int) -> TableSettings:
    """Return `settings` with every default filled in except `shrinkage`, which is estimated per column."""
    batch_size = max(min(256, row_count // 8), 16, min(row_count // 512, 1024))
    # Networks on a small table are cheap and have high variance, so several are averaged.
    network_count = 5 if row_count < _SMALL_ROW_COUNT else 3 if row_count < _MEDIUM_ROW_COUNT else 1
    patience = min(max(math.ceil(_EARLY_STOPPING_STEP_COUNT * batch_size / row_count), 2), 6)
    if settings.recipe == "best":
        network_count += 4
        patience *= 2
    defaults: dict[str, Any] = {
        "bins": choose_bin_count(row_count),
        "width": 16 if feature_count <= 8 else 8,
        "hidden": (128, 128),
        "batch_size": batch_size,
        "networks": network_count,
        "patience": patience,
    }
    return replace(settings, **{name: value for name, value in defaults.items() if getattr(settings, name) is None})
