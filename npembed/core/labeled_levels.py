"""The level vectors of a table model's column, in the form that `export` and the plots take."""

from collections.abc import Callable
from typing import Any, NamedTuple

from npembed.core.arrays import Array
from npembed.core.errors import InputError, format_option


class LabeledLevels(NamedTuple):
    """A column's levels as text, their (level_count, width) vectors, and each level's training row count."""

    labels: list[str]
    vectors: Array
    counts: list[int]


def get_labeled_levels(model: Any, column: str | int | None) -> LabeledLevels | None:
    """Return the levels of `column` if `model` is a table model, and otherwise None."""
    try:
        get_levels: Callable[[str | int | None], LabeledLevels] = model.labelled_vectors
    except AttributeError:
        if column is None:
            return None
        raise InputError(f"{format_option('column')} is for table models, but {column!r} was given. Omit it.") from None
    return get_levels(column)
