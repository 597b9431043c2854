"""Convert a table model to and from the contents of a model file.

Named tuples are stored as lists, so their field order is part of the format. Format 2 has no error factors, backtest,
trend, row folds, vector columns or units. migration.py reads format 1.
"""

from collections.abc import Mapping
from dataclasses import astuple, fields
from typing import Any

import numpy as np

from npembed.io.model_file import ModelFile
from npembed.io.table_reader import format_count
from npembed.preprocessing.crosses import Cross
from npembed.preprocessing.levels import Levels
from npembed.preprocessing.parsing.columns import format_level
from npembed.preprocessing.periods import Trend
from npembed.preprocessing.schema import NumericFeature, Schema
from npembed.tabular.assessment import Assessment, Score
from npembed.tabular.crossfit import FoldTables
from npembed.tabular.intervals import ErrorDistribution, ForecastErrors
from npembed.tabular.level_drift import LevelDrift
from npembed.tabular.migration import TableChecksum, migrate_format_1
from npembed.tabular.model import TableModel
from npembed.tabular.row_fingerprints import SortedRowHashes, TrainingFolds
from npembed.tabular.settings import TableSettings
from npembed.tabular.target_encoding import TargetEncoding
from npembed.tabular.targets import TargetColumn
from npembed.tabular.training import TableEpoch

_NO_FINGERPRINT = TableChecksum(0, 0)  # matches no table


def convert_to_json(value: Any) -> Any:
    """Convert `value` to JSON types."""
    if isinstance(value, Mapping):
        return {"pairs": convert_to_json(list(value.items()))}  # JSON would turn a column's position into text
    if isinstance(value, list | tuple | np.ndarray):
        return [convert_to_json(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return value if isinstance(value, str | int | float | None) else format_level(value)


def serialize_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `options` to JSON types. A splitter is code and may list rows, so the default fraction replaces it."""
    stored = dict(options)
    if hasattr(stored["validation"], "split"):
        stored["validation"] = TableSettings.validation
    return {name: convert_to_json(value) for name, value in stored.items()}


def deserialize_options(stored: dict[str, Any]) -> dict[str, Any]:
    """Invert `serialize_options`."""
    options = dict(stored)
    for name, value in stored.items():
        if isinstance(value, dict):
            options[name] = dict(value["pairs"])
        elif isinstance(value, list):
            options[name] = tuple(value)
    return options


def serialize_settings(model: TableModel) -> dict[str, Any]:
    """Return the complete settings of `model` as JSON types."""
    return serialize_options({field.name: getattr(model.settings, field.name) for field in fields(TableSettings)})


def pack_model(model: TableModel, estimator: str, options: Mapping[str, Any]) -> ModelFile:
    """Return the file contents for `model`, with the name and `options` of its `estimator`."""
    schema = model.schema
    document = {
        "estimator": estimator,
        "options": serialize_options({**options, "random_state": model.seed}),
        "settings": serialize_settings(model),
        "kinds": schema.kinds,
        "named": schema.has_names,
        "styles": schema.formats,
        "notes": schema.notes,
        "categories": [astuple(feature) for feature in schema.categories],
        "bags": [astuple(feature) for feature in schema.bags],
        "numbers": schema.numbers,
        "crosses": [(cross.first, cross.second) for cross in schema.crosses],
        "means": [encoding.features for encoding in model.target_encodings],
        "targets": [_pack_target(target) for target in model.targets],
        "history": model.history,
        "persistent_date": schema.persistent_date,
        "trend": schema.trend,
        "assessment": None,
        "folds": None,
    }
    arrays = {f"network{index}/{name}": p for index, params in enumerate(model.networks) for name, p in params.items()}
    for index, cross in enumerate(schema.crosses):
        arrays |= {f"cross{index}/keys": cross.keys, f"cross{index}/counts": cross.counts}
    for index, encoding in enumerate(model.target_encodings):
        arrays |= {f"means{index}/keys": encoding.keys, f"means{index}/steps": encoding.quantized}
    if model.assessment is not None:
        errors = model.assessment.errors
        document["assessment"] = model.assessment._replace(
            errors=[entry._replace(log_factors=None) for entry in errors]
        )
        arrays |= {
            f"errors{index}": entry.log_factors for index, entry in enumerate(errors) if entry.log_factors is not None
        }
    if model.folds is not None:
        fingerprint = model.folds.fingerprint
        arrays["folds"] = model.folds.tables
        if fingerprint is None:
            document["folds"] = _NO_FINGERPRINT
        elif isinstance(fingerprint, TableChecksum):
            document["folds"] = fingerprint
        elif isinstance(fingerprint, TrainingFolds):
            arrays |= {
                "rows/hashes": fingerprint.hashes,
                "rows/folds": fingerprint.folds,
                "rows/index": fingerprint.index_hashes,
            }
        else:
            document["folds"] = [fingerprint.checksum]
            arrays |= {"rows/hashes": fingerprint.hashes, "rows/counts": fingerprint.counts}
    return ModelFile("table", document, arrays, format=3)


def _pack_target(target: TargetColumn) -> list[Any]:
    classes = None if target.classes is None else (convert_to_json(target.classes), target.classes.dtype.str)
    return [classes, target.mean, target.scale, target.name]


def unpack_model(contents: ModelFile) -> TableModel:
    """Return the model that `pack_model` wrote."""
    document = migrate_format_1(contents.document)
    arrays = contents.arrays
    schema = Schema(
        document["kinds"],
        document["named"],
        document["styles"],
        [Levels(*feature) for feature in document["categories"]],
        [NumericFeature(*feature) for feature in document["numbers"]],
        [
            Cross(first, second, arrays[f"cross{index}/keys"], arrays[f"cross{index}/counts"])
            for index, (first, second) in enumerate(document["crosses"])
        ],
        [Levels(*feature) for feature in document["bags"]],
        document["notes"],
        document.get("persistent_date"),
        Trend(*document["trend"]) if document.get("trend") else None,
    )
    encodings = [
        TargetEncoding(tuple(features), arrays[f"means{index}/keys"], arrays[f"means{index}/steps"])
        for index, features in enumerate(document["means"])
    ]
    return TableModel(
        TableSettings(**deserialize_options(document["settings"])),
        document["options"]["random_state"],
        schema,
        encodings,
        [TargetColumn(classes and np.array(*classes), *rest) for classes, *rest in document["targets"]],
        [contents.get_array_group(f"network{index}") for index in range(document["settings"]["networks"])],
        [TableEpoch(*record) for record in document["history"]],
        _unpack_assessment(contents),
        _unpack_folds(contents),
    )


def _unpack_assessment(contents: ModelFile) -> Assessment | None:
    if not contents.document.get("assessment"):
        return None
    stored: Any = Assessment(*contents.document["assessment"])
    errors = [
        ErrorDistribution(*entry)._replace(log_factors=contents.arrays.get(f"errors{index}"))
        for index, entry in enumerate(stored.errors)
    ]
    forecast_errors = tuple(ForecastErrors(*entry) for entry in stored.forecast_errors)
    scores = [Score(*entry) for entry in stored.scores]
    level_drifts = tuple(LevelDrift(*entry) for entry in stored.level_drifts)
    return Assessment(*stored)._replace(
        scores=scores, errors=errors, forecast_errors=forecast_errors, level_drifts=level_drifts
    )


def _unpack_folds(contents: ModelFile) -> FoldTables | None:
    if "folds" not in contents.arrays:
        return None
    tables = contents.arrays["folds"]
    rows = contents.get_array_group("rows")
    if "folds" in rows:
        return FoldTables(tables, TrainingFolds(rows["hashes"], rows["folds"], rows["index"]))
    if rows:
        return FoldTables(tables, SortedRowHashes(rows["hashes"], rows["counts"], *contents.document["folds"]))
    checksum = TableChecksum(*contents.document["folds"])
    return FoldTables(tables, None if checksum == _NO_FINGERPRINT else checksum)


def describe_stored_data(model: TableModel) -> str:
    """Return a sentence that lists what the file of `model` contains of its training table."""
    schema = model.schema
    counts = [count for feature in schema.features.values() if not feature.part for count in feature.counts]
    shared = " that rows share" if min(counts, default=2) > 1 else ""
    parts = ["weights", "bin edges", f"{format_count(len(counts), 'level')}{shared}"]
    if schema.crosses:
        parts.append("the pairs of levels that occur together")
    if model.target_encodings:
        key_count = sum(len(encoding.keys) for encoding in model.target_encodings)
        parts.append(f"rounded target means under {key_count:,} hashes")
    if (
        model.folds is not None
        and isinstance(model.folds.fingerprint, TrainingFolds | SortedRowHashes)
        and model.folds.tables.any()
    ):
        parts.append("a hash of each training row")
    return f"The file holds {', '.join(parts[:-1])} and {parts[-1]}."
