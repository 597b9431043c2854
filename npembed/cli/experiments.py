"""The commands `tune` and `compare`."""

import argparse
from typing import Any

from npembed.cli.data import read_data
from npembed.cli.output import (
    add_json_option,
    add_overwrite_option,
    check_model_output,
    check_output,
    print_diagnostic,
    print_result,
    stamp_output,
)
from npembed.cli.settings import (
    add_common_options,
    add_training_options,
    check_settings_output,
    get_training_options,
    parse_value,
)
from npembed.core.errors import InputError
from npembed.graph.experiments.comparing import compare
from npembed.graph.experiments.tuning import tune
from npembed.graph.fitting import DEFAULT_MODEL
from npembed.graph.graph import SPLITS
from npembed.io.atomic import check_writable
from npembed.io.settings_file import write_settings


def add_tune(parser: argparse.ArgumentParser) -> None:
    common = add_common_options(parser)
    common.add_argument("-o", "--output", metavar="FILE", required=True, help="the best settings, for train --settings")
    common.add_argument("--save-model", metavar="FILE", help="also save the model of the best settings")
    common.add_argument("--trials", type=int, default=20, metavar="N", help="total trial count (default: 20)")
    common.add_argument(
        "--search",
        action="append",
        metavar="NAME=VALUES",
        help="such as dim=64,128 or learning_rate=0.01:0.5; may be repeated (default: ranges around the recipe)",
    )
    common.add_argument(
        "--study", metavar="FILE", help="the trial history, for resuming (default: the output path + .study)"
    )
    add_overwrite_option(parser)
    add_json_option(parser)
    add_training_options(parser)
    parser.set_defaults(run=_run_tune)


def _parse_search_space(searches: list[str]) -> dict[str, Any]:
    space: dict[str, Any] = {}
    for search in searches:
        name, separator, text = search.partition("=")
        if not separator:
            raise InputError(
                f"--search must be a list such as dim=64,128 or a range such as dim=32:256, got {search!r}."
            )
        values = tuple(map(parse_value, text.split(":"))) if ":" in text else list(map(parse_value, text.split(",")))
        space[name.replace("-", "_")] = values
    return space


def _check_model_path(options: argparse.Namespace, study: str) -> None:
    check_output(options.save_model, options.data)
    if check_writable(options.save_model) in (check_writable(options.output), check_writable(study)):
        raise InputError(f"--save-model must be a different file from -o and --study, not {options.save_model}.")
    check_model_output(argparse.Namespace(output=options.save_model, overwrite=options.overwrite), "graph")


def _run_tune(options: argparse.Namespace) -> None:
    check_output(options.output, options.data)
    check_settings_output(options, options.output)

    def report_trial(trial: Any) -> None:
        if not options.quiet:
            print_diagnostic(f"trial {trial.trial}: validation MRR {trial.valid_mrr:.4f} ({trial.outcome})")

    train_options = {
        "model": DEFAULT_MODEL,
        "progress": False if options.quiet else None,
        **get_training_options(options),
    }
    study = options.study or f"{options.output}.study"
    if check_writable(study) == check_writable(options.output):
        raise InputError(f"-o and --study must be different files, but both are {study}.")
    if options.save_model:
        _check_model_path(options, study)
    space = _parse_search_space(options.search) if options.search else None
    result = tune(
        read_data(options), trials=options.trials, space=space, study=study, on_trial=report_trial, **train_options
    )
    write_settings(options.output, result.settings)
    stamp_output(options, options.output)
    print_diagnostic(f"Saved the best settings as {options.output}. Use them with `npembed train --settings`.")
    if options.save_model:
        if result.model.interrupted:  # a partially trained model must not replace a complete one
            raise KeyboardInterrupt
        result.model.save(options.save_model)
        print_diagnostic(f"Saved the best model as {options.save_model}.")
    print_result(
        options,
        result,
        {"valid_mrr": result.valid_mrr, "settings": result.settings, "trials": result.trials.to_dicts()},
    )


def add_compare(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "low and high bound the 95% paired-bootstrap interval of a model's MRR minus the best model's."
    common = add_common_options(parser, has_multiple_models=True)
    common.add_argument("--seeds", type=int, default=3, metavar="N", help="runs of each model (default: 3)")
    common.add_argument(
        "--format", choices=("text", "csv", "latex"), default="text", help="the output format (default: text)"
    )
    common.add_argument("--split", choices=SPLITS, help="which triples to rank (default: test)")
    add_json_option(parser)
    add_training_options(parser)
    parser.set_defaults(run=_run_compare, model=None)


def _run_compare(options: argparse.Namespace) -> None:
    train_options: dict[str, Any] = get_training_options(options) | {"progress": False if options.quiet else None}
    train_options.pop("model", None)
    models = [name for names in options.models for name in names.split(",")]
    table = compare(read_data(options), models, seeds=options.seeds, split=options.split, **train_options)
    text = {"text": table.__str__, "csv": table.to_csv, "latex": table.to_latex}[options.format]()
    if options.format != "text":
        print_diagnostic(table.title)
    print_result(options, text.rstrip("\n"), {"protocol": table.title, "models": table.to_dicts()})
