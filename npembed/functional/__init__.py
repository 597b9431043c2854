"""Pure functions that initialize, sample, score and train a graph embedding. `npembed.train` runs the same code.

They take NumPy or JAX arrays, change no argument, and work under `jax.jit`, `vmap`, `scan` and `grad`. `model`,
`config` and `optimizer` are static arguments; all others are pytrees of arrays.

May import: core, models.
"""

from npembed.functional.config import Hyperparams, LossConfig
from npembed.functional.initialization import init_params
from npembed.functional.objective import compute_loss, compute_loss_and_gradients
from npembed.functional.parameters import export_params
from npembed.functional.sampling import Batch, make_key, sample_batch
from npembed.functional.scoring import score_candidates, score_triples
from npembed.functional.train_step import TrainState, init_train_state, run_train_step

__all__ = [
    "Batch",
    "Hyperparams",
    "LossConfig",
    "TrainState",
    "compute_loss",
    "compute_loss_and_gradients",
    "export_params",
    "init_params",
    "init_train_state",
    "make_key",
    "run_train_step",
    "sample_batch",
    "score_candidates",
    "score_triples",
]
