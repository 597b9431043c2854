"""Compare encodings for a downstream model on Amazon, with and without target leakage."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler, TargetEncoder

from bench.support.common import format_table, make_parser, publish_section
from bench.support.tables_data import load_split
from npembed.tabular import EmbeddingClassifier, EntityEncoder


def iter_encodings(split, seed):
    """Yield (name, training features, test features) for each encoding."""
    X, y = split.X, split.y
    np.random.seed(seed)  # TargetEncoder shuffles its folds from this
    target_encoder = TargetEncoder(target_type="binary")
    yield "TargetEncoder", target_encoder.fit_transform(X, y), target_encoder.transform(split.X_test)

    network = EmbeddingClassifier(random_state=seed, pairs=0, networks=1).fit(X, y)
    tables = {name: network.vectors(name) for name in X}

    def look_up_vectors(rows):
        frames = {name: pd.DataFrame(vectors, levels) for name, (levels, vectors) in tables.items()}
        return np.hstack([frame.reindex(rows[name]).fillna(0) for name, frame in frames.items()])

    yield "The vectors of one network, which leak", look_up_vectors(X), look_up_vectors(split.X_test)
    encoder = EntityEncoder(random_state=seed)
    yield "`EntityEncoder`", encoder.fit_transform(X, y), encoder.transform(split.X_test)


def compute_downstream_aucs(features, y, test_features, y_test):
    scaler = StandardScaler()
    features = scaler.fit_transform(features)
    test_features = scaler.transform(test_features)

    models = HistGradientBoostingClassifier(random_state=0), LogisticRegression(alpha=100, max_iter=1000)
    return [roc_auc_score(y_test, model.fit(features, y).predict_proba(test_features)[:, 1]) for model in models]


def main():
    options = make_parser(__doc__).parse_args()
    scores = {}
    for seed in range(1 if options.quick else 3):
        split = load_split(options, "Amazon", seed)
        for name, features, test_features in iter_encodings(split, seed):
            scores.setdefault(name, []).append(compute_downstream_aucs(features, split.y, test_features, split.y_test))
    rows = [
        [name, *(f"{aucs.mean():.3f} ± {aucs.std():.3f}" for aucs in np.transpose(values))]
        for name, values in scores.items()
    ]
    header = ["Vectors", "Trees", "Linear"]
    text = (
        "Test AUC on Amazon of a downstream model, HistGradientBoosting or logistic regression, with its standard "
        "deviation over three splits."
    )
    publish_section(options, "Tables: leak-free vectors", f"{text}\n\n{format_table(header, rows)}", ["scikit-learn"])


if __name__ == "__main__":
    main()
