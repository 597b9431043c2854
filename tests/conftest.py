import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Test processes share the cores, and BLAS threads that busy-wait would slow each other tenfold.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell starts background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=10,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of public data sets, `kg/` and `tables/`. They are not part of the repository."""
    if not os.environ.get("NPEMBED_DATA"):
        pytest.skip("NPEMBED_DATA is not set to a directory of public data sets")
    return Path(os.environ["NPEMBED_DATA"]).resolve()
