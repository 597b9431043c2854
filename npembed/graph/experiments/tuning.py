"""Search for settings on validation data, with Optuna."""

import json
import zlib
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack, cast

from npembed.core.errors import DivergenceError, InputError, import_optional
from npembed.core.results import Results
from npembed.graph.experiments import spaces
from npembed.graph.experiments.holdout import ensure_holdout, is_unsplit
from npembed.graph.experiments.search import TrialSearch, get_best_epoch, open_study
from npembed.graph.fitting import GRADIENT_FITTER, get_fitter, train
from npembed.graph.labels import compute_relation_mask, restrict_to_static_graph
from npembed.graph.options import TrainOptions
from npembed.graph.reading.read import read_graph
from npembed.graph.recipes.resolve import resolve_recipe
from npembed.graph.recipes.size import GraphSize
from npembed.graph.settings import MACHINE_OPTIONS
from npembed.io.atomic import PathLike
from npembed.models import Model


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`. `train(graph, **tuning.settings)` repeats the best trial, to rounding.

    `trials` are best first. Each has its number, its `valid_mrr`, its `outcome` ("complete", or "pruned" if it
    underperformed or diverged), and a field for each searched option.
    """

    settings: dict[str, Any]
    valid_mrr: float
    trials: Results[Any]
    _get_model: Callable[[], Any] = field(compare=False)

    @cached_property
    def model(self) -> Any:
        """The model of the best settings.

        It is the best trial's own, unless that trial ran in an earlier call or `tune` had to split the graph. Then the
        first access trains it: in the second case on every fact, for the trial's best number of epochs.
        """
        return self._get_model()

    def __repr__(self) -> str:
        return repr(self.trials)

    def _repr_html_(self) -> str:
        return self.trials._repr_html_()


def tune(
    graph: Any,
    model: str | Model,
    recipe: str = "default",
    *,
    trials: int = 20,
    space: spaces.SearchSpace | None = None,
    study: PathLike | None = None,
    on_trial: Callable[[Any], object] | None = None,
    **options: Unpack[TrainOptions],
) -> Tuning:
    """Search for the settings with the best validation MRR. Test triples are never read.

    Trials train concurrently, in rounds of four. A trial's options and its pruning depend only on earlier rounds, so
    the result depends neither on the number of workers nor on where a study was resumed.

    Args:
        graph: Anything that `read_graph` reads.
        model: As for `train`, as `recipe` is. The first trial has the recipe's values wherever `space` contains them.
        trials: The total number of trials, including those already in `study`.
        space: For each option to search, a list of values or a (low, high) range. By default it is the learning rate,
            the penalty weight, the initial scale and, where in use, the margin and the weight of relation prediction.
        study: A file that stores the trials, from which a later call resumes.
        on_trial: Called with each finished trial.
        **options: Options of `train`, which stay fixed.

    Returns:
        A `Tuning`, whose `model` is trained with the best settings.

    Raises:
        InputError: If there is nothing to search, a value in `space` is not allowed, or `study` is of another search.

    Example:
        >>> import npembed
        >>> tuning = npembed.tune("family", "distmult", trials=2, space={"dim": [4, 8]}, epochs=1)
        >>> tuning.settings["dim"] in (4, 8)
        True
    """
    optuna = import_optional("optuna", "tune")
    if get_fitter(model) is not GRADIENT_FITTER:
        raise InputError(f"{model} has no learning rate to tune. Use `compare` to try a few of its options.")
    fixed: dict[str, Any] = dict(options)
    run_options = {name: fixed.pop(name, None) for name in ("progress", "nodes", "relations")}
    relations = run_options["relations"]
    full_graph = read_graph(graph)
    trial_graph = restrict_to_static_graph(ensure_holdout(full_graph, relations))
    graph = trial_graph.select_rows("valid", compute_relation_mask(trial_graph.valid, trial_graph.relations, relations))
    size = GraphSize.from_graph(graph)
    model_instance, settings = resolve_recipe(model, recipe, size, fixed)
    space = spaces.build_default_space(settings, fixed) if space is None else space
    spaces.check_space(space, fixed)
    if not (len(graph.valid) and settings.epochs and space and trials >= 1):
        raise InputError("Tuning needs validation triples, an epoch, a trial, and an option that is not fixed.")

    def resolve_trial_options(values: dict[str, Any]) -> dict[str, Any]:
        """Return all `train` options of a trial. It validates at least once, since it needs a metric."""
        trial_model, trial_settings = resolve_recipe(model_instance, recipe, size, fixed | values)
        validate_every = trial_settings.validate_every
        if not 0 < validate_every <= trial_settings.epochs:
            validate_every = max(trial_settings.epochs, 1)
        return trial_model.get_options() | vars(trial_settings) | {"validate_every": validate_every}

    initial_options = resolve_trial_options({})
    for name, values in space.items():  # reject invalid values before the first trial
        for value in values:
            is_dim_bound = name == "dim" and isinstance(values, tuple)
            resolve_trial_options({name: value + -value % model_instance.dim_multiple if is_dim_bound else value})
    study_attributes = {
        "model": model_instance.name,
        **model_instance.get_options(),
        **settings.to_dict(),
        "validate_every": initial_options["validate_every"],
    }
    study_attributes = {name: value for name, value in study_attributes.items() if name not in MACHINE_OPTIONS}
    study_attributes["searched options"] = sorted(space)
    study_attributes["ranges"] = json.dumps(space, sort_keys=True, default=str)
    study_attributes["graph"] = zlib.crc32(graph.train.tobytes() + graph.valid.tobytes())

    def suggest_options(trial: Any) -> dict[str, Any]:
        return {
            name: spaces.suggest_value(trial, name, space[name], initial_options[name], model_instance.dim_multiple)
            for name in space
        }

    def get_arguments(trial: Any) -> dict[str, Any]:
        return {"model": model_instance, **resolve_trial_options(suggest_options(trial)), **run_options}

    TuningTrial = cast(Any, namedtuple("TuningTrial", ["trial", "valid_mrr", "outcome", *space]))

    def describe_trial(trial: Any) -> Any:
        return TuningTrial(trial.number, trial.value or 0.0, trial.state.name.lower(), **suggest_options(trial))

    first_options = {
        name: initial_options[name] for name in space if spaces.contains_value(space[name], initial_options[name])
    }
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        search = TrialSearch(optuna, open_study(optuna, study, study_attributes), first_options, settings.seed)
        while len(search.finished_trials) < trials:
            search.run_round(
                trial_graph, get_arguments, trials, lambda trial: on_trial and on_trial(describe_trial(trial))
            )
    finally:
        optuna.logging.set_verbosity(verbosity)
    sorted_trials = sorted(
        search.finished_trials, key=lambda trial: (trial.state.name != "COMPLETE", -(trial.value or 0.0))
    )
    best_trial = sorted_trials[0]
    if best_trial.state.name != "COMPLETE":
        raise DivergenceError("Every trial diverged. Set a smaller learning rate, or run more trials.")
    best_arguments = get_arguments(best_trial)
    best_model = search.best_model
    if is_unsplit(full_graph):
        best_model = None  # it lacks the held-out facts
        # Without `relations`, which would cause another holdout run.
        best_arguments |= {"epochs": get_best_epoch(best_trial) or best_arguments["epochs"], "relations": None}
    return Tuning(
        {"model": model_instance.name, **resolve_trial_options(suggest_options(best_trial))},
        best_trial.value,
        Results(map(describe_trial, sorted_trials)),
        lambda: train(full_graph, **best_arguments) if best_model is None else best_model,
    )
