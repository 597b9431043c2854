"""The public tables, with fixed splits, that the table benchmarks share."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

from npembed.tabular import EmbeddingClassifier, EmbeddingRegressor

TABLES = {
    "Adult": ("adult", "income", "AUC"),
    "Amazon": ("amazon_employee_access", "ACTION", "AUC"),
    "Avocado": ("avocado", "AveragePrice", "RMSE"),
    "Bike sharing": ("bike_sharing_hourly", "cnt", "RMSE"),
    "California housing": ("california_housing", "median_house_value", "RMSE"),
    "Churn": ("churn_modelling", "Exited", "AUC"),
    "Movies": ("movies", "imdb_score", "RMSE"),
    "Penguins": ("penguins", "species", "log loss"),
    "Red wine": ("wine_quality_red", "quality", "RMSE"),
    "Rossmann": ("rossmann_sales", "Sales", "RMSE"),
    "Titanic": ("titanic", "survived", "AUC"),
    "White wine": ("wine_quality_white", "quality", "RMSE"),
}
ROSSMANN_ROW_COUNT = 60_000
_EXCLUDED_COLUMNS = ["casual", "registered", "instant", "dteday", "Customers"]  # they leak the target or are redundant
_QUICK_ROW_COUNT = 300


class Split(NamedTuple):
    X: Any
    X_test: Any
    y: Any
    y_test: Any
    metric: str
    by_time: bool = False

    def make_validation_split(self, seed=1):
        """Split the training rows again, for choosing between methods."""
        if self.by_time:
            return _split_at_date(self.X, self.y, self.metric, self.X["Date"].quantile(0.8 - 0.1 * (seed - 1)))
        return _split_randomly(self.X, self.y, self.metric, seed)

    def make_estimator(self, **options):
        return (EmbeddingRegressor if self.metric == "RMSE" else EmbeddingClassifier)(**options)

    def compute_test_metric(self, model):
        """Return the metric of the fitted `model` on the test rows."""
        if self.metric == "AUC":
            return roc_auc_score(self.y_test, model.predict_proba(self.X_test)[:, 1])
        if self.metric == "log loss":
            return log_loss(self.y_test, model.predict_proba(self.X_test))
        return root_mean_squared_error(self.y_test, model.predict(self.X_test))


def format_metric(value):
    """Format the metric `value` with a precision that suits its magnitude."""
    return f"{value:,.0f}" if value > 500 else f"{value:.1f}" if value > 10 else f"{value:.4f}"


def _split_randomly(X, y, metric, seed):
    stratify = None if metric == "RMSE" else y
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=seed, stratify=stratify)
    if metric == "RMSE":  # a duplicate of a training row measures memorization; a quarter of the wines are such
        is_new = ~pd.util.hash_pandas_object(X_test, index=False).isin(pd.util.hash_pandas_object(X_train, index=False))
        X_test, y_test = X_test[is_new.to_numpy()], y_test[is_new.to_numpy()]
    return Split(X_train, X_test, y_train, y_test, metric)


def _split_at_date(X, y, metric, date):
    is_past = (X["Date"] < date).to_numpy()
    return Split(X[is_past], X[~is_past], y[is_past], y[~is_past], metric, by_time=True)


def _read_table(options, name):
    directory = options.data / "tables"
    path = next(directory.glob(f"{TABLES[name][0]}.csv*"))
    dtypes = {"Amazon": str, "Rossmann": {"StateHoliday": str}}.get(name)
    X = pd.read_csv(path, sep=";" if "wine" in name else ",", dtype=dtypes).drop(
        columns=_EXCLUDED_COLUMNS, errors="ignore"
    )
    if name == "Rossmann":
        X = X.sample(ROSSMANN_ROW_COUNT, random_state=0).merge(
            pd.read_csv(directory / "rossmann_stores.csv"), on="Store"
        )
        X["Store"] = X["Store"].astype(str)
    if "Date" in X:
        X["Date"] = pd.to_datetime(X["Date"], format="mixed")
    return X.sample(_QUICK_ROW_COUNT, random_state=0) if options.quick else X


def load_split(options, name, seed=0):
    """Split 80/20 at random, or Avocado at July 2017. The integer codes of Amazon and Rossmann's stores are text."""
    _, target, metric = TABLES[name]
    X = _read_table(options, name).dropna(subset=target)
    y = X.pop(target).to_numpy()
    if metric != "RMSE":
        y = np.unique(y, return_inverse=True)[1]
    return _split_at_date(X, y, metric, "2017-07-01") if name == "Avocado" else _split_randomly(X, y, metric, seed)


def load_rossmann(options):
    """Return Guo and Berkhahn's seven categorical features and the sales, in chronological order."""
    directory = options.data / "tables"
    sales = pd.read_csv(
        directory / "rossmann_sales.csv.gz",
        usecols=["Store", "DayOfWeek", "Date", "Sales", "Promo"],
        parse_dates=["Date"],
        nrows=3000 if options.quick else None,
    ).sort_values("Date", kind="stable")
    state = pd.read_csv(directory / "rossmann_stores.csv", index_col="Store")["State"].astype("category").cat.codes
    date = sales["Date"].dt
    X = sales[["Store", "DayOfWeek", "Promo"]].assign(
        Year=date.year, Month=date.month, Day=date.day, State=sales["Store"].map(state)
    )
    return X.reset_index(drop=True), sales["Sales"].to_numpy(float)
