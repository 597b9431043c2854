"""Create and save figures without a display or pyplot's global state."""

import io
from functools import partial
from pathlib import Path
from typing import Any

from npembed.core.errors import InputError, escape_control_chars, import_optional
from npembed.io.atomic import PathLike, check_writable, write_atomically

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
# The Okabe-Ito palette, which is distinguishable with color blindness.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GRAY = "#999999"
LITERAL_TEXT = {"parse_math": False, "usetex": False}  # otherwise "$5 to $10" would be typeset as a formula


def check_image_output(path: PathLike | None) -> None:
    """Check that matplotlib is installed, and that `path` is writable and has an image suffix."""
    import_optional("matplotlib", "plot")
    if path is not None:
        if Path(path).suffix.lower() not in IMAGE_SUFFIXES:
            raise InputError(f"The image path must end in one of {', '.join(IMAGE_SUFFIXES)}, got {path}.")
        check_writable(path)


def check_type(value: object, expected_type: type, description: str) -> None:
    if not isinstance(value, expected_type):
        raise InputError(f"This plot requires {description}, got {type(value).__name__}.")


def create_figure(width: float, height: float) -> Any:
    """Create a figure of `width` by `height` inches."""
    figure = import_optional("matplotlib.figure", "plot").Figure((width, height), dpi=130, layout="constrained")
    import_optional("matplotlib.backends.backend_agg", "plot").FigureCanvasAgg(figure)
    figure._repr_png_ = partial(_render_png, figure)  # displays in a notebook without pyplot
    return figure


def _render_png(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def save_figure(figure: Any, path: PathLike | None) -> Any:
    """Save `figure` atomically unless `path` is None, and return it."""
    if path is not None:
        # An SVG keeps its text as text, so that the viewer's fonts draw any script.
        with (
            write_atomically(path) as temporary,
            import_optional("matplotlib", "plot").rc_context({"svg.fonttype": "none"}),
        ):
            figure.savefig(temporary, format=Path(path).suffix[1:].lower())
    return figure


def truncate_label(label: object, max_length: int) -> str:
    """Truncate `label` to `max_length` characters in the middle, since paths and URIs differ at their ends."""
    text = escape_control_chars(str(label))
    return text if len(text) <= max_length else f"{text[: max_length // 3]}…{text[max_length // 3 + 1 - max_length :]}"


def add_legend(figure: Any, entries: dict[str, Any], location: str, **options: Any) -> None:
    """Add a legend outside the axes. `entries` maps each label to its artist."""
    # Texts are set afterwards, as matplotlib may skip one that starts with an underscore.
    legend = figure.legend(entries.values(), ["."] * len(entries), loc=f"outside {location}", frameon=False, **options)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set(text=truncate_label(label, 36), **LITERAL_TEXT)
