"""The regressor and the classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from npembed.core.arrays import Array
from npembed.core.errors import InputError, format_option
from npembed.core.options import document_options, option
from npembed.tabular.estimators.base import TableEstimator, unwrap_single
from npembed.tabular.fitting import TableExamples, normalize_weights
from npembed.tabular.targets import TargetColumn, read_target_columns


def _decode_outputs(targets: list[TargetColumn], outputs: list[Array]) -> Array:
    columns = [target.decode(output) for target, output in zip(targets, outputs, strict=True)]
    if len({column.dtype.kind for column in columns}) > 1:  # or NumPy would turn them all into text
        columns = [column.astype(object) for column in columns]
    return _stack_targets(columns)


def _stack_targets(results: list[Array]) -> Array:
    return results[0] if len(results) == 1 else np.stack(results, axis=1)


@document_options
@dataclass(kw_only=True, eq=False, repr=False)
class EmbeddingRegressor(RegressorMixin, TableEstimator):
    """A scikit-learn regressor that learns a vector for every level of a table.

    An option without a default depends on the recipe and the table's shape.

    Args:

    Example:
        >>> from npembed.tabular import EmbeddingRegressor
        >>> X, y = [["Oslo", 2.0], ["Rome", 3.0]] * 30, [1.0, 5.0] * 30
        >>> EmbeddingRegressor(networks=1, epochs=20).fit(X, y).predict([["Rome", 3.0]]).round().tolist()
        [5.0]
    """

    stored_name = "EmbeddingRegressor"

    def _get_task(self) -> str:
        return "regression"

    def predict(self, X: Any) -> Array:
        """Predict the target.

        Args:
            X: A table with the columns of training.

        Returns:
            (rows,) numbers, or (rows, targets) for several targets.

        Raises:
            InputError: If a column is absent, or a value cannot be parsed.

        Example:
            >>> from npembed.tabular import EmbeddingRegressor
            >>> model = EmbeddingRegressor(networks=1, epochs=5).fit([["a"], ["b"]] * 30, [[1, 2], [5, 6]] * 30)
            >>> model.predict([["a"]]).shape
            (1, 2)
        """
        return _decode_outputs(self._model.targets, self._model.compute_outputs(self._parse(X)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Predict bounds on the target, calibrated on held-out rows and, for later dates, on the last period.

        Args:
            X: A table with the columns of training.
            coverage: The fraction of true values that should lie within their bounds.

        Returns:
            (rows, 2) lower and upper bounds, or (rows, targets, 2) for several targets.

        Raises:
            InputError: If no rows were held out in training.

        Example:
            >>> from npembed.tabular import EmbeddingRegressor
            >>> model = EmbeddingRegressor(networks=1, epochs=20).fit([["a"], ["b"]] * 100, [1, 5, 2, 6] * 50)
            >>> model.predict_interval([["b"]]).round().tolist()
            [[5.0, 6.0]]
        """
        parsed = self._parse(X)
        return _stack_targets(self._model.compute_intervals(parsed, self._model.compute_outputs(parsed), coverage))


@document_options
@dataclass(kw_only=True, eq=False, repr=False)
class EmbeddingClassifier(ClassifierMixin, TableEstimator):
    """A scikit-learn classifier that learns a vector for every level of a table.

    An option without a default depends on the recipe and the table's shape.

    Args:

    Example:
        >>> from npembed.tabular import EmbeddingClassifier
        >>> X, y = [["Oslo", 2.0], ["Rome", 3.0]] * 30, ["cold", "warm"] * 30
        >>> EmbeddingClassifier(networks=1, epochs=10).fit(X, y).predict([["Rome", 3.0]]).tolist()
        ['warm']
    """

    stored_name = "EmbeddingClassifier"

    class_weight: Any = option(None, 'a dict of weights by class, or "balanced" to give all classes equal total weight')

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _get_task(self) -> str:
        return "classification"

    def _apply_class_weights(self, examples: TableExamples, training_examples: TableExamples) -> TableExamples:
        if self.class_weight is None:
            return examples
        columns = list(read_target_columns(examples.y).values())
        weights = normalize_weights(examples.weights, len(columns[0]))
        for labels, training_labels in zip(columns, read_target_columns(training_examples.y).values(), strict=False):
            class_weights = self._compute_class_weights(
                training_labels.tolist(), normalize_weights(training_examples.weights, len(training_labels))
            )
            weights = weights * [class_weights.get(label, 1.0) for label in labels.tolist()]
        return examples._replace(weights=weights)

    def _compute_class_weights(self, labels: list[Any], weights: Array) -> dict[Any, float]:
        totals = dict.fromkeys(labels, 0.0)
        for label, weight in zip(labels, weights, strict=True):
            totals[label] += weight
        if self.class_weight == "balanced":
            return {label: 1 / total for label, total in totals.items() if total}
        if not isinstance(self.class_weight, dict) or not self.class_weight.keys() <= totals.keys():
            raise InputError(
                f"{format_option('class_weight')} must be 'balanced' or a dict of weights by class, "
                "for classes such as "
                f"{labels[0]!r}, got {self.class_weight!r}."
            )
        return self.class_weight

    def predict_proba(self, X: Any) -> Any:
        """Predict the probability of each class.

        Args:
            X: A table with the columns of training.

        Returns:
            (rows, classes) probabilities in the order of `classes_`, or a list of those for several targets.

        Raises:
            InputError: If a column is absent, or a value cannot be parsed.

        Example:
            >>> from npembed.tabular import EmbeddingClassifier
            >>> model = EmbeddingClassifier(networks=1, epochs=20).fit([["a"], ["b"]] * 30, [0, 1] * 30)
            >>> model.predict_proba([["b"]]).round().tolist()
            [[0.0, 1.0]]
        """
        return unwrap_single(self._model.compute_outputs(self._parse(X)))

    def predict(self, X: Any) -> Array:
        """Predict the most probable class.

        Args:
            X: A table with the columns of training.

        Returns:
            (rows,) classes, or (rows, targets) for several targets.

        Raises:
            InputError: If a column is absent, or a value cannot be parsed.

        Example:
            >>> from npembed.tabular import EmbeddingClassifier
            >>> model = EmbeddingClassifier(networks=1, epochs=20).fit([["a"], ["b"]] * 30, [0, 1] * 30)
            >>> model.predict([["b"], ["a"]]).tolist()
            [1, 0]
        """
        return _decode_outputs(self._model.targets, self._model.compute_outputs(self._parse(X)))
