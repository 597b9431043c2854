"""Guo and Berkhahn's Rossmann experiment, and the peak memory of fitting all its rows."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.metrics import mean_absolute_percentage_error
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import OneHotEncoder

from bench.support.common import format_table, make_parser, publish_section
from bench.support.tables_data import load_rossmann
from npembed.tabular import EmbeddingRegressor, EntityEncoder

PAPER_ERRORS = {
    "Network": (0.101, 0.093),
    "Nearest neighbors": (0.290, 0.116),
    "Random forest": (0.158, 0.108),
    "Boosted trees": (0.152, 0.115),
}
NEIGHBOR_QUERY_COUNT = 4000


def measure_peak_memory(options):
    X, sales = load_rossmann(options)
    EmbeddingRegressor(kinds="category", epochs=2).fit(X, np.log(sales))
    return len(X), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    options = make_parser(__doc__).parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fitted_row_count, peak = pool.submit(measure_peak_memory, options).result()

    X, sales = load_rossmann(options)
    cutoff, generator = int(0.9 * len(X)), np.random.default_rng(0)
    train, test = generator.permutation(cutoff)[:200_000], generator.permutation(np.arange(cutoff, len(X)))
    X_train, X_test, y = X.iloc[train], X.iloc[test], np.log(sales[train])
    paper_options = {"kinds": "category", "epochs": 10, "validation": 0, "loss": "absolute", "shrinkage": 5}

    def measure_mape(model, features, test_features):
        predicted = np.exp(model.fit(features, y).predict(test_features))
        error = mean_absolute_percentage_error(sales[test][: len(predicted)], predicted)
        print(type(model).__name__, error, flush=True)
        return f"{error:.3f}"

    encoder = EntityEncoder(**paper_options)
    vectors = encoder.fit_transform(X_train, y).astype(np.float32), encoder.transform(X_test).astype(np.float32)
    codes = X_train.to_numpy(np.float32), X_test.to_numpy(np.float32)
    one_hot = OneHotEncoder(handle_unknown="ignore", dtype=np.float32)
    sparse = one_hot.fit_transform(X_train), one_hot.transform(X_test)
    neighbors = KNeighborsRegressor(10, weights="distance")
    forest = RandomForestRegressor(20, min_samples_leaf=3, max_samples=0.5, random_state=0)
    boosted = HistGradientBoostingRegressor(max_iter=300, learning_rate=0.2, max_leaf_nodes=63, random_state=0)
    measured = {
        "Network": ["", measure_mape(EmbeddingRegressor(networks=5, **paper_options), X_train, X_test)],
        "Nearest neighbors": [measure_mape(neighbors, a, b[:NEIGHBOR_QUERY_COUNT]) for a, b in (sparse, vectors)],
        "Random forest": [measure_mape(forest, *codes), measure_mape(forest.set_params(max_features=0.15), *vectors)],
        "Boosted trees": [measure_mape(boosted, *features) for features in (codes, vectors)],
    }
    rows = [[name, *errors, *(f"{error:.3f}" for error in PAPER_ERRORS[name])] for name, errors in measured.items()]
    header = ["Model", "Without vectors", "With vectors", "Paper, without", "Paper, with"]
    text = (
        f"MAPE on the last tenth of the rows in time, after training on {len(train):,} rows sampled from the rest. "
        "The network is the default one, averaged over five, for 10 epochs on the log of the sales, with "
        '`loss="absolute"` and `shrinkage=5` (chosen on the tenth before the test). Its one-hot form was not run. '
        "The other models get `EntityEncoder`'s vectors; without them, neighbors get one-hot rows and trees integer "
        f"codes. The forest has 20 trees, and neighbors are scored on {NEIGHBOR_QUERY_COUNT:,} random test rows."
    )
    memory = (
        f"Fitting all {fitted_row_count:,} rows for two epochs peaked at {peak / 1e9:.2f} GB, pandas and JAX included."
    )
    publish_section(
        options, "Tables: Rossmann", f"{text}\n\n{format_table(header, rows)}\n\n{memory}", ["scikit-learn"]
    )


if __name__ == "__main__":
    main()
