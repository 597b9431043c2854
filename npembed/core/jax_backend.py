"""The JAX backend: compiled loops, on one device or with tables sharded by rows over several."""

import functools
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from npembed.core.arrays import Array, Shape, Tree, Vjp
from npembed.core.backend import Backend, CompiledCall, Rows
from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError
from npembed.core.lockstep import SUBMIT_CALL

_MATMUL_PRECISIONS = {"highest": "highest", "bfloat16": "BF16_BF16_F32"}  # "default" keeps JAX's configured value
# By default XLA on a CPU writes out every product before summing it. These let it fuse the two.
_CPU_OPTIONS = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cse_barrier_expander",  # the second removes barriers
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
}
_GPU_OPTIONS = {
    # A step is many small kernels, so run the independent ones concurrently.
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    # Tuning Triton's products takes seconds, more than it saves in most runs.
    "xla_gpu_enable_triton_gemm": False,
}
_TRANSFER_CHUNK_SIZE = 2**24  # elements per transfer between host and device
_MAX_HOST_OUTPUT_SIZE = 2**16  # elements per call; smaller outputs of a vectorized call go to the host in one transfer
_JIT_LOCK = threading.Lock()  # threads must get the same jitted function, which then traces and compiles only once


def count_devices(devices: int | str) -> int:
    """Return the number of devices that the `devices` option requests."""
    if devices == "all":
        return int(jax.device_count())
    if not isinstance(devices, int) or not 1 <= devices <= jax.device_count():
        raise InputError(
            f"devices must be 'all' or an integer from 1 to JAX's device count, {jax.device_count()}, not {devices!r}."
        )
    if jax.process_count() > 1 and devices not in (1, jax.device_count()):
        raise InputError(f"With several processes, devices must be 1 or 'all', not {devices!r}.")
    return devices


@functools.cache
def _get_compiler_options() -> dict[str, Any] | None:
    options = {"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}.get(jax.default_backend())
    try:
        jax.jit(jax.lax.optimization_barrier, compiler_options=options)(0)
    except jax.errors.JaxRuntimeError:  # the options only affect speed, and their names vary between versions
        return None
    return options


@functools.lru_cache(maxsize=64)
def _jit_function(function: Callable[..., Any], static: int, donate: bool) -> Callable[..., Any]:
    return jax.jit(
        function,
        static_argnums=range(static),
        donate_argnums=(static,) if donate else (),
        compiler_options=_get_compiler_options(),
    )


@jax.tree_util.register_dataclass
@dataclass
class _FlatTree:
    """A flattened tree that a compiled function can return."""

    leaves: list[Any]
    structure: Any = field(metadata={"static": True})


def _apply_vectorized(
    function: Callable[..., Any],
    static_arguments: tuple[Any, ...],
    structure: Any,
    axes: tuple[int | None, ...],
    donated_count: int,
    inputs: list[Array | list[Array]],
) -> _FlatTree:
    """Apply `function` under `jax.vmap`. `inputs` are the leaves of `structure`, and a list has an array for each call.

    Each output is a list with an array for each call, or one stacked array if it is meant for the host.
    The first `donated_count` outputs replace the donated argument, so they stay on the device.
    """

    def apply_function(*leaves: Array) -> Tree:
        return function(*static_arguments, *jax.tree.unflatten(structure, leaves))

    stacked_inputs = [jnp.stack(leaf) if isinstance(leaf, list) else leaf for leaf in inputs]
    outputs, output_structure = jax.tree.flatten(jax.vmap(apply_function, axes)(*stacked_inputs))
    for index, output in enumerate(outputs):
        if index < donated_count or math.prod(output.shape[1:]) > _MAX_HOST_OUTPUT_SIZE:
            outputs[index] = list(output)
    return _FlatTree(outputs, output_structure)


def _take_rows(table: Array, ids: Array) -> Array:
    return table.at[ids].get(mode="clip", wrap_negative_indices=False)


def _build_shard(device: Any, rows: range, row_shape: Shape, make_rows: Callable[[range], Array]) -> Array:
    """Build `rows` on `device` in chunks, so that the host never holds a second copy of them."""
    chunks = list(iter_chunks(len(rows), _TRANSFER_CHUNK_SIZE, math.prod(row_shape)))
    if len(chunks) <= 1:
        return jax.device_put(make_rows(rows), device)
    write_rows = jax.jit(functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0), donate_argnums=0)
    table = jnp.zeros((len(rows), *row_shape), make_rows(rows[:1]).dtype, device=device)
    for chunk in chunks:
        table = write_rows(table, make_rows(rows[chunk]), chunk.start).block_until_ready()
    return table


@dataclass(frozen=True)
class JaxBackend(Backend):
    """`Backend` on JAX. The compiler derives all communication between devices."""

    name: ClassVar[str] = "jax"
    xp: ClassVar[Any] = jnp
    is_compiled: ClassVar[bool] = True
    precision: str = "default"
    devices: int = 1

    def __post_init__(self) -> None:
        if self.dtype == "float64" and jax.default_backend() == "tpu":
            raise InputError("dtype 'float64' is not supported on a TPU. Use 'float32', or the NumPy backend.")

    @property
    def shard_count(self) -> int:
        return self.devices

    @property
    def _is_multiprocess(self) -> bool:
        return self.devices > 1 and jax.process_count() > 1

    @property
    def is_leader(self) -> bool:
        return not self._is_multiprocess or jax.process_index() == 0

    @property
    def is_accelerator(self) -> bool:
        return bool(jax.default_backend() != "cpu")

    @property
    def is_single_gpu(self) -> bool:
        return self.devices == 1 and jax.default_backend() == "gpu"

    def get_memory_bytes(self) -> float:
        if not self.is_accelerator:
            return super().get_memory_bytes() * (jax.process_count() if self._is_multiprocess else 1)
        return float((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf) * self.devices)

    def with_highest_precision(self) -> Backend:
        return replace(self, precision="highest")

    def synchronize_processes(self) -> None:
        if self._is_multiprocess:
            from jax.experimental import multihost_utils

            multihost_utils.sync_global_devices("npembed")

    def _make_sharding(self, split: bool) -> Any:
        if self.devices == 1:
            return jax.device_put(0, jax.local_devices()[0]).sharding  # its class's name varies between versions
        mesh = Mesh(np.array(jax.devices()[: self.devices]), ("rows",))
        return NamedSharding(mesh, PartitionSpec("rows") if split else PartitionSpec())

    @contextmanager
    def make_context(self) -> Iterator[None]:
        precision = _MATMUL_PRECISIONS.get(self.precision, jax.config.jax_default_matmul_precision)
        with jax.enable_x64(self.dtype == "float64"), jax.default_matmul_precision(precision):
            yield

    def compile(self, function: Callable[..., Any], *, static: int = 0, donate: bool = False) -> Callable[..., Any]:
        if submit_call := SUBMIT_CALL.get():
            return lambda *arguments: submit_call(self, CompiledCall(function, static, donate, arguments))
        with _JIT_LOCK:
            return _jit_function(function, static, donate)

    def get_call_signature(self, call: CompiledCall) -> Hashable:
        leaves, structure = jax.tree.flatten(call.arguments[call.static :])
        array_types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        return self, call.function, call.arguments[: call.static], structure, array_types

    def run_vectorized(self, calls: Sequence[CompiledCall]) -> list[Tree]:
        function, static, donate, arguments = calls[0]
        inputs: list[Array | list[Array]] = []
        axes: list[int | None] = []
        for leaves in zip(*(jax.tree.leaves(call.arguments[static:]) for call in calls), strict=True):
            is_on_host = not any(isinstance(leaf, jax.Array) for leaf in leaves)
            is_shared = not is_on_host and all(leaf is leaves[0] for leaf in leaves)
            inputs.append(np.stack(leaves) if is_on_host else leaves[0] if is_shared else list(leaves))
            axes.append(None if is_shared else 0)
        structure = jax.tree.structure(arguments[static:])
        donated_count = len(jax.tree.leaves(arguments[static])) if donate else 0
        outputs = self.compile(_apply_vectorized, static=5)(
            function, arguments[:static], structure, tuple(axes), donated_count, inputs
        )
        columns = [output if isinstance(output, list) else np.asarray(output) for output in outputs.leaves]
        return [jax.tree.unflatten(outputs.structure, leaves) for leaves in zip(*columns, strict=True)]

    def scan(self, step: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        return jax.lax.scan(step, carry, inputs)

    def put(self, array: Array) -> Array:
        if self.devices > 1 and isinstance(array, jax.Array):
            return array
        with self.make_context():
            if self.devices == 1:
                return jax.device_put(array, jax.local_devices()[0])
            array = np.asarray(array)
            return jax.make_array_from_callback(array.shape, self._make_sharding(False), lambda index: array[index])

    def build_table(self, shape: Shape, make_rows: Callable[[range], Array], *, split: bool = False) -> Array:
        with self.make_context():
            if self.devices == 1:
                return _build_shard(jax.local_devices()[0], range(shape[0]), shape[1:], make_rows)
            sharding = self._make_sharding(split)
            shards = [
                _build_shard(device, range(shape[0])[index[0]], shape[1:], make_rows)
                for device, index in sharding.addressable_devices_indices_map(shape).items()
            ]
            return jax.make_array_from_single_device_arrays(shape, sharding, shards)

    def get(self, array: Array) -> Array:
        if (
            not self._is_multiprocess
            or not isinstance(array, jax.Array)
            or array.is_fully_addressable
            or array.is_fully_replicated
        ):
            return np.asarray(array)
        return self.get_rows(array, np.arange(len(array)))

    def get_rows(self, table: Array, ids: Array) -> Array:
        if self.is_in_host_memory:
            return super().get_rows(table, ids)
        # Few distinct chunk sizes limit recompilation, and no device holds the whole table.
        rows = np.empty((len(ids), *table.shape[1:]), table.dtype)
        max_chunk_size = min(len(table) // self.devices, _TRANSFER_CHUNK_SIZE // math.prod(table.shape[1:]))
        chunk_size = max(1, min(max_chunk_size, 1 << len(ids).bit_length()))
        gather_rows = jax.jit(_take_rows, out_shardings=self._make_sharding(False))
        with self.make_context():
            for chunk in iter_chunks(len(ids), chunk_size):
                chunk_ids = ids[chunk].astype(np.int32)
                rows[chunk] = np.asarray(gather_rows(table, np.resize(chunk_ids, chunk_size)))[: len(chunk_ids)]
        return rows

    def map_with_path(self, function: Callable[[str, Array], Any], tree: Tree, prefix: str = "") -> Tree:
        return jax.tree.map_with_path(
            lambda path, array: function(prefix + jax.tree_util.keystr(path, simple=True, separator="/"), array), tree
        )

    def copy(self, array: Array) -> Array:
        with self.make_context():
            return jnp.copy(array)

    def add_optimization_barrier(self, tree: Tree) -> Tree:
        return tree if self.is_accelerator else jax.lax.optimization_barrier(tree)

    def apply_mixed_precision(self, vjp: Callable[..., Vjp]) -> Callable[..., Vjp]:
        def call_in_bfloat16(function: Callable[..., Any], *arguments: Tree) -> Any:
            with jax.default_matmul_precision("default"):
                return function(*cast_tree(arguments, jnp.bfloat16))

        def cast_tree(tree: Tree, dtype: Any) -> Tree:
            return jax.tree.map(lambda array: array.astype(dtype), tree)

        def mixed_precision_vjp(*arguments: Tree) -> Vjp:
            value, pullback = call_in_bfloat16(vjp, *arguments)
            return cast_tree(value, self.dtype), lambda g: cast_tree(call_in_bfloat16(pullback, g), self.dtype)

        return mixed_precision_vjp if self.precision == "bfloat16" else vjp

    def take(self, table: Array, ids: Array) -> Array:
        return _take_rows(table, ids)

    def set_rows(self, table: Array, ids: Array, rows: Array) -> Array:
        return table.at[ids].set(rows, mode="drop", wrap_negative_indices=False)

    def fill_elements(self, table: Array, rows: Array, columns: Array, value: float) -> Array:
        return table.at[rows, columns].set(value, mode="drop", wrap_negative_indices=False)

    def add_rows(self, table: Array, ids: Array, rows: Array) -> Array:
        return table.at[ids].add(rows, mode="drop", wrap_negative_indices=False)

    def merge_rows(self, parts: Sequence[Rows], scratch: Array) -> tuple[Rows, Array]:
        ids = jnp.concatenate([part.ids.reshape(-1) for part in parts])
        indices = jnp.arange(len(ids), dtype=scratch.dtype)
        scratch = self.set_rows(scratch, ids, indices)
        first_part = parts[0]
        merged = jnp.zeros((len(ids), *first_part.values.shape[first_part.ids.ndim :]), first_part.values.dtype)
        for part in parts:
            merged = self.add_rows(merged, self.take(scratch, part.ids), part.values)
        # Shapes are fixed, so duplicates remain, with an out-of-range id that `set_rows` drops.
        return Rows(jnp.where(self.take(scratch, ids) == indices, ids, len(scratch)), merged), scratch
