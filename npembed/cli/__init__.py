"""The `npembed` command. A command's module is imported only when it runs, which keeps start-up short.

May import: core, graph, io, loading, models, oracle, plot, preprocessing, tabular.
"""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from npembed.core.errors import ON_COMMAND_LINE, InputError, make_unknown_name_error
from npembed.core.progress import STOP_SIGNALS
from npembed.io.cache import create_private_cache_directory

# name: (module, summary). The module has `add_<name>(parser)`, which ends with `parser.set_defaults(run=...)`.
COMMANDS = {
    "train": ("training", "train a model on a graph"),
    "compare": ("experiments", "compare models over seeds, with confidence intervals for the differences"),
    "tune": ("experiments", "search for the best settings on validation data"),
    "evaluate": ("evaluating", "rank held-out triples"),
    "predict": ("queries", "predict tails, heads, relations or a relation's missing links"),
    "explain": ("reasoning", "list the rules and facts that support a reasoner's prediction"),
    "audit": ("reasoning", "list the facts most likely to be incorrect"),
    "score": ("queries", "score a file of complete triples"),
    "similar": ("queries", "list an entity's nearest neighbors"),
    "rules": ("rules", "mine Horn rules, and the new facts they imply"),
    "info": ("data", "describe a graph or a model file"),
    "split": ("data", "split one file into train, valid and test"),
    "export": ("export", "write embedding vectors for other tools"),
    "plot": ("export", "draw learning curves, an entity map, quality by relation, or an explanation"),
    "table": ("table", "entity embeddings for tables: fit, predict, evaluate, transform"),
    "check": ("oracle", "test a custom implementation against the float64 reference"),
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse_known_args(self, args=None, namespace=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        parsed, extra = super().parse_known_args(args, namespace)
        if flags := [argument for argument in extra if argument.startswith("--")]:
            raise make_unknown_name_error("option", flags[0].partition("=")[0], list(self._option_string_actions))
        return parsed, extra


def _build_parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    from npembed import __version__

    parser = _ArgumentParser(
        prog="npembed",
        description="Embeddings for knowledge graphs and tables.",
        epilog="Example: npembed train family --model transh -o family.npembed",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    if not arguments[0].startswith("-") and arguments[0] not in COMMANDS:
        raise make_unknown_name_error("command", arguments[0], COMMANDS)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if name == arguments[0]:
            getattr(importlib.import_module(f"npembed.cli.{module}"), f"add_{name}")(command)
            if "--model" not in command._option_string_actions and name not in ("split", "table", "plot"):
                add_custom_model_option(command)
    return parser


def add_custom_model_option(parser: argparse.ArgumentParser) -> None:
    """Add --model to a command that loads a model file. `main` imports the class that it names."""
    help_text = "the class of the file's model, if it is a custom model"
    parser.add_argument("--model", dest="custom_model", metavar="MODULE:CLASS", help=help_text)


def _enable_compilation_cache() -> None:
    """Enable JAX's compilation cache. JAX executes cached code, so the directory must be private to the user."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (directory := create_private_cache_directory("jax")):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**28))


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Invalid input prints a short message and returns 2."""
    arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if argv is None:  # process-wide state is changed only when npembed is the entry point
        _enable_compilation_cache()
        for signal_number in STOP_SIGNALS:  # unwind the stack like Ctrl-C, which removes partial files
            if signal.getsignal(signal_number) is signal.SIG_DFL:
                signal.signal(signal_number, signal.default_int_handler)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    context_token = ON_COMMAND_LINE.set(True)
    try:
        if any(argument.startswith("--model") for argument in arguments):
            from npembed.cli.importing import register_models

            arguments = register_models(arguments)
        options = _build_parser(arguments).parse_args(arguments)
        return options.run(options) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError, MemoryError) as error:
        print(f"npembed: {InputError(str(error) or 'out of memory')}", file=sys.stderr)  # escapes control codes
        return 2
    except KeyboardInterrupt:
        print("npembed: interrupted", file=sys.stderr)
        return 130
    finally:
        ON_COMMAND_LINE.reset(context_token)
