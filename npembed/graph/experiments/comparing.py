"""Compare models on one split, with standard deviations over seeds and a confidence interval for each difference."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, escape_control_chars
from npembed.core.results import Results
from npembed.graph.evaluation import evaluate
from npembed.graph.experiments.seeds import prepare_evaluation_graph, resolve_seeds, run_seeds
from npembed.graph.fitting import DEFAULT_MODEL, get_fitter
from npembed.graph.kinds import infer_entity_kinds
from npembed.graph.nodes import resolve_nodes
from npembed.graph.options import TrainOptions
from npembed.graph.ranking.metrics import Evaluation
from npembed.graph.reasoning.reasoner import NAME as REASONER
from npembed.io.delimited.writing import write_csv
from npembed.models import Model

_RESAMPLE_COUNT = 2000
_METRIC_LABELS = {"mrr": "MRR", "hits_at_1": "Hits@1", "hits_at_10": "Hits@10"}
_LATEX_COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
}


class ComparisonRow(NamedTuple):
    """A model's mean metrics and their standard deviations. `difference` is its MRR minus the best model's."""

    model: str
    mrr: float
    mrr_std: float | None
    hits_at_1: float
    hits_at_1_std: float | None
    hits_at_10: float
    hits_at_10_std: float | None
    difference: float
    low: float  # the 95% interval of the difference
    high: float


class Comparison(Results[ComparisonRow]):
    """The result of `compare`, best model first. It prints as a table."""

    def to_csv(self) -> str:
        """Return the table as CSV."""
        text = io.StringIO()
        write_csv(text, self.columns, (row.values() for row in self.to_dicts()))
        return text.getvalue()

    def to_latex(self) -> str:
        """Return the table as a LaTeX tabular, which needs no package."""
        lines = [
            r"\begin{tabular}{lcccc}",
            r"\hline",
            rf"Model & {' & '.join(_METRIC_LABELS.values())} & $\Delta$MRR (95\% interval) \\",
            r"\hline",
        ]
        for row in self:
            fields = [_escape_latex(row.model)]
            for metric in _METRIC_LABELS:
                std = getattr(row, f"{metric}_std")
                std_suffix = "" if std is None else rf" \pm {std:.3f}"
                fields.append(f"${getattr(row, metric):.3f}{std_suffix}$")
            fields.append("" if row is self[0] else rf"${row.difference:.3f}\ ({row.low:.3f}, {row.high:.3f})$")
            lines.append(" & ".join(fields) + r" \\")
        return "\n".join([*lines, r"\hline", r"\end{tabular}"]) + "\n"


def _escape_latex(text: str) -> str:
    def escape_character(match: re.Match[str]) -> str:
        return rf"\{_LATEX_COMMANDS[match[0]]}{{}}" if match[0] in _LATEX_COMMANDS else rf"\{match[0]}"

    return "{" + re.sub(r"[\\~^<>&%$#_{}]", escape_character, escape_control_chars(text)) + "}"


def compare(
    graph: Any,
    models: Iterable[Any] | Mapping[str, Any],
    recipe: str = "default",
    *,
    seeds: int | Iterable[int] = 3,
    split: str | None = None,
    **options: Unpack[TrainOptions],
) -> Comparison:
    """Train several models under the same seeds, and estimate a 95% interval for each difference in MRR.

    An interval comes from a paired bootstrap: all models are scored on the same resample of the ranked triples, and
    each on a resample of its seeds. If it contains 0, that model may be as good as the best.

    Args:
        graph: Anything that `read_graph` reads. An unsplit graph gets one split for all the runs.
        models: Names, `Model`s or trained predictors. A mapping gives each a label, and may also contain a dict of
            `train`'s arguments, such as `{"wide": {"model": "complex", "dim": 512}}`.
        recipe: As for `train`, as `options` are. They apply to every model that is trained.
        seeds: The seeds, or a number of consecutive seeds starting at `seed`.
        split: The split to rank: test by default, or valid if the graph has no test split.

    Returns:
        A `Comparison`, which has `to_csv`, `to_latex` and `to_frame`.

    Raises:
        InputError: If there are fewer than two models, or two have the same label.

    Example:
        >>> import npembed
        >>> table = npembed.compare("family", ["complex", npembed.Popularity("family")], seeds=2, dim=32, epochs=4)
        >>> table[1].model, table[1].high < 0
        ('Popularity', True)
    """
    entries = _label_models(models)
    seeds = resolve_seeds(seeds, options.get("seed", 0), min_count=1)
    relations = options.get("relations")
    untrained_models = [entry.get("model", DEFAULT_MODEL) for entry in entries.values() if isinstance(entry, dict)]
    graph, split = prepare_evaluation_graph(graph, split, relations, untrained_models)
    _, types = resolve_nodes(options.get("nodes"), graph)
    if not types and (kinds := infer_entity_kinds(graph.entities, graph.relations, graph.drop_times().train)):
        types = dict(zip(graph.entities, map(str, kinds.entity_kinds), strict=True))
    runs: dict[str, list[Evaluation]] = {label: [] for label in entries}
    configurations = {}
    for label, entry in entries.items():
        if isinstance(entry, dict):
            shared_options = {
                name: value for name, value in options.items() if _is_applicable(name, entry, untrained_models)
            }
            configurations[label] = {"recipe": recipe, **shared_options, **entry}
        else:  # ranked among the same candidates as the other models, regardless of its stored types
            runs[label] = [evaluate(entry, graph, split=split, relations=relations, types=types or "none")]
    if configurations:
        runs |= zip(configurations, run_seeds(graph, split, seeds, list(configurations.values())), strict=True)
    order = sorted(runs, key=lambda label: -np.mean([run.mrr for run in runs[label]]))
    resampled = _bootstrap_mrr([np.stack([np.mean(1 / run.ranks, axis=1) for run in runs[label]]) for label in order])
    best_mrr = np.mean([run.mrr for run in runs[order[0]]])
    rows = Comparison()
    for label, resampled_mrr in zip(order, resampled, strict=True):
        statistics: list[Any] = []
        for metric in _METRIC_LABELS:
            values = [getattr(run, metric) for run in runs[label]]
            statistics += [float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None]
        interval = np.quantile(resampled_mrr - resampled[0], [0.025, 0.975]).tolist()
        rows.append(ComparisonRow._make([label, *statistics, float(statistics[0] - best_mrr), *interval]))
    protocols = dict.fromkeys(clause for label in order for clause in runs[label][0].protocol.split("; "))
    rows.title = "; ".join([f"seeds {', '.join(map(str, seeds))}", *protocols])
    return rows


def _is_applicable(option: str, entry: dict[str, Any], models: list[Any]) -> bool:
    """Return whether `option` applies to `entry`. If `models` has a reasoner, its options are not passed to others."""
    is_for_reasoner = option in ("vectors", "already_linked") and REASONER in models
    return entry.get("model") == REASONER or not is_for_reasoner


def _label_models(models: Iterable[Any] | Mapping[str, Any]) -> dict[str, Any]:
    """Return each model's `train` arguments or trained predictor, by label. Validate names before any training."""
    if isinstance(models, Mapping):
        pairs = list(models.items())
    else:
        model_list = [models] if isinstance(models, str) else models
        pairs = [(x if isinstance(x, str) else getattr(x, "name", type(x).__name__), x) for x in model_list]
    entries = {label: {"model": entry} if isinstance(entry, str | Model) else entry for label, entry in pairs}
    if len(entries) < max(len(pairs), 2):
        raise InputError(
            f"models must contain two or more models with different labels, not {[label for label, _ in pairs]}. "
            "Pass a mapping to label each."
        )
    for entry in entries.values():
        if isinstance(entry, dict) and "model" in entry:
            get_fitter(entry["model"])
    return entries


def _bootstrap_mrr(reciprocal_ranks: list[Array]) -> Array:
    """Return the (models, resamples) bootstrap MRRs, from each model's (seeds, triples) `reciprocal_ranks`."""
    generator = np.random.default_rng(0)
    triple_count = reciprocal_ranks[0].shape[1]
    means = np.empty((len(reciprocal_ranks), _RESAMPLE_COUNT))
    for resample in range(_RESAMPLE_COUNT):
        triple_indices = generator.integers(triple_count, size=triple_count)
        triple_weights = np.bincount(triple_indices, minlength=triple_count) / triple_count
        for model, by_seed in enumerate(reciprocal_ranks):
            means[model, resample] = generator.choice(by_seed @ triple_weights, len(by_seed)).mean()
    return means
