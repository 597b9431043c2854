"""Command-line options, timing and reporting shared by all benchmarks."""

import argparse
import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import npembed
from bench.support.results_page import MACHINE_PLACEHOLDER, write_section
from bench.support.results_page import format_table as format_table


def make_parser(description):
    """Return an argument parser with --data and --quick."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("NPEMBED_DATA"),
        required="NPEMBED_DATA" not in os.environ,
        help="the directory that contains kg/ and tables/ (default: $NPEMBED_DATA)",
    )
    parser.add_argument("--quick", action="store_true", help="a smoke test, which does not update the results page")
    return parser


def add_gpu_option(parser):
    parser.add_argument("--gpu", action="store_true", help="JAX runs on a GPU: report its name and wall-clock time")


def get_clock(options):
    """Return the function that times a run: wall-clock time with --gpu, and otherwise CPU time."""
    return time.perf_counter if options.gpu else time.process_time


def measure_seconds(function, repeats=3):
    """Return the median duration of `function()`. Call it once beforehand to exclude compilation."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def describe_machine(packages=(), gpu=""):
    """Return this machine's processors, and the versions of npembed, Python, NumPy, JAX and `packages`."""
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = match[1] if match else platform.machine()
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    hardware = f"{core_count} core{'s' * (core_count != 1)} of {processor}"
    if gpu:
        hardware = f"one {gpu} and {hardware}"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("numpy", "jax", *packages))
    return f"{hardware}; npembed {npembed.__version__}, Python {platform.python_version()}, {versions}"


def get_gpu_name():
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "-i", "0"]
    return subprocess.check_output(command, text=True).strip()


def publish_section(options, title, body, packages=(), gpu=""):
    """Print a section and, unless --quick is given, write it to the results page."""
    arguments = re.sub(r" ?--data[ =]\S+", "", shlex.join(sys.argv[1:])).strip()
    command = f"python -m {sys.modules['__main__'].__spec__.name} {arguments}".strip()
    machine = describe_machine(packages, gpu)
    print(f"## {title}\n\n{body.strip()}\n\n`{command}`, on {machine}.\n\n", flush=True)
    if not options.quick:
        write_section(title, body, command, machine)


def publish_row(options, table, row, machine):
    """Print a row of the `MergedTable` `table` and, unless --quick is given, write it to the results page."""
    print(f"## {table.title}\n\n{table.format_rows([row]).replace(MACHINE_PLACEHOLDER, machine)}\n", flush=True)
    if not options.quick:
        table.merge_row(row, machine)
