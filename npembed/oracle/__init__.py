"""Compare an implementation with a built-in or custom float64 reference, and diagnose any difference.

`npembed.oracle.strategies` holds hypothesis strategies, and is the only part that needs hypothesis.

May import: core, io, models.
"""

from npembed.oracle.checking import check
from npembed.oracle.model_invariants import check_model
from npembed.oracle.report import Finding, Report
from npembed.oracle.vectors import judge, write_vectors

__all__ = ["Finding", "Report", "check", "check_model", "judge", "write_vectors"]
