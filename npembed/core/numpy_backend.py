"""The NumPy backend: eager, on the host."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from npembed.core.arrays import Array, Shape, Tree, tree_leaves, tree_map
from npembed.core.backend import Backend, Rows, join_rows


def retain_freed_memory() -> None:
    """Keep glibc from returning each step's temporaries to the system. It stops once it has freed a large block."""
    np.empty(30 * 2**20, np.uint8)


@dataclass(frozen=True)
class NumpyBackend(Backend):
    """`Backend` on NumPy."""

    name: ClassVar[str] = "numpy"
    xp: ClassVar[Any] = np
    is_compiled: ClassVar[bool] = False

    def make_context(self) -> AbstractContextManager[Any]:
        retain_freed_memory()
        return np.errstate(all="ignore")

    def compile(self, function: Callable[..., Any], *, static: int = 0, donate: bool = False) -> Callable[..., Any]:
        return function

    def scan(self, step: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        outputs = []
        for i in range(len(tree_leaves(inputs)[0])):
            carry, output = step(carry, tree_map(lambda array, i=i: array[i], inputs))
            outputs.append(output)
        return carry, tree_map(lambda *arrays: np.stack(arrays), *outputs)

    def put(self, array: Array) -> Array:
        return np.asarray(array)

    def build_table(self, shape: Shape, make_rows: Callable[[range], Array], *, split: bool = False) -> Array:
        return make_rows(range(shape[0]))

    def get(self, array: Array) -> Array:
        return np.asarray(array)

    def map_with_path(self, function: Callable[[str, Array], Any], tree: Tree, prefix: str = "") -> Tree:
        if not isinstance(tree, dict):
            return function(prefix.rstrip("/"), tree)
        return {key: self.map_with_path(function, branch, f"{prefix}{key}/") for key, branch in tree.items()}

    def copy(self, array: Array) -> Array:
        return array.copy()

    def take(self, table: Array, ids: Array) -> Array:
        return table.take(ids, axis=0)

    def set_rows(self, table: Array, ids: Array, rows: Array) -> Array:
        table[ids] = rows
        return table

    def fill_elements(self, table: Array, rows: Array, columns: Array, value: float) -> Array:
        is_in_range = (rows < table.shape[0]) & (columns >= 0) & (columns < table.shape[1])
        table[rows[is_in_range], columns[is_in_range]] = value
        return table

    def add_rows(self, table: Array, ids: Array, rows: Array) -> Array:
        if not (table.flags.c_contiguous and table.flags.writeable):  # a gradient from JAX's autodiff is read-only
            table = table.copy()
        width = math.prod(table.shape[1:])
        if width >= 32 and len(table) >= 4 * ids.size:
            # Few ids repeat, so add whole rows. Only an id's last write takes effect; the others are added below.
            ids = ids.reshape(-1)
            rows = rows.reshape(ids.size, *table.shape[1:])
            table[ids] = table.take(ids, axis=0) + rows
            order = np.argsort(ids, kind="stable")
            overwritten = order[:-1][np.diff(ids[order]) == 0]
            ids = ids[overwritten]
            rows = rows[overwritten]
        elements = table.reshape(-1)
        values = np.ascontiguousarray(rows, table.dtype).reshape(-1)
        # add.at is several times faster on flat indices than on rows, and as fast on a complex pair as on one float.
        if width % 2 == 0 and table.dtype.kind == "f":
            elements, values = (x.view(np.result_type(table, np.complex64)) for x in (elements, values))
            width //= 2
        np.add.at(elements, (ids.reshape(-1, 1).astype(np.intp) * width + np.arange(width)).reshape(-1), values)
        return table

    def merge_rows(self, parts: Sequence[Rows], scratch: Array) -> tuple[Rows, Array]:
        # Each entry writes its index at its id. The index that remains represents all entries with that id.
        ids, values = join_rows(parts)
        indices = np.arange(len(ids))
        scratch[ids] = indices
        representatives = scratch[ids]
        is_representative = representatives == indices
        is_duplicate = ~is_representative
        merged_indices = (np.cumsum(is_representative) - 1)[representatives[is_duplicate]]
        merged = self.add_rows(values[is_representative], merged_indices, values[is_duplicate])
        return Rows(ids[is_representative], merged), scratch
