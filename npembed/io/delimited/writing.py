"""Write CSV with fields escaped so that a spreadsheet does not evaluate them."""

import csv
import os
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from npembed.io.atomic import PathLike, write_atomically
from npembed.io.delimited.escaping import escape_field
from npembed.io.text import create_text_file


def write_csv(
    target: PathLike | TextIO, names: Sequence[str] | None, rows: Iterable[Iterable[Any]], separator: str = ","
) -> None:
    """Write the header `names`, unless None, and `rows`. A path is written atomically and compressed by suffix."""
    if isinstance(target, str | os.PathLike):
        with write_atomically(target) as temporary, create_text_file(temporary) as file:
            write_csv(file, names, rows, separator)
        return
    writer = csv.writer(target, delimiter=separator, lineterminator="\n")
    if names is not None:
        writer.writerow(map(escape_field, names))
    for row in rows:
        writer.writerow(escape_field(field) if isinstance(field, str) else field for field in row)
