"""scikit-learn's own checks, including those that `check_estimator` leaves out."""

import pytest

pytest.importorskip("sklearn")
from sklearn.utils import estimator_checks as checks

from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor, EntityEncoder

SMALL_MODEL_OPTIONS = {
    "hidden": (16,),
    "width": 4,
    "bins": 8,
    "networks": 1,
    "epochs": 6,
    "learning_rate": 0.02,
    "backend": "numpy",
}
ESTIMATORS = [
    EmbeddingRegressor(**SMALL_MODEL_OPTIONS),
    EmbeddingClassifier(**SMALL_MODEL_OPTIONS),
    EntityEncoder(**SMALL_MODEL_OPTIONS),
]


# A weight of 2 and a repeated row give the same loss, but not the same batches.
EXPECTED_FAILURES = {"check_sample_weight_equivalence_on_dense_data": "training is stochastic"}
pytestmark = pytest.mark.filterwarnings("ignore::npembed.tabular.UnfamiliarDataWarning")


@pytest.fixture(autouse=True)
def shorten_fold_training(monkeypatch):
    monkeypatch.setattr("npembed.tabular.crossfit._MIN_STEP_COUNT", 1)  # the checks fit dozens of times


@checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda estimator: EXPECTED_FAILURES)
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", [EmbeddingRegressor, EmbeddingClassifier, EntityEncoder])
def test_estimator_strict_order_passes_feature_name_check(estimator_class):
    # The check demands an error for reordered columns, which by default are found by name.
    checks.check_dataframe_column_names_consistency(
        estimator_class.__name__, estimator_class(column_order="strict", **SMALL_MODEL_OPTIONS)
    )


@pytest.mark.parametrize("kinds", [None, {0: "category"}])
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_set_output_transform_polars,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_get_feature_names_out_error,
    ],
)
def test_encoder_passes_output_check(check, kinds):
    check("EntityEncoder", EntityEncoder(kinds=kinds, **SMALL_MODEL_OPTIONS))
