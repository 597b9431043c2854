"""RESCAL-ALS compared with the `rescal` package on WN18RR: time, peak memory, and final loss.

Needs `pip install --no-deps rescal` and SciPy. Each run has a separate process, to isolate its memory.
"""

import multiprocessing
import resource
import sys
import time

import numpy as np

import npembed
from bench.support.common import format_table, make_parser, publish_section
from npembed.core.numpy_backend import NumpyBackend
from npembed.graph.als.equations import update_relations
from npembed.graph.als.tensor import build_tensor
from npembed.graph.labels import restrict_to_train_labels

PENALTY = 1.0


def fit_with_npembed(graph, backend, dtype, dim, epochs):
    options = {"dim": dim, "epochs": epochs, "penalty_weight": PENALTY, "tolerance": 0, "validate_every": 0}
    embedding = npembed.train(graph, "rescal-als", backend=backend, dtype=dtype, progress=False, **options)
    return embedding.params["entity"], np.diff([epoch.seconds for epoch in embedding.history])


def fit_with_rescal_package(graph, dtype, dim, epochs):
    np.float = float  # the package predates this name's removal
    from rescal import rescal_als
    from scipy.sparse import csr_matrix

    shape = (len(graph.entities),) * 2
    relation_triples = (graph.train[graph.train[:, 1] == relation] for relation in range(len(graph.relations)))
    slices = [
        csr_matrix((np.ones(len(triples), dtype), (triples[:, 0], triples[:, 2])), shape)
        for triples in relation_triples
    ]
    # Its loss needs dense slices, so it is disabled; npembed computes the loss every epoch.
    A, _, _, _, times = rescal_als(
        slices, dim, lambda_A=PENALTY, lambda_R=PENALTY, maxIter=epochs, conv=0, compute_fit=False, dtype=dtype
    )
    return A, times


def measure_solver(directory, solver, dtype, dim, epochs):
    """Return total seconds, seconds per epoch, peak MB and the final loss."""
    graph = restrict_to_train_labels(npembed.read_graph(directory))
    start = time.perf_counter()
    A, times = (
        fit_with_rescal_package(graph, dtype, dim, epochs)
        if solver == "rescal"
        else fit_with_npembed(graph, solver, dtype, dim, epochs)
    )
    total = time.perf_counter() - start
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    tensor = build_tensor(graph.train, np.ones(len(graph.train)))
    objective = update_relations(NumpyBackend(), len(graph.relations), tensor, A.astype(np.float64), PENALTY)[1]
    return total, float(np.median(times)), peak_mb, float(2 * objective / len(graph.train))


def main():
    options = make_parser(__doc__).parse_args()
    name, dim, epochs = ("umls", 10, 3) if options.quick else ("wn18rr", 100, 15)
    rows = []
    for dtype in ("float32", "float64"):
        for solver in ("rescal", "numpy", "jax"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                total, epoch, peak_mb, loss = pool.apply(
                    measure_solver, (options.data / "kg" / name, solver, dtype, dim, epochs)
                )
            if solver == "rescal":
                baseline_total, baseline_epoch = total, epoch
            label = "`rescal` package" if solver == "rescal" else f"npembed, {solver}"
            times = f"{total:.1f}", f"{baseline_total / total:.1f}×", f"{epoch:.2f}", f"{baseline_epoch / epoch:.1f}×"
            rows.append([label, dtype, *times, f"{peak_mb:,.0f}", f"{loss:.4f}"])
    header = ["Solver", "dtype", "Whole run, s", "Speed-up", "Epoch, s", "Speed-up", "Peak MB", "Loss"]
    caption = (
        f"{name.upper()}, rank {dim}, λ {PENALTY:g}, {epochs} epochs, one run each. The whole run includes imports, "
        "eigenvector initialization and compilation. Memory is per process. The loss is twice the objective per "
        "fact, computed identically for all."
    )
    publish_section(options, "RESCAL-ALS speed", f"{caption}\n\n{format_table(header, rows)}", ["rescal", "scipy"])


if __name__ == "__main__":
    main()
