"""The transformer that provides learned vectors to a downstream model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.core.options import document_options, option
from npembed.tabular.estimators.base import TableEstimator
from npembed.tabular.settings import TASKS, TableSettings


@document_options
@dataclass(kw_only=True, eq=False, repr=False)
class EntityEncoder(TransformerMixin, TableEstimator):
    """A scikit-learn transformer that replaces each category by a vector learned from the target.

    A training row's vectors are fitted without its target, so the target does not leak. Numbers pass through.
    It trains one network, without pairs of columns.
    An option without a default depends on the recipe and the table's shape.

    Args:

    Example:
        >>> from npembed.tabular import EntityEncoder
        >>> X, y = [["Oslo", 2.0], ["Bergen", 4.0], ["Rome", 3.0]] * 20, [1.0, 1.5, 5.0] * 20
        >>> EntityEncoder(epochs=5, hidden=(8,)).fit_transform(X, y).shape
        (60, 3)
    """

    stored_name = "EntityEncoder"

    task: str = option("auto", 'the type of target; "auto" treats text or a few integers as classes', TASKS)
    new_rows: bool = option(False, "make `transform` treat every row as new, so that only `fit_transform` is leak-free")

    def _get_task(self) -> str:
        return self.task

    def _resolve_settings(self) -> TableSettings:
        if self.networks not in (None, 1) or self.crosses:
            raise InputError(
                f"EntityEncoder requires networks=1 and crosses=0, got {self.networks} and {self.crosses}. Omit both."
            )
        return replace(super()._resolve_settings(), networks=1, crosses=0, pairs=0)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any) -> Array:
        """Fit the encoder, and return each training row's cross-fitted vectors.

        Args:
            X: The training table.
            y: Its target.
            sample_weight: The weight of each row.
            **fit_params: The other arguments of `fit`.

        Returns:
            As `transform` does.

        Example:
            >>> from npembed.tabular import EntityEncoder
            >>> EntityEncoder(epochs=5, hidden=(8,)).fit_transform([["a"], ["b"]] * 20, [0, 1] * 20).shape
            (40, 1)
        """
        model = self.fit(X, y, sample_weight, **fit_params).model_
        return model.embed(model.parse(X))

    def transform(self, X: Any) -> Array:
        """Replace categories, tags and text by vectors. Training rows are recognized in any table.

        Where many training rows were equal, a row is identified by its pandas index label, or else its position.

        Args:
            X: A table with the columns of training.

        Returns:
            A float64 array without missing values, whose columns `get_feature_names_out` names.

        Raises:
            InputError: If a column is absent, or a value cannot be parsed.

        Example:
            >>> from npembed.tabular import EntityEncoder
            >>> encoder = EntityEncoder(epochs=5, hidden=(8,)).fit([["a", 1], ["b", 2]] * 20, [0, 1] * 20)
            >>> encoder.transform([["a", 2]]).shape
            (1, 2)
        """
        return self._model.embed(self._parse(X), self.new_rows)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of `transform`.

        Args:
            input_features: Names for the columns of an array that it was fitted on.

        Returns:
            Names such as "age" for a number, and "city_0", "city_1", ... for a category.

        Example:
            >>> from npembed.tabular import EntityEncoder
            >>> encoder = EntityEncoder(epochs=5, hidden=(8,)).fit([["a", 1], ["b", 2]] * 20, [0, 1] * 20)
            >>> encoder.get_feature_names_out(["city", "age"]).tolist()
            ['city_0', 'age']
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        renamed = dict(zip(self._model.schema.kinds, names, strict=True))
        return np.array(self._model.list_output_names(renamed), dtype=object)
