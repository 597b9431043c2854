"""Cross-fitted vectors for a downstream model, without target leakage.

A level's vector is fitted to the targets of its own rows, so a downstream model would overfit it. Each training row
therefore gets its vectors from a table that was trained without its fold. Separate networks would give each table a
different basis, so one trained network is frozen, and only the levels are retrained for each fold.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.backend import Backend, Rows
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.updates import Params
from npembed.nn.encoder import LEVELS, MEANS
from npembed.preprocessing.duplicates import select_representatives
from npembed.preprocessing.schema import Schema, select_input_rows
from npembed.preprocessing.variance import estimate_variance_ratio
from npembed.tabular.migration import TableChecksum
from npembed.tabular.network import SupervisedTask
from npembed.tabular.row_fingerprints import SortedRowHashes, TrainingFolds, has_many_repeats, make_row_keys
from npembed.tabular.target_encoding import FOLD_COUNT, TargetEncoding, is_single_categorical
from npembed.tabular.training import TabularTrainingData

_EPOCH_RANGE = (3, 20)
_MIN_STEP_COUNT = 100
_JACOBIAN_ROW_COUNT = 1024


@dataclass(frozen=True)
class _LevelsOnlyTask(SupervisedTask):
    """Trains only the known levels. The unknown rows are frozen too, so that they are equal in every fold."""

    def constrain_rows(
        self, backend: Backend, data: Params, name: str, ids: Array | None, old: Array, new: Array
    ) -> Array:
        if name != LEVELS:
            return old
        unknown_rates = data["unknown_rate"] if ids is None else backend.take(data["unknown_rate"], ids)
        return backend.xp.where(unknown_rates[:, None] < 1, new, old)


class FoldTables(NamedTuple):
    """`tables` is (folds, levels, width). `fingerprint` identifies the training rows, unless the tables are 0."""

    tables: Array
    fingerprint: TrainingFolds | SortedRowHashes | TableChecksum | None


def compute_level_vectors(schema: Schema, params: Params, encodings: list[TargetEncoding]) -> Array:
    """Return the (levels, width) vectors that the head receives, including the projected target statistics."""
    vectors = params[LEVELS].copy()
    for encoding in encodings:
        if is_single_categorical(schema, encoding.features):
            feature_index = encoding.features[0]
            feature = schema.features[feature_index]
            keys = np.array([feature.compute_key(level) for level in feature.levels], np.int64)
            vectors[schema.get_level_slice(feature_index)] += (
                encoding.get_statistics(keys[:, None]) @ params[MEANS][feature_index]
            )
    return vectors


def cross_fit(training_data: TabularTrainingData, params: Params, seed: int) -> FoldTables:
    """Return one level table per fold, trained on the other folds with the network `params` frozen."""
    schema = training_data.schema
    rows = make_row_keys(
        training_data.inputs, training_data.keys, list(schema.features), training_data.parsed.row_index
    )
    if not schema.features or _has_no_signal(training_data, rows.hashes):  # nothing can leak, so no row hash is stored
        zeros = np.zeros(
            (FOLD_COUNT, len(schema.level_feature_indices), training_data.network.encoder.width), np.float32
        )
        return FoldTables(zeros, None)
    fingerprint = TrainingFolds.assign(rows, training_data.duplicate_ids, seed)
    folds = fingerprint.folds
    training_data = _remove_pairs(training_data)
    initial_params = params | {LEVELS: params[LEVELS][schema.level_unknown_ids]}
    tables = []
    for fold in range(FOLD_COUNT):
        train = np.flatnonzero((folds != fold) & (training_data.weights > 0))
        if not len(train):
            tables.append(initial_params[LEVELS])
            continue
        epochs = int(
            np.clip(math.ceil(_MIN_STEP_COUNT / training_data.make_epoch_plan(train).step_count), *_EPOCH_RANGE)
        )
        run = training_data.train_network(initial_params, train, epochs, seed, f"fold {fold + 1}", task=_LevelsOnlyTask)
        tables.append(compute_level_vectors(schema, run.params, training_data.fit_target_encodings(train)))
    sensitivities = _compute_sensitivities(training_data, params, seed)
    return FoldTables(_rotate_to_principal_axes(schema, np.stack(tables), sensitivities), fingerprint)


def _has_no_signal(training_data: TabularTrainingData, hashes: Array) -> bool:
    """Return whether rows repeat, and neither levels nor distinct rows differ in their targets beyond chance."""
    rows = select_representatives(training_data.duplicate_ids)
    if not has_many_repeats(hashes[rows]) or np.isfinite(training_data.priors).any():
        return False
    row_ids = np.unique(hashes[rows], return_inverse=True)[1]
    return bool(np.isinf(estimate_variance_ratio(row_ids, training_data.encoding_target[rows])))


def _remove_pairs(training_data: TabularTrainingData) -> TabularTrainingData:
    """Disable the feature pairs, which are not in the output and would absorb signal from the levels."""
    schema = training_data.schema
    ids = training_data.inputs["ids"].copy()
    ids[:, len(schema.categories) :] = schema.unknown_ids[len(schema.categories) : ids.shape[1]]
    groups = [
        level_groups._replace(prior=np.inf) if len(level_groups.features) > 1 else level_groups
        for level_groups in training_data.groups
    ]
    return replace(training_data, inputs=training_data.inputs | {"ids": ids}, groups=groups)


def _compute_sensitivities(training_data: TabularTrainingData, params: Params, seed: int) -> Array:
    """Return a (width, width) map per feature, after which distance is the typical change in the network's output.

    It is the square root of the mean of JᵀJ, for the Jacobian J at sampled rows. Random signs combine the outputs.
    """
    generator = np.random.default_rng([seed, 3])
    rows = generator.integers(training_data.row_count, size=_JACOBIAN_ROW_COUNT)
    inputs = select_input_rows(
        training_data.inputs | training_data.compute_target_inputs(np.arange(training_data.row_count), seed), rows
    )
    outputs, pullback = training_data.network.vjp(NumpyBackend("float64"), params, inputs, training_data.schema.bins)
    parts: list[Rows] = pullback(generator.choice([-1.0, 1.0], outputs.shape))[LEVELS]
    first_bag = 1 if inputs["ids"].shape[1] else 0
    fields = [part.values for part in parts[:first_bag]]
    fields += [part.values.sum(axis=1, keepdims=True) for part in parts[first_bag:]]
    jacobians = np.concatenate(fields, axis=1).transpose(1, 0, 2)  # (features, rows, width)
    variances, axes = np.linalg.eigh(jacobians.mT @ jacobians / len(rows))
    return (axes * np.sqrt(np.maximum(variances, 0))[:, None]).astype(params[LEVELS].dtype)


def _rotate_to_principal_axes(schema: Schema, tables: Array, sensitivities: Array) -> Array:
    """Map, center and rotate each feature's vectors into descending order of variance, which suits tree models.

    One scale factor for all features preserves their relative sizes, and gives the largest axis a variance of 1.
    """
    result = np.zeros_like(tables)
    max_variance = 0.0
    for feature_index, feature in schema.features.items():
        rows = schema.level_feature_indices == feature_index
        frequencies = np.array([feature.rare_count, *feature.counts], tables.dtype)
        frequencies /= frequencies.sum()
        block = tables[:, rows]
        block = (block - frequencies @ block.mean(axis=0)) @ sensitivities[feature_index]
        mean = block.mean(axis=0)
        variances, axes = np.linalg.eigh(mean.T * frequencies @ mean)
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
        result[:, rows] = block @ axes[:, ::-1]
        max_variance = max(max_variance, float(variances[-1]))
    return result / math.sqrt(max_variance) if max_variance > 1e-12 else result
