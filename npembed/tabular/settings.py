"""The options of a table model, declared once for the estimators, the command and the model file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from npembed.core.backend import BACKENDS
from npembed.core.errors import InputError, check_count, format_option
from npembed.core.options import check_options, option
from npembed.nn.layers import NUMERIC_LAYERS
from npembed.preprocessing.options import KINDS, SchemaOptions
from npembed.preprocessing.parsing.dates import DATE_ORDERS, check_date_format
from npembed.preprocessing.parsing.numbers import DECIMALS

TASKS = ("auto", "regression", "classification")
HEADS = ("mlp", "fm", "deepfm", "ensemble")
LOSSES = ("squared", "absolute", "poisson", "quantile")
RECIPES = ("default", "best")


def _accept_any(value: Any) -> bool:
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class TableSettings:
    """All options. The default of one that is None depends on the recipe and the table's shape: see `defaults.py`."""

    recipe: str = option(
        "default", '"best" averages more networks and stops later, and takes several times as long', RECIPES
    )
    kinds: Any = option(
        None,
        f"the kind of some columns, by name or position, or one kind for all: {', '.join(KINDS)}",
        accepts=_accept_any,
    )
    loss: str = option("squared", "what regression predicts: the mean, the median, a count's mean, a quantile", LOSSES)
    quantile: float = option(0.5, 'the quantile that the loss "quantile" predicts', minimum=0.001, maximum=0.999)
    decimal: str | None = option(None, "the decimal mark, for ambiguous numbers", DECIMALS)
    date_order: str | None = option(None, "the order of dates such as 01/02/2024", DATE_ORDERS)
    date_format: str | None = option(
        None, "a strptime format, for dates in an unrecognized format", accepts=_accept_any
    )

    numeric: str = option("piecewise-linear", "the layer for numbers", NUMERIC_LAYERS)
    edges: str = option("quantile", "where bins end: at quantiles, or at a tree's splits", ("quantile", "tree"))
    bins: int | None = option(None, "the maximum bin count per number", kind=int, minimum=1, maximum=1024)
    width: int | None = option(None, "the length of each feature's vector", kind=int, minimum=1, maximum=1024)
    means: bool = option(True, "add target encoding: each level's count and smoothed mean target")
    pairs: int = option(45, "the maximum number of target-encoded column pairs", maximum=45)
    crosses: int = option(0, "the maximum number of column pairs with vectors of their own", maximum=45)
    head: str = option("mlp", "the network that predicts from the vectors", HEADS)
    hidden: tuple[int, ...] | None = option(None, "the sizes of the hidden layers", accepts=_accept_any)
    members: int = option(8, 'the members of the head "ensemble"', minimum=1, maximum=256)
    networks: int | None = option(None, "the number of networks to average", kind=int, minimum=1, maximum=100)

    learning_rate: float = option(0.008, "AdamW's learning rate")
    weight_decay: float = option(0.0003, "AdamW's weight decay", maximum=100)
    dropout: float = option(0.05, "the fraction of hidden units to drop", maximum=0.99)
    shrinkage: float | None = option(None, "the L2 penalty on the levels' vectors", kind=float, maximum=1e6)
    forgetting: float = option(
        0.3, "f: a level of n rows is replaced by the unknown level with probability f/(f + n)", maximum=1e6
    )
    batch_size: int | None = option(None, "the rows in a step", kind=int, minimum=1, maximum=2**20)
    epochs: int = option(200, "the maximum number of epochs", minimum=1, maximum=10**6)
    patience: int | None = option(
        None, "the epochs without improvement that end a run", kind=int, minimum=1, maximum=10**6
    )
    validation: Any = option(
        0.1,
        "the fraction of rows held out for early stopping, or a scikit-learn splitter; 0 trains for all epochs",
        maximum=0.99,
        accepts=lambda value: hasattr(value, "split") and not isinstance(value, str),
    )
    backend: str = option("auto", "the training backend; prediction always runs on NumPy", BACKENDS)
    dtype: str = option("float32", "the precision of training", ("float32", "float64"))


def resolve_settings(options: Mapping[str, Any]) -> TableSettings:
    """Return the validated settings among `options`. None selects an option's default."""
    explicit = {
        field.name: options[field.name] for field in fields(TableSettings) if options.get(field.name) is not None
    }
    settings = TableSettings(**explicit)
    check_options(settings)
    if not isinstance(settings.date_format, str | None):
        raise InputError(f"date_format must be text such as '%Y%m%d', got {settings.date_format!r}.")
    if settings.date_format:
        check_date_format(settings.date_format)
    if "quantile" in explicit and settings.quantile != TableSettings.quantile and settings.loss != "quantile":
        raise InputError(f"{format_option('quantile')} needs {format_option('loss', 'quantile')}.")
    if settings.hidden is not None:
        settings.hidden = _validate_hidden_sizes(settings.hidden)
    return settings


def make_schema_options(settings: TableSettings) -> SchemaOptions:
    """Return the part of `settings` that preprocessing uses."""
    return SchemaOptions(
        kinds=settings.kinds,
        decimal=settings.decimal,
        date_order=settings.date_order,
        date_format=settings.date_format,
        edges=settings.edges,
        max_bin_count=settings.bins,
        max_cross_count=settings.crosses,
    )


def _validate_hidden_sizes(hidden: Any) -> tuple[int, ...]:
    if not isinstance(hidden, list | tuple):
        raise InputError(f"hidden must list the layers' sizes, such as (256, 256), got {hidden!r}.")
    return tuple(check_count(f"Each size in {format_option('hidden')}", size, 1, 16384) for size in hidden)
