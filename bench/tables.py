"""Compare the default estimators with CatBoost on every table: test metric and fit time, over three splits."""

import json
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench.support.common import format_table, make_parser, publish_section
from bench.support.tables_data import ROSSMANN_ROW_COUNT, TABLES, format_metric, load_split
from npembed.tabular import UnfamiliarDataWarning


def prepare_for_catboost(X):
    """Convert dates to npembed's calendar fields and fill missing categories, since CatBoost accepts neither."""
    if "Date" in X:
        date = X["Date"].dt
        seconds = X["Date"].astype("datetime64[s]").astype("int64")
        X = X.assign(Date=seconds, month=date.month, day=date.day, weekday=date.day_of_week)
    text_columns = list(X.select_dtypes(exclude="number"))
    return X.fillna(dict.fromkeys(text_columns, "")).astype(dict.fromkeys(text_columns, object))


def time_fit(model, split):
    """Return the test metric, and the CPU seconds of the fit."""
    start = time.process_time()
    model.fit(split.X, split.y)
    seconds = time.process_time() - start
    return split.compute_test_metric(model), seconds


def run_catboost(split, seed, quick):
    import catboost

    split = split._replace(X=prepare_for_catboost(split.X), X_test=prepare_for_catboost(split.X_test))
    estimator_class = catboost.CatBoostRegressor if split.metric == "RMSE" else catboost.CatBoostClassifier
    model = estimator_class(
        cat_features=list(split.X.select_dtypes(exclude="number")),
        iterations=5 if quick else None,
        random_seed=seed,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    return time_fit(model, split)


def get_catboost_results(options, name, splits):
    """Return CatBoost's results on a table, from the cache if it has them."""
    cache = options.cache
    results = json.loads(cache.read_text()) if cache and cache.exists() else {}
    if name not in results:
        results[name] = [run_catboost(split, seed, options.quick) for seed, split in enumerate(splits)]
        if cache and not options.quick:
            cache.write_text(json.dumps(results))
    return np.array(results[name])


def run_npembed(split, seed, quick):
    """Return the results of `time_fit`, and the fraction of test rows within their 90% intervals."""
    model = split.make_estimator(random_state=seed, **({"epochs": 1, "networks": 1} if quick else {}))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
        metric, seconds = time_fit(model, split)
        if split.metric != "RMSE":
            return metric, seconds, np.nan
        lower, upper = model.predict_interval(split.X_test).T
    return metric, seconds, np.mean((lower <= split.y_test) & (split.y_test <= upper))


def compute_error_reduction(npembed_results, catboost_results, metric):
    """Return, for each split, npembed's error reduction in percent of CatBoost's error."""
    if metric == "AUC":
        return compute_error_reduction(1 - npembed_results, 1 - catboost_results, "error")
    return 100 * (catboost_results - npembed_results) / catboost_results.mean()


def main():
    arguments = make_parser(__doc__)
    arguments.add_argument("--cache", type=Path, help="a JSON file that keeps CatBoost's results between runs")
    arguments.add_argument("--no-peer", action="store_true", help="skip CatBoost, and do not update the results page")
    options = arguments.parse_args()
    options.no_peer |= options.quick and find_spec("catboost") is None
    rows = []
    totals = np.zeros(2)
    for name, (_, _, metric) in TABLES.items():
        splits = [load_split(options, name, seed) for seed in range(1 if options.quick else 3)]
        npembed_results = np.array([run_npembed(split, seed, options.quick) for seed, split in enumerate(splits)])
        if options.no_peer:
            rows.append(
                [
                    f"{name}, {metric}",
                    format_metric(npembed_results[:, 0].mean()),
                    f"{npembed_results[:, 1].mean():.1f} s",
                ]
            )
            continue
        catboost_results = get_catboost_results(options, name, splits)
        reductions = compute_error_reduction(npembed_results[:, 0], catboost_results[:, 0], metric)
        seconds = np.array([npembed_results[:, 1].mean(), catboost_results[:, 1].mean()])
        totals += seconds
        rows.append([
            f"{name}, {metric}", format_metric(npembed_results[:, 0].mean()),
            format_metric(catboost_results[:, 0].mean()),
            f"{reductions.mean():+.1f}% ± {reductions.std():.1f}", *(f"{duration:.1f}" for duration in seconds),
            f"{npembed_results[:, 2].mean():.1%}" if metric == "RMSE" else "",
        ])  # fmt: skip
        print(*rows[-1], sep="; ", flush=True)
    if options.no_peer:
        print(format_table(["Data, metric", "npembed", "Time"], rows))
        return
    rows.append(["All", "", "", "", *(f"{duration:.0f}" for duration in totals), ""])
    header = [
        "Data, metric",
        "npembed",
        "CatBoost",
        "Error reduction",
        "npembed, s",
        "CatBoost, s",
        "In 90% interval",
    ]
    text = (
        "Both have their default settings. Metrics are means over three random 80/20 splits; Avocado is tested from "
        f"July 2017 on, with three seeds, and Rossmann is a sample of {ROSSMANN_ROW_COUNT:,} rows joined to the "
        "stores. Test rows of a regression that equal a training row are left out. "
        "The error reduction is relative to CatBoost's error (for AUC, 1 − AUC), with its standard deviation over "
        "the splits. CatBoost gets Movies' tags as plain categories. npembed's defaults were chosen on validation "
        "rows within the first split's training rows, without Churn and White wine.\n\n"
        "Times are CPU seconds of a fit on a shared machine, with CatBoost and NumPy on one thread. CatBoost gains "
        "more from further cores than npembed."
    )
    publish_section(
        options, "Tables: quality and fit time", f"{text}\n\n{format_table(header, rows)}", ["catboost", "scikit-learn"]
    )


if __name__ == "__main__":
    main()
