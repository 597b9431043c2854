from collections import namedtuple

import pytest

from npembed.core.results import Results

Epoch = namedtuple("Epoch", ["loss", "mrr"])


def test_to_frame_polars_column_with_late_first_value_keeps_it():
    pytest.importorskip("polars")
    frame = Results([Epoch(1, None)] * 150 + [Epoch(0.5, 0.25)]).to_frame("polars")
    assert frame.row(-1) == (0.5, 0.25)
