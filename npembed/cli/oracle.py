"""`npembed check`: test an implementation, write test vectors, or verify the outputs for them."""

import argparse
import contextlib
import sys
from typing import Any

from npembed.cli.importing import import_function
from npembed.cli.output import add_json_option, print_result
from npembed.core.errors import InputError
from npembed.models import make_model
from npembed.oracle import Report, check, check_model, judge, write_vectors
from npembed.oracle.dtypes import UNIT_ROUNDOFFS
from npembed.oracle.libraries import LIBRARIES
from npembed.oracle.references import REFERENCE_FACTORIES

_FUNCTION_OPTIONS = ("gradient", "tails", "heads", "library", "unbatched", "shapes")
_CASE_OPTIONS = ("model", "set", "dtype", "dims", "seed")


def add_check(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 0 if every case passes, 1 on a mismatch and 2 if nothing could be checked."
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("function", nargs="?", help="the function to run and test, as FILE.py:NAME or MODULE:NAME")
    mode.add_argument("--laws", action="store_true", help="test the invariants of --model, such as mymodule:MyModel")
    mode.add_argument("--write-vectors", metavar="FILE", help="write test vectors for a kernel in another language")
    mode.add_argument("--judge", nargs=2, metavar=("VECTORS", "ANSWERS"), help="verify that kernel's outputs")
    parser.add_argument(
        "--model", help=f"the reference: a model such as transh, {', '.join(REFERENCE_FACTORIES)}, or a custom function"
    )
    parser.add_argument(
        "--shapes",
        nargs="+",
        metavar="SHAPE",
        help="the shape of each argument of a custom reference, such as batch,dim dim,4",
    )
    parser.add_argument(
        "--set",
        action="append",
        metavar="NAME=VALUE",
        help="an option of the reference, such as norm=l1, penalty=n3 or margin=2",
    )
    parser.add_argument("--gradient", metavar="FUNCTION", help="its gradient: a function, or autodiff")
    parser.add_argument("--tails", metavar="FUNCTION", help="its form that scores all candidate tails")
    parser.add_argument("--heads", metavar="FUNCTION", help="its form that scores all candidate heads")
    parser.add_argument("--dtype", choices=UNIT_ROUNDOFFS, help="default: that of its result, or float32 for vectors")
    parser.add_argument("--library", choices=LIBRARIES, help="its array library (default: detected)")
    parser.add_argument("--dims", type=int, nargs="+", metavar="DIM", help="the sizes to test")
    parser.add_argument("--unbatched", action="store_true", default=None, help="it takes one example at a time")
    parser.add_argument("--seed", type=int, help="the seed of the random inputs (default: 0)")
    add_json_option(parser)
    parser.set_defaults(run=_run_check)


def _reject_options(options: argparse.Namespace, names: tuple[str, ...], mode: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise InputError(f"--{name} cannot be combined with {mode}.")


def _parse_settings(options: argparse.Namespace) -> dict[str, Any]:
    if options.model is None:
        raise InputError("--model is required. Name the reference, such as --model transh.")
    values = {name: getattr(options, name) for name in ("dtype", "dims", "seed")}
    settings = {name: value for name, value in values.items() if value is not None}
    for pair in options.set or ():
        name, separator, text = pair.partition("=")
        if not separator or name in (*vars(options), "fn", "path", "batched"):
            raise InputError(f"--set takes an option of {options.model} as NAME=VALUE, not {pair!r}.")
        try:
            settings[name.replace("-", "_")] = int(text) if text.isdecimal() else float(text)
        except ValueError:
            settings[name.replace("-", "_")] = text
    return settings


def _run_write_vectors(options: argparse.Namespace) -> int:
    _reject_options(options, _FUNCTION_OPTIONS, "--write-vectors")
    path = options.write_vectors
    case_count = write_vectors(path, options.model, **_parse_settings(options))
    print_result(options, f"Wrote {case_count} cases to {path}.", {"file": path, "cases": case_count})
    return 0


def _check_invariants(options: argparse.Namespace) -> Report:
    _reject_options(options, (*_FUNCTION_OPTIONS, "dtype"), "--laws")
    settings = _parse_settings(options)
    dim, *extra_dims = settings.pop("dims", [None])
    if extra_dims:
        raise InputError(f"--laws takes one size in --dims, not {1 + len(extra_dims)}.")
    seed = settings.pop("seed", 0)
    return check_model(make_model(options.model, **settings), dim=dim, seed=seed)


def _check_function(options: argparse.Namespace) -> Report:
    settings = _parse_settings(options)
    for name in ("gradient", "tails", "heads"):
        specifier = getattr(options, name)
        if specifier is not None:
            settings[name] = (
                specifier if specifier == "autodiff" else import_function(specifier, beside=options.function)
            )
    reference = options.model
    if options.shapes or ":" in reference:
        reference = import_function(reference, beside=options.function)
    if options.shapes:
        settings["shapes"] = [_parse_shape(text) for text in options.shapes]
    fn = import_function(options.function)
    return check(fn, reference, library=options.library, batched=not options.unbatched, **settings)


def _parse_shape(text: str) -> list[int | str]:
    return [int(axis) if axis.isdecimal() else axis for axis in text.split(",") if axis]


def _run_check(options: argparse.Namespace) -> int:
    if options.write_vectors is not None:
        return _run_write_vectors(options)
    if options.judge:
        _reject_options(
            options, _FUNCTION_OPTIONS + _CASE_OPTIONS, "--judge, which reads all settings from the test vectors"
        )
        report = judge(*options.judge)
    else:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is reserved for the report
            report = _check_invariants(options) if options.laws else _check_function(options)
    print_result(options, report, report.to_dict())
    return 0 if report.ok else 1
