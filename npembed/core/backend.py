"""The backend interface: operations outside the array API, such as row updates, loops and compilation.

A backend contains no formula. numpy_backend.py and jax_backend.py implement it, and backend_choice.py selects one.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from npembed.core.arrays import Array, Shape, Tree, Vjp, namespace

BACKENDS = ("auto", "numpy", "jax")
PRECISIONS = ("default", "highest", "bfloat16")


def get_physical_memory_bytes() -> float:
    """Return the physical memory of this host, or infinity on a platform without `os.sysconf`."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Rows(NamedTuple):
    """A sparse gradient: the `values` at rows `ids` of a table. `ids` has any shape and may contain duplicates."""

    ids: Array
    values: Array


def join_rows(parts: Sequence[Rows]) -> Rows:
    """Concatenate `parts` into one sparse gradient with one-dimensional ids."""
    xp = namespace(parts[0].values)
    ids = [xp.reshape(part.ids, (-1,)) for part in parts]
    values = [xp.reshape(part.values, (part.ids.size, *part.values.shape[part.ids.ndim :])) for part in parts]
    return Rows(xp.concat(ids), xp.concat(values))


class CompiledCall(NamedTuple):
    """The arguments of `Backend.compile`, and those of a call of the compiled function."""

    function: Callable[..., Any]
    static: int
    donate: bool
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Backend(ABC):
    """Array placement and execution. Methods that write rows may do so in place: use their return value."""

    name: ClassVar[str]
    xp: ClassVar[Any]  # the array namespace
    is_compiled: ClassVar[bool]  # whether each new shape is compiled, which eliminates temporaries by fusion
    dtype: str = "float32"

    @property
    def shard_count(self) -> int:
        """The number of devices over which a table is sharded."""
        return 1

    @property
    def is_leader(self) -> bool:
        """Whether this is the process that writes files."""
        return True

    @property
    def is_accelerator(self) -> bool:
        """Whether the device is a GPU or TPU, which is fastest on large chunks. A CPU's chunks should fit in cache."""
        return False

    @property
    def is_single_gpu(self) -> bool:
        """Whether all arrays are on one GPU, which supports float64, unlike a TPU."""
        return False

    @property
    def is_in_host_memory(self) -> bool:
        """Whether NumPy can read the backend's arrays without a transfer."""
        return self.shard_count == 1 and not self.is_accelerator

    def get_padded_row_count(self, row_count: int) -> int:
        """Round `row_count` up so that shards are equal and, on an accelerator, consist of whole tiles."""
        multiple = self.shard_count * (128 if self.is_accelerator else 1)
        return row_count + -row_count % multiple

    def get_memory_bytes(self) -> float:
        """Return the total memory of all devices."""
        return get_physical_memory_bytes()

    def with_highest_precision(self) -> "Backend":
        """Return this backend with matrix products at the full precision of its dtype."""
        return self

    def apply_mixed_precision(self, vjp: Callable[..., Vjp]) -> Callable[..., Vjp]:
        """Wrap `vjp` to compute and store its products in bfloat16, if that is the backend's precision."""
        return vjp

    def add_optimization_barrier(self, tree: Tree) -> Tree:
        """Return `tree` materialized. XLA on a CPU would otherwise recompute it for each slice that is read."""
        return tree

    def synchronize_processes(self) -> None:  # noqa: B027
        """Block until every process has called this method."""

    def get_rows(self, table: Array, ids: Array) -> Array:
        """Return `table[ids]` on the host, for (n,) host ids."""
        return self.get(table).take(ids, axis=0)

    def get_call_signature(self, call: CompiledCall) -> Hashable:
        """Return a key that is equal for calls that can be vectorized together. Only a compiled backend has one."""
        raise NotImplementedError

    def run_vectorized(self, calls: Sequence[CompiledCall]) -> list[Tree]:
        """Return the result of each of `calls`, which have one signature, from a single vectorized call."""
        raise NotImplementedError

    @abstractmethod
    def make_context(self) -> AbstractContextManager[Any]:
        """Return the context manager for computations. Overflow is silent, because callers check their results."""

    @abstractmethod
    def compile(self, function: Callable[..., Any], *, static: int = 0, donate: bool = False) -> Callable[..., Any]:
        """Compile `function`. Its first `static` arguments are hashable; `donate` reuses the memory of the next one."""

    @abstractmethod
    def scan(self, step: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        """Pass `carry` through `step` along the first axis of `inputs`, as `jax.lax.scan` does."""

    @abstractmethod
    def put(self, array: Array) -> Array:
        """Copy a host array to every device, as `jax.device_put` does. A device array is not moved."""

    @abstractmethod
    def build_table(self, shape: Shape, make_rows: Callable[[range], Array], *, split: bool = False) -> Array:
        """Build a table of `shape` from `make_rows(row_range)`. With `split`, each device builds only its shard."""

    @abstractmethod
    def get(self, array: Array) -> Array:
        """Return `array` on the host, as `jax.device_get` does. The next training step may overwrite the result."""

    @abstractmethod
    def map_with_path(self, function: Callable[[str, Array], Any], tree: Tree, prefix: str = "") -> Tree:
        """Apply `function(path, array)` to each array of nested dicts, or of an optax state."""

    @abstractmethod
    def copy(self, array: Array) -> Array:
        """Return a copy of `array` on the same devices, which later training steps do not modify."""

    @abstractmethod
    def take(self, table: Array, ids: Array) -> Array:
        """Return `table[ids]`. The caller guarantees that `ids` are in range."""

    @abstractmethod
    def set_rows(self, table: Array, ids: Array, rows: Array) -> Array:
        """Set `table[ids] = rows`, for the ids that `merge_rows` returns."""

    @abstractmethod
    def fill_elements(self, table: Array, rows: Array, columns: Array, value: float) -> Array:
        """Set `table[rows, columns] = value`, skipping indices that are out of range."""

    @abstractmethod
    def add_rows(self, table: Array, ids: Array, rows: Array) -> Array:
        """Add `rows` to `table[ids]`, accumulating over duplicate ids."""

    @abstractmethod
    def merge_rows(self, parts: Sequence[Rows], scratch: Array) -> tuple[Rows, Array]:
        """Sum the values of equal ids, and return them with `scratch`, a buffer of one integer per table row."""
