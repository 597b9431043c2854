"""The small network that both the reranker and the calibrator use, and its training on the shared loop.

outputs = MLP(features, a learned vector for the query's directed relation)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npembed.core import random
from npembed.core.arrays import Array, Ids, Vjp, namespace, outer_like, sum_like, take_rows
from npembed.core.backend import Backend, Rows
from npembed.core.epochs import EpochResult, run_epochs
from npembed.core.loop import Task, Trainer
from npembed.core.optimizers import Adam
from npembed.core.updates import Gradient, Params, Updater
from npembed.nn.mlp import hidden_layers_vjp, init_mlp, linear_vjp, mlp_vjp

_HIDDEN_SIZES = (64, 64)
_RELATION_DIM = 32
_RELATION_KEY = "atom"  # the stored name of the directed relations' vectors
_UPPER_LAYER_NAMES = {  # in the MLP above the first hidden layer -> in the network
    "hidden0.weight": "hidden1.weight",
    "hidden0.bias": "hidden1.bias",
    "output.weight": "output.weight",
    "output.bias": "output.bias",
}
_STEPS_PER_EPOCH = 25
type LossVjp = Callable[[Array, Params], Vjp]  # (outputs, batch) -> each example's loss, and its pullback


class OptimizerConfig(NamedTuple):
    """The hyperparameters of a network's training run."""

    step_count: int
    batch_size: int
    learning_rate: float


def init_network(feature_count: int, output_count: int, directed_relation_count: int, seed: int) -> Params:
    """Return float32 parameters for which all outputs are 0."""
    params = init_mlp(np.random.default_rng(seed), (feature_count + _RELATION_DIM, *_HIDDEN_SIZES, output_count))
    params["output.weight"] *= 0
    params[_RELATION_KEY] = np.zeros((directed_relation_count, _RELATION_DIM))
    return {name: array.astype(np.float32) for name, array in params.items()}


def get_feature_count(params: Params) -> int:
    """Return the number of features that the network `params` takes."""
    return len(params["hidden0.weight"]) - _RELATION_DIM


def _input_layer_vjp(params: Params, features: Array, directed_relations: Ids) -> Vjp:
    """Return the first hidden layer, (n, k, units), and a pullback to its parameters and the relations' vectors.

    A query's k candidates share the product with the relation's vector, and the features need no gradient.
    """
    xp = namespace(features)
    feature_weight = params["hidden0.weight"][:-_RELATION_DIM]
    relation_weight = params["hidden0.weight"][-_RELATION_DIM:]
    vectors = take_rows(params[_RELATION_KEY], directed_relations)[:, None, :]
    offsets, pull_offsets = linear_vjp(vectors, relation_weight, params["hidden0.bias"])
    hidden = xp.maximum(features @ feature_weight + offsets, 0.0)

    def pullback(g: Array) -> dict[str, Gradient]:
        dz = g * (hidden > 0)
        d_vectors, d_relation_weight, d_bias = pull_offsets(sum_like(dz, offsets))
        return {
            "hidden0.weight": xp.concat([outer_like(features, dz, feature_weight), d_relation_weight]),
            "hidden0.bias": d_bias,
            _RELATION_KEY: Rows(directed_relations, d_vectors[:, 0, :]),
        }

    return hidden, pullback


def _get_upper_layers(params: Params) -> Params:
    return {name: params[stored_name] for name, stored_name in _UPPER_LAYER_NAMES.items()}


def network_vjp(params: Params, features: Array, directed_relations: Ids) -> Vjp:
    """Return the (n, k, outputs) for (n, k, features) and (n,) `directed_relations`, and a pullback to `params`."""
    hidden, pull_input_layer = _input_layer_vjp(params, features, directed_relations)
    outputs, pull_mlp = mlp_vjp(_get_upper_layers(params), hidden)

    def pullback(g: Array) -> dict[str, Gradient]:
        gradients, d_hidden = pull_mlp(g)
        return pull_input_layer(d_hidden) | {_UPPER_LAYER_NAMES[name]: value for name, value in gradients.items()}

    return outputs, pullback


def apply_network(params: Params, features: Array, directed_relations: Ids) -> Array:
    """Return the outputs of `network_vjp`, with separate matrix products for each of the n rows.

    One flattened product would make a query's float32 rounding, and so its ties, depend on the rest of the batch.
    """
    hidden, _ = _input_layer_vjp(params, features, directed_relations)
    hidden, _ = hidden_layers_vjp(_get_upper_layers(params), hidden)
    return linear_vjp(hidden, params["output.weight"], params["output.bias"])[0]


@dataclass(frozen=True)
class _NetworkTask(Task):
    """Samples batches from the indices `data["rows"]`. Every other entry of `data` has a row per example."""

    loss_vjp: LossVjp
    batch_size: int

    def sample_batches(self, backend: Backend, data: Params, key: Array, steps: Array) -> Array:
        indices = random.sample_integers(random.fold_in(key, steps), (self.batch_size,), data["rows"].shape[0])
        return backend.take(data["rows"], indices)

    def compute_gradients(
        self, backend: Backend, params: Params, batch: Array, data: Params, hyperparams: Params
    ) -> tuple[Array, dict[str, Gradient]]:
        examples = {name: backend.take(array, batch) for name, array in data.items() if name != "rows"}
        outputs, pull_network = network_vjp(params, examples["features"], examples["directed_relations"])
        losses, pull_loss = self.loss_vjp(outputs, examples)
        return backend.xp.mean(losses), pull_network(pull_loss(backend.xp.ones_like(losses) / self.batch_size))


def fit_network(
    backend: Backend,
    params: Params,
    loss_vjp: LossVjp,
    data: Params,
    config: OptimizerConfig,
    seed: int,
    report: Callable[[float], None],
) -> Params:
    """Train `params` with AdamW, and return their average over the run. `report` receives the completed fraction."""
    device_params = {name: backend.put(array) for name, array in params.items()}
    hyperparams = {"learning_rate": config.learning_rate, "weight_decay": 0.05}
    task = _NetworkTask(loss_vjp, config.batch_size)
    trainer = Trainer(backend, task, Updater(Adam()), device_params, data, hyperparams, seed)

    def train_epoch(epoch: int) -> float:
        loss = float(trainer.run_steps(_STEPS_PER_EPOCH))
        trainer.check_finite(loss, epoch)
        return loss

    def finish_epoch(result: EpochResult) -> None:
        trainer.take_snapshot(result.epoch)
        report(trainer.step / config.step_count)

    epoch_count = math.ceil(config.step_count / _STEPS_PER_EPOCH)
    run_epochs(range(1, epoch_count + 1), train_epoch, on_epoch_end=finish_epoch)
    return {name: np.array(backend.get(array)) for name, array in trainer.average.items()}
