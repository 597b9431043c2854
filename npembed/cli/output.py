"""Write results to standard output or to the -o file, and diagnostics to standard error.

A command that writes rows calls `add_rows_options`, then `check_rows_output` before its work, and `emit_rows` or
`write_rows` after it.
"""

import argparse
import json
import os
import sys
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from npembed.core.errors import InputError, escape_control_chars
from npembed.core.results import Results
from npembed.io.atomic import check_writable, expand_path
from npembed.io.delimited.writing import write_csv
from npembed.io.formats import detect_format_by_name
from npembed.io.model_file import is_model_file, read_model_kind
from npembed.io.sources.directories import list_input_files
from npembed.io.table_reader import format_count
from npembed.io.text import normalize_file_name

_STAMP_MODULUS = 10_000  # microseconds, so a stamp changes the modification time by less than 10 ms


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_rows_options(parser: argparse.ArgumentParser) -> None:
    """Add -o, --overwrite and --json."""
    parser.add_argument("-o", "--output", metavar="CSV", help="write the rows to this .csv or .tsv file")
    add_overwrite_option(parser)
    add_json_option(parser)


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    """Add --overwrite, for `check_replaceable`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an output file that this command did not write"
    )
    parser.set_defaults(writer=parser.prog)


def print_result(options: argparse.Namespace, text: object, json_result: dict[str, Any]) -> None:
    """Print `json_result` if --json is given, and otherwise `text`."""
    print(json.dumps(json_result) if options.json else "\n".join(map(escape_control_chars, str(text).split("\n"))))


def print_diagnostic(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    print(escape_control_chars(message), file=sys.stderr)


def check_output(path: str, *inputs: str | None) -> None:
    """Reject an output `path` that is not writable or is one of `inputs`."""
    target = check_writable(path)
    if not target.exists():
        return
    for source in (expand_path(name) for name in inputs if name):
        if any(target.samefile(file) for file in list_input_files(source)):
            raise InputError(f"{path} is also an input of this command. Choose another output file.")


def check_rows_output(options: argparse.Namespace, *inputs: str | None) -> None:
    """Reject an -o that has another format's suffix, or would replace an input, a model or a user's file."""
    path = options.output
    if not path:
        return
    check_output(path, *inputs)
    if is_model_file(path):
        raise InputError(f"{path} is a model file, and -o writes rows of text. Choose another name.")
    if format_name := detect_format_by_name(path):
        raise InputError(f"{path} has the suffix of {format_name}, but -o writes rows of text. Name it .csv or .tsv.")
    check_replaceable(options, options.output)


def check_replaceable(options: argparse.Namespace, path: str) -> None:
    """Reject a `path` that exists, unless --overwrite is given or `stamp_output` marked it as this command's."""
    target = expand_path(path)
    is_nonempty = target.exists() and target.stat().st_size > 0
    if is_nonempty and not options.overwrite and not _is_stamped(target, options.writer):
        raise InputError(
            f"{path} exists, and is not an unmodified output of `{options.writer}`. "
            "Choose another name, or give --overwrite."
        )


def check_model_output(options: argparse.Namespace, kind: str) -> None:
    """Reject an -o that exists and is not a model of `kind`. --overwrite allows a model of the other kind."""
    target = expand_path(options.output)
    if not target.is_file() or not target.stat().st_size:
        return
    if not is_model_file(target):
        raise InputError(f"{options.output} exists and is not a model file. Choose another name.")
    if not options.overwrite and (existing_kind := read_model_kind(target)) != kind:
        contents = f"a {existing_kind} model" if existing_kind else "no readable model"
        raise InputError(
            f"{options.output} contains {contents}, and this command writes a {kind} model. "
            "Choose another name, or give --overwrite."
        )


def write_rows(
    options: argparse.Namespace, names: Sequence[str], rows: Iterable[Iterable[Any]], separator: str = ","
) -> None:
    """Write `rows` under the header `names` to the -o file or standard output, with reversible escaping."""
    if not options.output:
        write_csv(sys.stdout, names, rows, separator)
        return
    if normalize_file_name(options.output).suffix in (".tsv", ".tab"):
        separator = "\t"
    write_csv(options.output, names, rows, separator)
    stamp_output(options, options.output)


def emit_rows(options: argparse.Namespace, rows: Results[Any], json_result: dict[str, Any], prefix: str = "") -> None:
    """Print `prefix`, and then print `rows` or write them to the -o file."""
    if options.output:
        write_rows(options, rows.columns, (row.values() for row in rows.to_dicts()))
        print_result(
            options,
            f"{prefix}Wrote {format_count(len(rows), 'row')} to {escape_control_chars(options.output)}.",
            json_result,
        )
    else:
        print_result(options, f"{prefix}{rows}", json_result)


# A header cannot distinguish a command's output from user data, and CSV has no metadata field. The signature is
# therefore stored in the last digits of the modification time, which editing or copying the file resets.


def _compute_signature(path: Path, writer: str) -> int:
    checksum = zlib.crc32(f"{writer} {path.stat().st_size}".encode())
    return 1 + checksum % (_STAMP_MODULUS - 1)  # never 0, the value on a low-resolution clock


def stamp_output(options: argparse.Namespace, output_path: str) -> None:
    """Mark the file at `output_path` as this command's output."""
    path = expand_path(output_path)
    status = path.stat()
    microseconds = status.st_mtime_ns // 1000
    microseconds -= (microseconds - _compute_signature(path, options.writer)) % _STAMP_MODULUS
    os.utime(path, ns=(status.st_atime_ns, microseconds * 1000))


def _is_stamped(path: Path, writer: str) -> bool:
    return path.stat().st_mtime_ns // 1000 % _STAMP_MODULUS == _compute_signature(path, writer)
