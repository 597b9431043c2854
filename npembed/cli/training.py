"""The command `train`."""

import argparse
from pathlib import Path
from typing import Any

from npembed.cli.data import read_data
from npembed.cli.model_loading import load_model
from npembed.cli.output import (
    add_json_option,
    add_overwrite_option,
    check_model_output,
    check_output,
    print_diagnostic,
    print_result,
    stamp_output,
)
from npembed.cli.settings import add_common_options, add_training_options, check_settings_output, get_training_options
from npembed.core.errors import InputError
from npembed.core.progress import defer_interrupts
from npembed.graph.experiments.holdout import is_unsplit, train_and_evaluate
from npembed.graph.experiments.seeds import repeat
from npembed.graph.fitting import DEFAULT_MODEL, train
from npembed.graph.graph import Graph
from npembed.graph.ranking.metrics import Evaluation
from npembed.graph.reading.auxiliary_files import read_nodes, read_types
from npembed.graph.reasoning.reasoner import FACTS_REQUIRED_MESSAGE, NAME
from npembed.graph.splitting import drop_constant_times
from npembed.graph.trained import TrainedModel, get_untrained_fact_count
from npembed.graph.training.incremental import grow
from npembed.io.atomic import expand_path
from npembed.io.settings_file import write_settings


def add_train(parser: argparse.ArgumentParser) -> None:
    common = add_common_options(parser)
    common.add_argument(
        "--nodes", "--names", metavar="FILE", help="a table such as id, name, kind, to store with the model"
    )
    common.add_argument("-o", "--output", metavar="FILE", help="where to save the model")
    add = parser.add_argument
    add_overwrite_option(parser)
    add("--types", metavar="FILE", help="entity types, if --nodes has none")
    add("--no-facts", action="store_true", help="omit the training and validation facts from the file")
    add("--no-evaluate", action="store_true", help="skip evaluation, and the holdout run for a single file")
    add("--pretrained", metavar="FILE", help="initialize entities from word2vec text or a table of vectors")
    add("--grow", metavar="FILE", help="add DATA's facts, entities and relations to this model")
    add("--freeze", action="store_true", help="do not update the vectors from --grow or --pretrained")
    add("--checkpoint", metavar="FILE", help="save the training state here periodically")
    add("--resume", action="store_true", help="resume from the checkpoint, if it exists")
    add("--save-settings", metavar="FILE", help="write every setting, for --settings to repeat the run")
    add("--seeds", type=int, metavar="N", help="report mean and standard deviation over N seeds, and save no model")
    add_json_option(parser)
    add_training_options(parser)
    parser.set_defaults(run=_run_train)


def _check_train_options(options: argparse.Namespace) -> None:
    for name in ("output", "grow", "save_settings", "no_facts", "no_evaluate", "checkpoint", "resume"):
        if options.seeds is not None and getattr(options, name):
            raise InputError(f"--seeds reports metrics and saves no model. Omit --{name.replace('_', '-')}.")
    if options.seeds is None and not options.output:
        raise InputError("An output path for the model is required. Give -o FILE.")
    if options.freeze and not (options.grow or options.pretrained):
        raise InputError("--freeze requires --grow FILE or --pretrained FILE.")
    outputs = [path for path in (options.output, options.checkpoint, options.save_settings) if path]
    if len({Path(path).resolve() for path in outputs}) < len(outputs):
        raise InputError("-o, --checkpoint and --save-settings must be different files.")
    for path in outputs:
        check_output(path, options.data, options.nodes, options.types, options.pretrained)
    if options.output:
        check_model_output(options, "graph")
    check_settings_output(options, options.save_settings)


def _read_node_files(options: argparse.Namespace, graph: Graph) -> tuple[dict[str, str], dict[str, Any]]:
    labels = {*graph.entities, *graph.relations} if options.nodes or options.types else set()
    names, types = read_nodes(options.nodes, labels, options.encoding, print_diagnostic) if options.nodes else ({}, {})
    return names, read_types(options.types, labels, options.encoding) if options.types else types


def _grow_model(options: argparse.Namespace, graph: Graph, train_options: dict[str, Any]) -> TrainedModel:
    base_model = load_model(options.grow, options)
    if train_options.pop("model", base_model.name) != base_model.name or train_options.keys() & {
        "recipe",
        "pretrained",
        "relations",
    }:
        raise InputError(
            f"--grow keeps the {base_model.name} model and its settings. Omit --model, --recipe, --relation and "
            "--pretrained."
        )
    if base_model.uses_time:
        base_model.add_facts(graph)
        return base_model
    return grow(base_model, graph, **train_options)


def _fit_model(
    options: argparse.Namespace, graph: Graph, train_options: dict[str, Any]
) -> tuple[TrainedModel, Evaluation | None]:
    if options.grow:
        return _grow_model(options, graph, train_options), None
    train_options = {"model": DEFAULT_MODEL, **train_options}
    if options.no_evaluate:
        return train(graph, **train_options), None
    trained, evaluation = train_and_evaluate(graph, **train_options)
    if trained.interrupted:
        return trained, evaluation
    if evaluation is None and is_unsplit(graph):
        facts = "later events with known entities" if graph.times else "triples"
        scope = "every fact" if graph.times else "all of them"
        print_diagnostic(f"Too few {facts} can be held out for evaluation. The model was trained on {scope}.")
    elif evaluation is None:
        print_diagnostic("Every held-out triple has a label that is not in train, so no metrics can be computed.")
    elif is_unsplit(graph):
        method = "chronological" if graph.times else "random"
        print_diagnostic(
            f"The metrics are from a holdout run on a {method} split. The saved model was then trained on every fact."
        )
    return trained, evaluation


def _save_model(options: argparse.Namespace, trained: TrainedModel, train_options: dict[str, Any]) -> str:
    path: str = options.output
    if trained.interrupted and expand_path(path).exists():
        path = f"{path}.interrupted"  # a partially trained model must not replace a complete one
    trained.save(path, include_facts=not options.no_facts)
    if untrained_count := get_untrained_fact_count(trained):
        print_diagnostic(
            f"Interrupted. {path} is the holdout run's model, from epoch {trained.epoch}. It stores every fact, "
            f"but was not trained on the {untrained_count:,} that were held out."
        )
    elif trained.interrupted:
        description = (
            f"the reasoner's {trained.name} embedding alone"
            if train_options.get("model") == NAME != trained.name
            else ""
        )
        print_diagnostic(
            f"Interrupted. {path} is {description or 'the best model so far'}, from epoch {trained.epoch}."
        )
    if options.save_settings and train_options.get("model", trained.name) == trained.name:
        extra_settings: dict[str, Any] = {
            name: train_options[name] for name in ("relations", "vectors") if name in train_options
        }
        write_settings(options.save_settings, {"model": trained.name, **trained.settings, **extra_settings})
        stamp_output(options, options.save_settings)
    return path


def _run_train(options: argparse.Namespace) -> int:
    _check_train_options(options)
    train_options: dict[str, Any] = get_training_options(options) | {"progress": not options.quiet}
    train_options |= {
        name: getattr(options, name)
        for name in ("pretrained", "freeze", "checkpoint", "resume")
        if getattr(options, name)
    }
    if options.no_facts and train_options.get("model") == NAME:
        raise InputError(f"{FACTS_REQUIRED_MESSAGE} Omit --no-facts.")
    graph = read_data(options)
    graph = graph if options.grow else drop_constant_times(graph)  # a forecaster can grow by one day's events
    train_options["nodes"] = _read_node_files(options, graph)
    if options.seeds is not None:
        seed_summary = repeat(graph, train_options.pop("model", DEFAULT_MODEL), seeds=options.seeds, **train_options)
        print_result(options, seed_summary, {"protocol": seed_summary.title, "metrics": seed_summary.to_dicts()})
        return 0
    with defer_interrupts():  # until the model is saved
        trained, evaluation = _fit_model(options, graph, train_options)
        path = _save_model(options, trained, train_options)
    report = {"model": trained.name, "file": path, "epoch": trained.epoch}
    print_result(options, evaluation or trained, report | (evaluation.to_dict() if evaluation else {}))
    return 130 if trained.interrupted else 0
