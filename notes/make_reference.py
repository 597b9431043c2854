"""Generate reference.md from the code: `python -m notes.make_reference`."""

import importlib
import inspect
import re
from dataclasses import fields
from pathlib import Path

import npembed
from npembed.cli import COMMANDS
from npembed.core import losses
from npembed.graph.options import describe_options
from npembed.graph.recipes.resolve import resolve_recipe
from npembed.graph.recipes.size import GraphSize
from npembed.graph.settings import TrainingSettings

PAGE = Path(__file__).with_name("reference.md")
MODULES = (
    "npembed",
    "npembed.functional",
    "npembed.graph.tasks",
    "npembed.plot",
    "npembed.models",
    "npembed.oracle",
    "npembed.tabular",
)
ESTIMATORS = ("EmbeddingClassifier", "EmbeddingRegressor", "EntityEncoder")
CLASSES_WITH_METHODS = ("Predictor", "Embedding", "Reasoner", "Forecaster", "Model", *ESTIMATORS)
# A method is listed if its docstring has an example, or if it is named here.
METHODS_WITHOUT_EXAMPLE = ("Model.score", "Model.vjp", "Predictor.score", "Predictor.predict_many")
# The other parameters of these are internal.
DOCUMENTED_PARAMETERS = {
    "Reasoner": (),
    "Forecaster": (),
    "export": ("embedding", "path", "column", "what", "format", "by_name"),
}
# These pages describe a module's functions and classes, so the reference has only their signatures.
DESCRIBING_PAGES = {
    "npembed.plot": "[plots](export.md#plots)",
    "npembed.models": "[the models](models/README.md) and [adding a model](adding-a-model.md)",
    "npembed.oracle": "[the oracle](oracle.md)",
    "npembed.tabular": "[table layers](table-layers.md)",
}
# The shapes of UMLS, FB15k-237 and WN18RR.
SIZES = {
    "small": GraphSize(135, 46, 5216),
    "dense": GraphSize(14505, 237, 272115),
    "sparse": GraphSize(40559, 11, 86835),
}
INTRODUCTION = """# Reference

Public names, with their arguments and defaults. `help(npembed.train)` and `npembed train --help` give the details.
Names not listed here or shown on another page may change. `python -m notes.make_reference` generates this page."""


def get_public_members(module_name):
    """Return a module's public functions and classes, by name."""
    module = importlib.import_module(module_name)
    names = dir(module) if "__dir__" in vars(module) else module.__all__
    members = {name: getattr(module, name) for name in sorted(names, key=str.lower) if not name.startswith("_")}
    return {name: value for name, value in members.items() if inspect.isclass(value) or inspect.isfunction(value)}


def has_example(function):
    return ">>>" in (function.__doc__ or "")


def get_public_methods(cls):
    """Return the documented methods of `cls`, including inherited ones, by name."""
    return {
        name: method
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if method.__module__.startswith("npembed")
        and (has_example(method) or method.__qualname__ in METHODS_WITHOUT_EXAMPLE)
    }


def get_parameters(name, value):
    """Return the documented parameters of the function or class `value`, without annotations."""
    if inspect.isclass(value) and issubclass(value, Exception):
        return []
    parameters = inspect.signature(value).parameters
    names = DOCUMENTED_PARAMETERS.get(name, parameters)
    return [parameters[key].replace(annotation=inspect.Parameter.empty) for key in names if key != "self"]


def format_signature(name, value, parameters=None):
    """Return a list item with the signature."""
    if parameters is None:
        parameters = get_parameters(name, value)
    signature = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))
    if DOCUMENTED_PARAMETERS.get(name) == ():
        signature = ""
    return f"- `{name}{signature}`"


def format_entry(name, value, parameters=None):
    """Return a list item with the signature and the docstring's first paragraph."""
    summary = " ".join(inspect.getdoc(value).split("\n\n")[0].split())
    return f"{format_signature(name, value, parameters)}\n  {summary}"


def format_methods(prefix, methods, excluded_methods=()):
    return [
        format_entry(f"{prefix}.{name}", method) for name, method in methods.items() if method not in excluded_methods
    ]


def format_estimators(estimators):
    """Return the subsection on `estimators`, which lists their shared parameters and methods once."""
    parameters = {name: get_parameters(name, cls) for name, cls in estimators.items()}
    methods = {name: get_public_methods(cls) for name, cls in estimators.items()}
    shared_parameters = [
        parameter for parameter in parameters[ESTIMATORS[0]] if all(parameter in other for other in parameters.values())
    ]
    shared_methods = {
        name: method
        for name, method in methods[ESTIMATORS[0]].items()
        if all(other.get(name) is method for other in methods.values())
    }
    entries = format_methods("estimator", shared_methods)
    for name, cls in estimators.items():
        specific_parameters = [parameter for parameter in parameters[name] if parameter not in shared_parameters]
        settings = inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD)
        entries.append(format_entry(name, cls, [*specific_parameters, settings]))
        entries += format_methods(name, methods[name], shared_methods.values())
    introduction = (
        f"All three have the methods listed under `estimator`, and these `settings`: "
        f"`{', '.join(map(str, shared_parameters))}`."
    )
    return f"### Estimators\n\n{introduction}\n\n" + "\n".join(entries)


def format_module(module_name):
    members = get_public_members(module_name)
    estimators = {name: members.pop(name) for name in ESTIMATORS if name in members}
    predictor_methods = get_public_methods(npembed.Predictor).values()
    pages = DESCRIBING_PAGES.get(module_name)
    format_member = format_signature if pages else format_entry
    entries = [f"See {pages}.\n"] if pages else []
    for name, value in members.items():
        entries.append(format_member(name, value))
        if name in CLASSES_WITH_METHODS:
            entries += format_methods(name, get_public_methods(value), () if name == "Predictor" else predictor_methods)
    section = f"## `{module_name}`\n\n" + "\n".join(entries)
    return f"{section}\n\n{format_estimators(estimators)}" if estimators else section


def format_losses():
    entries = [
        format_signature(name, function)
        for name, function in inspect.getmembers(losses, inspect.isfunction)
        if function.__module__ == losses.__name__ and name.endswith("_vjp") and not name.startswith("_")
    ]
    introduction = "Each returns one loss per example, and a pullback. [Losses](models/losses.md) has the formulas."
    return f"## `{losses.__name__}`\n\n{introduction}\n\n" + "\n".join(entries)


def format_commands():
    rows = "\n".join(f"| `npembed {name}` | {summary} |" for name, (_, summary) in COMMANDS.items())
    return f"## Commands\n\n| Command | Purpose |\n| --- | --- |\n{rows}"


def format_training_options():
    defaults = [resolve_recipe("complex", "default", size, {})[1] for size in SIZES.values()]
    lines = ["| Option | Default | Meaning |", "| --- | --- | --- |"]
    for setting in fields(TrainingSettings):
        values = [f"`{getattr(settings, setting.name)}`" for settings in defaults]
        default = values[0] if len(set(values)) == 1 else ", ".join(values)
        lines.append(f"| `{setting.name}` | {default} | {describe_options()[setting.name]} |")
    introduction = (
        "The defaults of the default model and [recipe](training.md#recipes). "
        f"Three values are for these kinds of graph: {', '.join(SIZES)}."
    )
    lines += ["", "These apply only to some models:", "", "| Option | Meaning |", "| --- | --- |"]
    lines += [
        f"| `{name}` | {text} |" for name, text in describe_options().items() if not hasattr(TrainingSettings, name)
    ]
    return f"## Options of `train`\n\n{introduction}\n\n" + "\n".join(lines)


def render_page():
    sections = [INTRODUCTION, format_commands(), format_training_options(), *map(format_module, MODULES)]
    return "\n\n".join([*sections, format_losses()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
