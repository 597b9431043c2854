"""Cache values that are derived from an immutable index, outside that index."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any


class IdCache[Value]:
    """A thread-safe LRU cache of a pure function of one id. Pickling drops its entries."""

    def __init__(self, function: Callable[[int], Value], max_size: int | None) -> None:
        self.max_size = max_size
        self._function = function
        self._cached_function = lru_cache(max_size)(function)

    def __getitem__(self, key: int) -> Value:
        return self._cached_function(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self.max_size)
