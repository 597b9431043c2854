"""The base of the three scikit-learn estimators: options, fitting, vectors and saving."""

import numbers
import sys
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from npembed.core.errors import InputError, check_choice, check_count, format_option
from npembed.core.labeled_levels import LabeledLevels
from npembed.core.options import option
from npembed.core.results import Results
from npembed.io.atomic import PathLike
from npembed.io.model_file import write_model_file
from npembed.preprocessing.parsing.columns import get_column_names, read_columns
from npembed.preprocessing.schema import NAME_MISMATCH_MESSAGE, ParsedTable, make_name_mismatch_error
from npembed.tabular.assessment import Score
from npembed.tabular.drift_warnings import UnfamiliarDataWarning, iter_drift_warnings
from npembed.tabular.fitting import TableExamples, fit_model
from npembed.tabular.model import ColumnSummary, LevelNeighbor, LevelVectors, TableModel
from npembed.tabular.serialization import describe_stored_data, pack_model
from npembed.tabular.settings import TableSettings, resolve_settings
from npembed.tabular.targets import read_target_columns
from npembed.tabular.training import TableEpoch

_COLUMN_ORDERS = ("any", "strict")


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(BaseEstimator, TableSettings):
    """The base of the estimators. Its fields are their arguments."""

    stored_name: ClassVar[str]

    column_order: str = option("any", "find columns by name, or reject any other columns or order", _COLUMN_ORDERS)
    random_state: Any = option(0, "the seed; one seed gives the same batches and masks on both backends")
    verbose: bool = option(False, "print each epoch's losses")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags

    def _resolve_settings(self) -> TableSettings:
        return resolve_settings(self.get_params(deep=False))

    def _get_task(self) -> str:
        raise NotImplementedError("Subclasses must implement _get_task.")

    def _apply_class_weights(self, examples: TableExamples, training_examples: TableExamples) -> TableExamples:
        return examples

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model to a table, which needs no preprocessing.

        Args:
            X: A pandas or polars dataframe, or an array, of categories, numbers, dates, tags and short text.
            y: The target, or a table of several.
            sample_weight: The weight of each row.
            X_val: Rows for early stopping and evaluation, instead of a fraction of `X`. They are never trained on.
            y_val: Their target.
            sample_weight_val: Their weights.
            groups: Each row's group, for a splitter in `validation` that needs it.

        Returns:
            This estimator. `columns_` has the kind of each column, and `quality_` the held-out metrics.

        Raises:
            InputError: If an option, a value or the target is invalid.

        Example:
            >>> from npembed.tabular import EmbeddingRegressor
            >>> X, y = [["Oslo"], ["Rome"]] * 30, [1.0, 5.0] * 30
            >>> model = EmbeddingRegressor(networks=1).fit(X[:50], y[:50], X_val=X[50:], y_val=y[50:])
            >>> model.quality_[0].baseline
            2.0
        """
        if (X_val is None) != (y_val is None):
            raise InputError("X_val and y_val must be passed together, got only one of them.")
        valid = None if X_val is None else TableExamples(X_val, y_val, sample_weight_val)
        return self.fit_examples(TableExamples(X, y, sample_weight, groups), valid, folds=hasattr(self, "transform"))

    def fit_examples(self, examples: TableExamples, valid: TableExamples | None, *, folds: bool) -> Self:
        """Fit as `fit` does. With `folds`, also train the cross-fitted vectors that `model_.embed` returns."""
        check_choice("column_order", self.column_order, _COLUMN_ORDERS)
        if isinstance(self.random_state, numbers.Integral):
            seed = check_count(format_option("random_state"), self.random_state, 0, 2**32 - 1)
        else:
            seed = int(check_random_state(self.random_state).randint(2**31))
        model = fit_model(
            self._apply_class_weights(examples, examples),
            self._get_task(),
            self._resolve_settings(),
            seed,
            valid=None if valid is None else self._apply_class_weights(valid, examples),
            folds=folds,
            report=self._report_epoch,
        )
        return self.set_model(model)

    def _report_epoch(self, record: TableEpoch) -> None:
        if self.verbose:
            held_out = "" if record.valid_loss is None else f", held out {record.valid_loss:.4f}"
            print(f"{record.run}, epoch {record.epoch}: loss {record.loss:.4f}{held_out}", file=sys.stderr)

    def set_model(self, model: TableModel) -> Self:
        """Set the fitted attributes from `model`, and return this estimator."""
        self.model_ = model
        self.n_features_in_ = len(model.schema.kinds)
        for stale in {"feature_names_in_", "classes_"} & set(vars(self)):
            delattr(self, stale)
        if model.schema.has_names:
            self.feature_names_in_ = np.array(list(model.schema.kinds), dtype=object)
        if model.targets[0].classes is not None:
            self.classes_ = unwrap_single([target.classes for target in model.targets])
        return self

    @property
    def _model(self) -> TableModel:
        check_is_fitted(self)
        return self.model_

    def _parse(self, X: Any) -> ParsedTable:
        """Parse `X`, and warn if it differs severely from the training table."""
        self._check_columns(X)
        parsed = self.model_.parse(X)
        for warning in iter_drift_warnings(self.model_.schema, parsed):
            if warning.is_severe:
                warnings.warn(warning.text, UnfamiliarDataWarning, stacklevel=3)
        return parsed

    def _check_columns(self, X: Any) -> None:
        """Validate the columns of `X`, with scikit-learn's error messages."""
        schema = self._model.schema
        names = get_column_names(X)
        if names is None or not schema.has_names:
            column_count = len(names or read_columns(X[:1] if isinstance(X, np.ndarray | list) else X))
            if column_count != len(schema.kinds):
                raise InputError(
                    f"X has {column_count} features, but {type(self).__name__} is expecting {len(schema.kinds)} "
                    "features as input."
                )
        elif self.column_order == "strict" and names != list(schema.kinds):
            if set(names) != set(schema.kinds):
                raise make_name_mismatch_error(schema.kinds.keys() - names, set(names) - schema.kinds.keys())
            raise InputError(f"{NAME_MISMATCH_MESSAGE}Feature names must be in the same order as they were in fit.\n")

    @property
    def columns_(self) -> Results[ColumnSummary]:
        """Each column's kind, its number of levels or bins, and its importance."""
        return self._model.summarize_columns()

    @property
    def feature_importances_(self) -> Any:
        """Each column's normalized permutation importance on held-out rows. All are 0 if no row was held out."""
        return np.array([column.importance or 0.0 for column in self.columns_])

    @property
    def quality_(self) -> Results[Score]:
        """The metrics on held-out rows, in the target's units and with a baseline. Empty if none was held out."""
        assessment = self._model.assessment
        return Results(assessment.scores, assessment.describe_scores()) if assessment else Results()

    @property
    def history_(self) -> Results[TableEpoch]:
        """The losses of every epoch."""
        return Results(self._model.history)

    def evaluate(self, X: Any, y: Any) -> Results[Score]:
        """Compute the metrics on a test table.

        Args:
            X: A table with the columns of training.
            y: Its target, or a table of several.

        Returns:
            A row for each target and metric: RMSE, MAE and R², or accuracy, log loss and, for two classes, AUC. The
            baseline predicts these rows' mean, median or class frequencies.

        Raises:
            InputError: If a column is absent, or `y` has a class that did not occur in training.

        Example:
            >>> from npembed.tabular import EmbeddingClassifier
            >>> X, y = [["Oslo"], ["Rome"]] * 30, ["cold", "warm"] * 30
            >>> EmbeddingClassifier(networks=1, epochs=20).fit(X, y).evaluate(X, y)[0]
            Score(target='y', metric='accuracy', model=1.0, baseline=0.5)
        """
        return self._model.evaluate(self._parse(X), read_target_columns(y))

    def vectors(self, column: str | int) -> LevelVectors:
        """Return a column's levels, tags or words, and their vectors.

        Args:
            column: A name or a position. A date has "<name>_month", "_day", "_weekday" and "_hour".

        Returns:
            `levels`, as text with None for the missing one, and their (levels, width) `vectors`. A level that only
            one training row had is not among them.

        Raises:
            InputError: If there is no such column, or it has no levels.

        Example:
            >>> from npembed.tabular import EmbeddingRegressor
            >>> model = EmbeddingRegressor(networks=1, epochs=5).fit([["Oslo"], ["Rome"]] * 30, [1.0, 5.0] * 30)
            >>> levels, vectors = model.vectors(0)
            >>> levels, vectors.shape
            (['Oslo', 'Rome'], (2, 16))
        """
        return self._model.get_vectors(column)

    def labelled_vectors(self, column: str | int | None) -> LabeledLevels:
        """Return `vectors` for `npembed.export` and `npembed.plot.entity_map`. The missing level is "(missing)"."""
        return self._model.get_labeled_vectors(column)

    def nearest(self, column: str | int, level: Any, top: int = 10) -> Results[LevelNeighbor]:
        """Return the levels whose vectors are closest to that of `level`.

        Args:
            column: As for `vectors`.
            level: One of its levels.
            top: The number of levels to return.

        Returns:
            Rows of `level`, Euclidean `distance` and training `rows`, the nearest first.

        Raises:
            InputError: If the column or the level is unknown.

        Example:
            >>> from npembed.tabular import EmbeddingRegressor
            >>> X, y = [["Oslo"], ["Bergen"], ["Rome"]] * 30, [1.0, 1.2, 5.0] * 30
            >>> EmbeddingRegressor(networks=1, epochs=20).fit(X, y).nearest(0, "Oslo")[0].level
            'Bergen'
        """
        return self._model.find_nearest(column, level, check_count(format_option("top"), top, 1, 2**31))

    def save(self, path: PathLike) -> str:
        """Write a file that `npembed.load` opens. Loading it runs no code, and needs no JAX.

        Args:
            path: The file, which is replaced atomically.

        Returns:
            A sentence that lists what the file contains of the training table.

        Example:
            >>> from npembed.tabular import EmbeddingRegressor
            >>> model = EmbeddingRegressor(networks=1, epochs=5).fit([["Oslo"], ["Rome"]] * 30, [1.0, 5.0] * 30)
            >>> model.save("cities.npembed")
            'The file holds weights, bin edges and 2 levels that rows share.'
        """
        write_model_file(path, pack_model(self._model, self.stored_name, self.get_params(deep=False)))
        return describe_stored_data(self._model)


def unwrap_single(results: list[Any]) -> Any:
    """Return the only element of `results`, or the list if there are several targets, as scikit-learn does."""
    return results[0] if len(results) == 1 else results
