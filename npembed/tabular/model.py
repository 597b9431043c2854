"""A fitted table model, which the estimators, the commands and the model file share."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import DivergenceError, InputError, format_option, make_unknown_name_error
from npembed.core.labeled_levels import LabeledLevels
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.results import Results
from npembed.core.updates import Params
from npembed.nn.layers.bags import PADDING
from npembed.preprocessing.levels import Levels
from npembed.preprocessing.parsing.columns import format_level
from npembed.preprocessing.schema import IN_RANGE, NumericFeature, ParsedTable, Schema
from npembed.preprocessing.schema_inference import find_column
from npembed.tabular.assessment import Assessment, Score, compute_scores
from npembed.tabular.crossfit import FoldTables, compute_level_vectors
from npembed.tabular.network import make_network
from npembed.tabular.row_fingerprints import NO_FOLD, make_row_keys
from npembed.tabular.settings import TableSettings, make_schema_options
from npembed.tabular.target_encoding import TargetEncoding, encode_inputs
from npembed.tabular.targets import TargetColumn, encode_targets, split_by_target
from npembed.tabular.training import TableEpoch


class ColumnSummary(NamedTuple):
    """How a column is encoded. `derived` names the categorical features derived from it.

    `importance` is its normalized permutation importance on the held-out rows.
    """

    column: str
    kind: str
    levels: int | None
    bins: int | None
    derived: str | None
    importance: float | None
    note: str | None


class LevelVectors(NamedTuple):
    """A feature's levels as text, with None for the missing level, and their (levels, width) vectors."""

    levels: list[str | None]
    vectors: Array


class LevelNeighbor(NamedTuple):
    """A level, its Euclidean distance, and its number of training rows."""

    level: str | None
    distance: float
    rows: int


@dataclass(frozen=True)
class TableModel:
    """The predictions of `networks` are averaged. `folds`, if present, has the cross-fitted vectors."""

    settings: TableSettings
    seed: int
    schema: Schema
    target_encodings: list[TargetEncoding]
    targets: list[TargetColumn]
    networks: list[Params]
    history: list[TableEpoch]
    assessment: Assessment | None = None
    folds: FoldTables | None = None

    def parse(self, table: Any) -> ParsedTable:
        """Parse `table` with the training schema."""
        return self.schema.parse(table, make_schema_options(self.settings))

    def _predict(self, parsed: ParsedTable) -> Array:
        """Predict on NumPy in float64, regardless of the training backend."""
        network = make_network(self.settings, self.targets)
        inputs = encode_inputs(self.schema, self.target_encodings, parsed)
        predictions = [
            network.predict(NumpyBackend("float64"), params, inputs, self.schema.bins) for params in self.networks
        ]
        if not np.isfinite(predictions).all():
            raise DivergenceError("The model gives NaN or infinite predictions. Train it with a lower learning rate.")
        return np.mean(predictions, axis=0)

    def compute_outputs(self, parsed: ParsedTable) -> list[Array]:
        """Return, for each target, (rows, classes) probabilities or (rows, 1) standardized values."""
        return split_by_target(self.targets, self._predict(parsed))

    def compute_intervals(self, parsed: ParsedTable, outputs: list[Array], coverage: float) -> list[Array]:
        """Return (rows, 2) bounds around each target's `outputs` that contain `coverage` of the true values."""
        if not (isinstance(coverage, float) and 0 < coverage < 1):
            raise InputError(f"coverage must be between 0 and 1, such as 0.9, got {coverage!r}.")
        if self.targets[0].classes is not None:
            raise InputError("Intervals require a numeric target, but this model predicts classes.")
        if self.assessment is None:
            raise InputError(
                "Intervals are calibrated on held-out rows, but this model had none. Fit it again on at least "
                f"40 rows, with {format_option('validation')} above 0."
            )
        minimum = 0.0 if self.settings.loss == "poisson" else -np.inf
        inputs, _ = self.schema.encode_table(parsed)
        date_column = self.assessment.date_column
        intervals = []
        for index, (target, errors) in enumerate(zip(self.targets, self.assessment.errors, strict=True)):
            scales = errors.compute_scales(self.schema, inputs, outputs[index][:, 0])
            offsets = np.outer(scales, errors.compute_offsets(coverage))
            if date_column is not None:
                period = self.schema.get_period(date_column)
                dates = parsed.numbers[date_column]
                is_outside = period.compute_horizons(dates) > 0
                radii = self.assessment.compute_forecast_radii(index, scales, dates, period, coverage)
                offsets[is_outside] = np.outer(radii[is_outside], [-1, 1])
            intervals.append(np.maximum((outputs[index] + offsets) * target.scale + target.mean, minimum))
        return intervals

    def evaluate(self, parsed: ParsedTable, columns: dict[str, Array]) -> Results[Score]:
        """Return the metrics on `parsed`, whose true targets are `columns`."""
        values = encode_targets(self.targets, columns)
        if len(values) != parsed.row_count:
            raise InputError(f"X has {parsed.row_count} rows, but y has {len(values)}.")
        return Results(compute_scores(self.targets, self._predict(parsed), values, np.ones(len(values))))

    @property
    def _features(self) -> dict[int, Levels]:
        """The features whose vectors are public, by index."""
        return {
            feature_index: feature
            for feature_index, feature in self.schema.features.items()
            if feature.part != IN_RANGE
        }

    def summarize_columns(self) -> Results[ColumnSummary]:
        """Return the kind, size and importance of each column."""
        levels = {feature.column: len(feature.levels) for feature in self._features.values() if not feature.part}
        bins = {feature.column: len(feature.edges) - 1 for feature in self.schema.numbers}
        importance = self.assessment.importance if self.assessment else {}
        rows = []
        for name, kind in self.schema.kinds.items():
            derived = ", ".join(self._list_parts(name)) or None
            note = self.schema.notes.get(name)
            rows.append(
                ColumnSummary(name, kind, levels.get(name), bins.get(name), derived, importance.get(name), note)
            )
        return Results(rows)

    def _list_parts(self, column: str) -> list[str]:
        return [feature.part for feature in self._features.values() if feature.column == column and feature.part]

    def _get_output_width(self, feature: Levels) -> int:
        assert self.settings.width is not None
        return min(self.settings.width, max(len(feature.levels) - 1, 1))  # n points span n − 1 axes

    def find_feature_index(self, column: str | int | None) -> int:
        """Return the index of the feature `column`: a column, or a derived feature such as "day_month"."""
        columns_last = sorted(self._features.items(), key=lambda entry: not entry[1].part)
        indices = {feature.name: feature_index for feature_index, feature in columns_last}
        if column is None:
            choices = ", ".join(map(repr, indices)) or "none"
            raise InputError(f"A table model has vectors by column. Give {format_option('column')}; it has {choices}.")
        name = str(column) if str(column) in indices else find_column(column, [*self.schema.kinds, *indices])
        if name not in indices:
            derived_names = ", ".join(repr(f"{name}_{part}") for part in self._list_parts(name))
            remedy = (
                f"Its derived features have levels: {derived_names}."
                if derived_names
                else "Fit it with the kind category to get vectors."
            )
            raise InputError(f"Column {name!r} has the kind {self.schema.kinds[name]!r}, and no levels. {remedy}")
        return indices[name]

    def get_vectors(self, column: str | int | None) -> LevelVectors:
        """Return the vectors that `embed` gives new rows or, in a model without folds, those of the first network."""
        feature_index = self.find_feature_index(column)
        feature = self.schema.features[feature_index]
        rows = self.schema.get_level_slice(feature_index)
        if self.folds is None:
            vectors = compute_level_vectors(self.schema, self.networks[0], self.target_encodings)[rows]
        else:
            vectors = self.folds.tables[:, rows].mean(axis=0)[:, : self._get_output_width(feature)]
        return LevelVectors(list(feature.levels), vectors)

    def get_labeled_vectors(self, column: str | int | None) -> LabeledLevels:
        """Return the vectors of `column`, with a label and a count for every level."""
        feature = self.schema.features[self.find_feature_index(column)]
        if not feature.levels:
            raise InputError(f"No two rows shared a level of {feature.name!r}, so it has no vectors.")
        labels = deduplicate_names(["(missing)" if level is None else level for level in feature.levels])
        return LabeledLevels(labels, self.get_vectors(column).vectors, feature.counts)

    def find_nearest(self, column: str | int | None, level: Any, top: int) -> Results[LevelNeighbor]:
        """Return the `top` other levels of `column` whose vectors are closest to that of `level`."""
        feature = self.schema.features[self.find_feature_index(column)]
        level_index = feature.get_code(level) - 1
        if level_index < 0:
            raise make_unknown_name_error(
                f"level of {feature.name!r}:", format_level(level), [x for x in feature.levels if x]
            )
        vectors = self.get_vectors(column).vectors
        distances = np.linalg.norm(vectors - vectors[level_index], axis=1)
        order = [index for index in np.argsort(distances, kind="stable")[: top + 1] if index != level_index][:top]
        return Results(
            LevelNeighbor(feature.levels[index], float(distances[index]), feature.counts[index]) for index in order
        )

    def _list_output_blocks(self) -> list[tuple[str, NumericFeature | int]]:
        """Return the blocks of `embed`'s output in order: a column, and its number or categorical feature's index."""
        blocks: list[tuple[str, NumericFeature | int]] = [(bins.column, bins) for bins in self.schema.numbers]
        blocks += [(feature.column, feature_index) for feature_index, feature in self._features.items()]
        column_indices = {name: index for index, name in enumerate(self.schema.kinds)}
        return sorted(blocks, key=lambda block: column_indices[block[0]])

    def list_output_names(self, renamed: dict[str, str] | None = None) -> list[str]:
        """Return the names of the columns of `embed`: "age", "city_0", "city_1", "date_month_0", ..."""
        features = self.schema.features
        names = []
        for column, block in self._list_output_blocks():
            name = (renamed or {}).get(column, column)
            if isinstance(block, NumericFeature):
                names.append(name if block.component is None else f"{name}_{block.component}")
                continue
            stem = f"{name}_{features[block].part}" if features[block].part else name
            names += [f"{stem}_{axis}" for axis in range(self._get_output_width(features[block]))]
        return deduplicate_names(names)

    def embed(self, parsed: ParsedTable, new_rows: bool = False) -> Array:
        """Return categories as vectors, numbers with the median where missing, and dates as seconds since 1970.

        A training row gets the vectors that were trained without its fold. Other rows, or all rows with `new_rows`, get
        the mean over the folds.
        """
        if self.folds is None:
            raise InputError("This model has no leak-free vectors. Fit an EntityEncoder, or use `npembed table fit`.")
        inputs, keys = self.schema.encode_table(parsed)
        row_keys = make_row_keys(inputs, keys, list(self.schema.features), parsed.row_index)
        folds = np.full(parsed.row_count, NO_FOLD)
        if not new_rows and self.folds.fingerprint is not None:
            folds = self.folds.fingerprint.find_folds(row_keys, self.seed)
        # NO_FOLD is −1, so it indexes the appended mean.
        tables = np.concatenate([self.folds.tables, self.folds.tables.mean(axis=0, keepdims=True)])
        features = self.schema.features
        category_count = inputs["ids"].shape[1]
        blocks = []
        for _, block in self._list_output_blocks():
            if isinstance(block, NumericFeature):
                blocks.append(np.nan_to_num(parsed.numbers[block.name], nan=block.median)[:, None])
                continue
            ids = inputs["ids"][:, block, None] if block < category_count else inputs[f"bag{block - category_count}"]
            vectors = tables[..., : self._get_output_width(features[block])][folds[:, None], ids]
            blocks.append(vectors.mean(axis=1, where=(ids != PADDING)[..., None]))
        return np.hstack(blocks, dtype=np.float64)


def deduplicate_names(names: list[str]) -> list[str]:
    """Return `names`, with underscores appended to each repeated name until it is unique."""
    seen_names: dict[str, None] = {}
    for name in names:
        while name in seen_names:
            name += "_"
        seen_names[name] = None
    return list(seen_names)
