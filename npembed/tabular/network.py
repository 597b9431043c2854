"""A table network, which is an encoder, a head and a loss, and its training task."""

import math
from dataclasses import dataclass

import numpy as np

from npembed.core import random
from npembed.core.arrays import Array, Tree, Vjp
from npembed.core.backend import Backend, Rows
from npembed.core.loop import Task, sample_epoch_indices
from npembed.core.updates import Gradient, Params
from npembed.nn.encoder import LEVELS, Encoder, add_prefix, list_bag_names, list_id_names, select_prefix
from npembed.nn.layers import NUMERIC_LAYERS, PiecewiseLinear
from npembed.nn.layers.bags import PADDING
from npembed.nn.mlp import Dropout
from npembed.preprocessing.schema import Inputs, select_input_rows
from npembed.tabular.heads import MLP, DeepFM, Ensemble, FactorisationMachine, Head
from npembed.tabular.losses import CrossEntropyLoss, PoissonLoss, QuantileLoss, SquaredLoss
from npembed.tabular.settings import TableSettings
from npembed.tabular.targets import TargetColumn

_MAX_BIN_COUNT_AT_FULL_RATE = 12
_PREDICTION_CHUNK_SIZE = 2**20
_HEAD_ROW_SIZE = 1024  # approximate number of array elements per row


@dataclass(frozen=True)
class Network:
    """The parameters are one flat dict: those of the encoder, and "head/..."."""

    encoder: Encoder
    head: Head
    loss: SquaredLoss
    output_count: int

    def init(self, inputs: Inputs, level_count: int, bins: Array, generator: np.random.Generator) -> Params:
        """Return float64 parameters. The head draws first, which seeded results depend on."""
        field_count = self.encoder.count_fields(inputs)
        head_params = self.head.init(field_count, self.encoder.width, self.output_count, generator)
        return add_prefix(head_params, "head/") | self.encoder.init(inputs, level_count, bins, generator)

    def vjp(self, backend: Backend, params: Params, inputs: Inputs, bins: Array, dropout: Dropout | None = None) -> Vjp:
        """Return the (batch, members, outputs) outputs, and a pullback to `params`."""
        fields, pull_fields = self.encoder.vjp(params, inputs, bins, backend.take)
        outputs, pull_head = self.head.vjp(select_prefix(params, "head/"), fields, dropout)
        if "trend" in inputs:
            outputs = outputs + inputs["trend"][:, None]

        def pullback(g: Array) -> dict[str, Gradient]:
            d_head, d_fields = pull_head(g)
            return add_prefix(d_head, "head/") | pull_fields(d_fields)

        return outputs, pullback

    def _predict_chunk(self, backend: Backend, params: Params, inputs: Inputs, bins: Array) -> Array:
        outputs, _ = self.vjp(backend, params, inputs, bins)
        return backend.xp.mean(self.loss.apply_inverse_link(outputs), axis=1)

    def predict(self, backend: Backend, params: Params, inputs: Inputs, bins: Array) -> Array:
        """Return the members' mean (rows, outputs) predictions on the host. Chunks of equal size bound the memory."""
        row_count = len(inputs["ids"])
        part_count = sum(inputs[name].shape[1] for name in list_bag_names(inputs))
        row_size = len(bins) * bins.max(initial=0) + part_count * self.encoder.width + _HEAD_ROW_SIZE
        chunk_count = math.ceil(row_count / max(_PREDICTION_CHUNK_SIZE // row_size, 16))
        chunk_size = math.ceil(row_count / chunk_count)
        forward = backend.compile(Network._predict_chunk, static=2)
        results = []
        with backend.make_context():
            for start in range(0, row_count, chunk_size):
                indices = np.arange(start, start + chunk_size) % row_count  # the last chunk wraps, to compile once
                chunk = cast_floats(select_input_rows(inputs, indices), backend.dtype)
                results.append(forward(self, backend, params, chunk, bins.astype(backend.dtype)))
        return np.concatenate([backend.get(result) for result in results])[:row_count]

    def compute_mean_loss(self, predictions: Array, target: Array, weights: Array) -> float:
        """Return the weighted mean loss of the `predictions` of `predict`."""
        outputs = self.loss.apply_link(predictions.astype(np.float64))
        losses, _ = self.loss.vjp(outputs[:, None], target)
        return float(np.average(losses[:, 0], weights=weights))


def cast_floats(arrays: dict[str, Array], dtype: str) -> dict[str, Array]:
    """Return `arrays` with the floating-point ones cast to `dtype`."""
    return {name: x.astype(dtype, copy=False) if x.dtype.kind == "f" else x for name, x in arrays.items()}


def make_network(settings: TableSettings, targets: list[TargetColumn]) -> Network:
    """Return the network for `settings`, whose defaults must be filled in."""
    assert settings.hidden is not None and settings.width is not None
    heads = {
        "mlp": MLP(settings.hidden),
        "fm": FactorisationMachine(),
        "deepfm": DeepFM(settings.hidden),
        "ensemble": Ensemble(settings.hidden, settings.members),
    }
    losses = {
        "squared": SquaredLoss(),
        "absolute": QuantileLoss(),
        "poisson": PoissonLoss(),
        "quantile": QuantileLoss(settings.quantile),
    }
    output_counts = tuple(target.output_count for target in targets)
    loss = losses[settings.loss] if targets[0].classes is None else CrossEntropyLoss(output_counts)
    encoder = Encoder(NUMERIC_LAYERS[settings.numeric], settings.width)
    return Network(encoder, heads[settings.head], loss, sum(output_counts))


@dataclass(frozen=True)
class SupervisedTask(Task):
    """The task of fitting a network to a target.

    `data` has one entry per row in "target", "weight" and each of `input_names`. The first "count" entries of "order"
    are the training rows. Each level has a "penalty", and an "unknown_rate" at which its "unknown" row replaces it.
    `in_range_indices` pairs each date's index among the numbers with that of its in-range indicator.
    """

    network: Network
    input_names: tuple[str, ...]
    in_range_indices: tuple[tuple[int, int], ...]
    batch_size: int
    steps_per_epoch: int
    dropout: float

    def sample_batches(self, backend: Backend, data: Params, key: Array, steps: Array) -> Tree:
        xp = backend.xp
        step_key = random.fold_in(key, steps)
        position = sample_epoch_indices(key, steps, self.steps_per_epoch, self.batch_size, xp)
        rows = backend.take(data["order"], position % data["count"])
        inputs = {name: backend.take(data[name], rows) for name in self.input_names}
        for name in list_id_names(data):
            ids = inputs[name]
            # This string seeds the stream, so changing it changes seeded results.
            draws = random.sample_uniform(random.fold_in(step_key, f"forget {name}"), ids.shape[1:])
            is_dropped = (draws < backend.take(data["unknown_rate"], ids)) & (ids != PADDING)
            inputs[name] = xp.where(is_dropped, backend.take(data["unknown"], ids), ids)
        for number_index, feature_index in self.in_range_indices:  # dropping the indicator also masks the date
            indicator_ids = inputs["ids"][..., feature_index : feature_index + 1]
            is_unknown = indicator_ids == backend.take(data["unknown"], indicator_ids)
            is_masked = is_unknown & (xp.arange(data["bins"].shape[0]) == number_index)
            inputs["positions"] = xp.where(is_masked, data["bins"] / 2, inputs["positions"])
        return {
            "inputs": inputs,
            "target": backend.take(data["target"], rows),
            "weight": xp.where(position < data["count"], backend.take(data["weight"], rows), 0.0),
            "dropout": random.sample_bits(
                random.fold_in(step_key, "dropout"), self.network.head.get_dropout_shape(self.batch_size)
            ),
        }

    def compute_gradients(
        self, backend: Backend, params: Params, batch: Params, data: Params, hyperparams: Params
    ) -> tuple[Array, dict[str, Gradient]]:
        xp = backend.xp
        dropout = Dropout(batch["dropout"], self.dropout) if self.dropout else None
        outputs, pull_network = self.network.vjp(backend, params, batch["inputs"], data["bins"], dropout)
        loss, pull_loss = self.network.loss.vjp(outputs, batch["target"])
        row_weights = batch["weight"] * hyperparams["row_scale"]
        weight = xp.broadcast_to(row_weights[:, None] / loss.shape[1], loss.shape)
        gradients = pull_network(pull_loss(weight))
        if LEVELS in params:
            gradients[LEVELS] = [
                self._add_penalty_gradient(backend, params, data, rows, batch["inputs"][name], row_weights)
                for name, rows in zip(list_id_names(data), gradients[LEVELS], strict=True)
            ]
        return xp.sum(weight * loss), gradients

    def constrain_rows(
        self, backend: Backend, data: Params, name: str, ids: Array | None, old: Array, new: Array
    ) -> Array:
        if name != "numeric/table" or not isinstance(self.network.encoder.numeric, PiecewiseLinear):
            return new
        # A vector is the sum of the rows of all lower bins, so their updates accumulate and must be scaled down.
        update_scale = backend.xp.minimum(_MAX_BIN_COUNT_AT_FULL_RATE / data["bins"], 1.0)
        return old + update_scale[:, None, None] * (new - old)

    def _add_penalty_gradient(
        self, backend: Backend, params: Params, data: Params, rows: Rows, ids: Array, row_weights: Array
    ) -> Rows:
        """Add the gradient of ½λ‖vector‖², divided among a level's rows so that a step updates no other level."""
        penalty = backend.xp.where(ids == PADDING, 0.0, backend.take(data["penalty"], rows.ids)) * row_weights[:, None]
        return Rows(rows.ids, rows.values + penalty[..., None] * backend.take(params[LEVELS], rows.ids))
