"""Open text files with any encoding and compression, and normalize labels."""

import bz2
import gzip
import io
import json
import lzma
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from npembed.core.errors import InputError, format_option
from npembed.io.atomic import PathLike, expand_path

COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MISSING_VALUE_MARKERS = frozenset(
    {"", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "\\n", "?", "-", "–", "—", "."}
)


def clean_label(text: str) -> str:
    """Return `text` stripped, with no-break spaces replaced by spaces, and NFC-normalized."""
    if text.isascii():
        return text.strip()
    visible = text.strip().strip("\ufeff\u200b").strip()
    return unicodedata.normalize("NFC", visible.replace("\u00a0", " ").replace("\u202f", " "))


def normalize_file_name(path: PathLike) -> Path:
    """Return the file name of `path` in lowercase, without a compression suffix."""
    name = Path(Path(path).name.lower())
    return Path(name.stem) if name.suffix in COMPRESSIONS else name


def create_text_file(path: Path) -> TextIO:
    """Open `path` for writing UTF-8, compressed if it has a compression suffix."""
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    return opener(path, "wt", encoding="utf-8", newline="")


@contextmanager
def open_bytes(path: PathLike) -> Iterator[Any]:
    """Open `path` for reading bytes, decompressed if it has a compression suffix."""
    file_path = expand_path(path)
    if not file_path.exists() or file_path.is_dir():
        raise InputError(
            f"{path} is a directory, not a file." if file_path.is_dir() else f"There is no file at {path}."
        )
    try:
        with COMPRESSIONS.get(file_path.suffix.lower(), open)(file_path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"it is corrupt or truncated ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from error


@contextmanager
def open_text(path: PathLike, encoding: str | None = None) -> Iterator[TextIO]:
    """Open `path` as text with universal newlines. `encoding` defaults to that of the byte-order mark, or UTF-8."""
    with open_bytes(path) as file:
        try:
            text = io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)))
        except LookupError as error:
            raise InputError(f"Unknown encoding {encoding!r}. Examples are utf-8, cp1252 and utf-16.") from error
        try:
            with text:
                yield text
        except UnicodeError as error:
            context = ""
            if isinstance(error, UnicodeDecodeError):
                context = f" near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
            raise InputError(
                f"{path} is not {encoding or 'UTF-8'} text{context}. Save it as UTF-8, or pass its encoding: "
                f"{format_option('encoding', 'cp1252')} decodes most files from Windows."
            ) from error
