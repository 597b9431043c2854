"""Compare the numeric layers in the default network."""

from bench.support.common import format_table, make_parser, publish_section
from bench.support.tables_data import format_metric, load_split
from npembed.nn.layers import NUMERIC_LAYERS

TABLE_NAMES = ("California housing", "Adult", "Bike sharing")
LAYERS = {
    "linear (one bin)": {"bins": 1},
    **{name: {"numeric": name} for name in NUMERIC_LAYERS},
    "piecewise-linear, tree edges": {"edges": "tree"},
}


def main():
    options = make_parser(__doc__).parse_args()
    splits, rows = [load_split(options, name) for name in TABLE_NAMES], []
    for label, layer in LAYERS.items():
        models = [split.make_estimator(epochs=2 if options.quick else 60, means=False, **layer) for split in splits]
        rows.append(
            [
                label,
                *(
                    format_metric(split.compute_test_metric(model.fit(split.X, split.y)))
                    for split, model in zip(splits, models, strict=True)
                ),
            ]
        )
        print(*rows[-1], sep="; ", flush=True)
    header = ["Layer", *(f"{name}, {split.metric}" for name, split in zip(TABLE_NAMES, splits, strict=True))]
    text = "Test quality of one network without target encoding, with one seed and at most 60 epochs. None was tuned."
    publish_section(options, "Tables: numeric layers", f"{text}\n\n{format_table(header, rows)}")


if __name__ == "__main__":
    main()
