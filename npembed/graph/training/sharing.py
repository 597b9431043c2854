"""What runs with the same compiled step share: the cost of compiling it, and the arrays built from their graph."""

import hashlib
import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import numpy as np

from npembed.graph.graph import Graph


class SharedSetup:
    """The shared state of `run_count` runs."""

    def __init__(self, run_count: int = 1) -> None:
        self.run_count = run_count
        self._lock = threading.Lock()
        self._values: dict[Hashable, Any] = {}

    def build_once[Value](self, build: Callable[..., Value], graph: Graph, *arguments: Hashable) -> Value:
        """Return `build(graph, *arguments)`: the same object for equal training data and `arguments`."""
        if self.run_count == 1:
            return build(graph, *arguments)
        arrays = graph.train, graph.valid, *graph.weights.values()
        key = build, arguments, *(hashlib.sha256(np.ascontiguousarray(array)).digest() for array in arrays)
        with self._lock:
            if key not in self._values:
                self._values[key] = build(graph, *arguments)
            value: Value = self._values[key]
        return value


_UNSHARED = SharedSetup()
SHARED_SETUP = ContextVar("shared_setup", default=_UNSHARED)
