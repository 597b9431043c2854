"""Run measurements in subprocesses, with peak memory, and measure the machine's throughput limits."""

import importlib
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

# A child's peak memory starts at its parent's size, so a small intermediate process measures it.
_TIMER_PROGRAM = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measure_cold_start(*arguments):
    """Return the seconds and peak MB of `python *arguments`, with an empty compilation cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [sys.executable, "-c", _TIMER_PROGRAM, sys.executable, *map(str, arguments)]
        return tuple(
            map(float, subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache_directory}).split())
        )


def read_memory_mb(field):
    """Read a field of Linux's process status: VmRSS is the current resident memory, and VmHWM its peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _call_target(target, arguments):
    module, _, function = target.rpartition(".")
    return getattr(importlib.import_module(module), function)(*arguments), read_memory_mb("VmHWM")


def run_in_subprocess(target, *arguments):
    """Call the function with the dotted name `target` in a new process. Return its result and the peak MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_target, target, arguments).result()


_pending_locks = []  # in `run_with_timing_lock`: the barrier and the lock, until this process acquires them


def acquire_timing_lock():
    """Block until all jobs have warmed up and no other is being timed. No-op outside `run_with_timing_lock`."""
    if _pending_locks:
        warmup_barrier, timing_lock = _pending_locks.pop()
        warmup_barrier.wait()
        timing_lock.acquire()


def _call_with_timing_lock(warmup_barrier, timing_lock, key, target, *arguments):
    _pending_locks.append((warmup_barrier, timing_lock))
    try:
        result = _call_target(target, arguments)[0]
        print(key, result, file=sys.stderr, flush=True)
        return result
    finally:
        acquire_timing_lock()
        timing_lock.release()


def run_with_timing_lock(jobs):
    """Run each (target, *arguments) job in its own process. Jobs warm up in parallel and are timed serially."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        locks = manager.Barrier(len(jobs)), manager.Lock()
        futures = {key: pool.submit(_call_with_timing_lock, *locks, key, *job) for key, job in jobs.items()}
        return {key: future.result() for key, future in futures.items()}


def measure_throughput(step, item_count, min_seconds=0.3):
    """Return the items per second of `step()` after a warm-up: the median of three runs of `min_seconds`."""
    step()
    acquire_timing_lock()
    throughputs = []
    for _ in range(3):
        start, call_count = time.perf_counter(), 0
        while not call_count or time.perf_counter() - start < min_seconds:
            step()
            call_count += 1
        throughputs.append(call_count * item_count / (time.perf_counter() - start))
    return statistics.median(throughputs)


def _measure_matmul_flops(size, dtype="float32"):
    import jax

    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    product = jax.jit(lambda x: x @ x.T)
    return measure_throughput(lambda: [product(matrix) for _ in range(4)][-1].block_until_ready(), 4 * 2 * size**3)


def _measure_memory_bandwidth():
    import jax

    buffers, increment = [jax.numpy.ones(2**28, "float32")], jax.jit(lambda x: x + 1, donate_argnums=0)
    return measure_throughput(
        lambda: buffers.append(increment(increment(increment(increment(buffers.pop())))).block_until_ready()),
        4 * 2 * 2**30,
    )


def measure_cpu_limits():
    """Return the best float32 matrix-product rate in FLOP/s, and the memory bandwidth over 1 GB in bytes/s."""
    matrix, other_matrix = np.ones((2, 2048, 2048), np.float32)  # NumPy would halve a product with its own transpose
    return max(
        measure_throughput(lambda: matrix @ other_matrix, 2 * 2048**3), _measure_matmul_flops(2048)
    ), _measure_memory_bandwidth()


def measure_gpu_limits():
    """Return the matrix-product rate in FLOP/s by precision, and the memory bandwidth under "memory"."""
    import jax

    with jax.enable_x64(True):
        dtypes = {"default": "float32", "bfloat16": "bfloat16", "float64": "float64"}
        return {name: _measure_matmul_flops(8192, dtype) for name, dtype in dtypes.items()} | {
            "memory": _measure_memory_bandwidth()
        }
