"""Fit an embedding by gradients: resolve the recipe, build a run, and train it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from npembed.core.errors import InputError, format_option
from npembed.graph.embedding import Embedding
from npembed.graph.graph import Graph
from npembed.graph.recipes.resolve import resolve_recipe
from npembed.graph.recipes.size import GraphSize
from npembed.graph.trained import EpochRecord
from npembed.graph.training.checkpoints import check_checkpoint, read_checkpoint, write_checkpoint
from npembed.graph.training.epochs import TrainingRun
from npembed.graph.training.initialization import InitialRows
from npembed.graph.training.pretrained import read_pretrained, resize_vectors
from npembed.io.atomic import PathLike
from npembed.models import Model


def fit_by_gradients(
    graph: Graph,
    model: str | Model,
    recipe: str,
    *,
    initial_rows: InitialRows | None = None,
    pretrained: Any = None,
    freeze: bool = False,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: bool | None = None,
    on_epoch: Callable[[EpochRecord], object] | None = None,
    **options: Any,
) -> Embedding:
    """Return an embedding of `graph`, with the options of `train`. `initial_rows` gives some rows' initial values."""
    if resume and checkpoint is None:
        raise InputError(f"{format_option('resume')} needs {format_option('checkpoint')}, the file to resume from.")
    if freeze and pretrained is None:
        raise InputError(
            f"{format_option('freeze')} keeps given vectors as they are, and needs {format_option('pretrained')}."
        )
    size = GraphSize.from_graph(graph)
    resolved_model, settings = resolve_recipe(model, recipe, size, options)
    if pretrained is not None:
        ids, vectors = read_pretrained(pretrained, graph.entities)
        width = vectors.shape[1] + -vectors.shape[1] % resolved_model.dim_multiple
        resolved_model, settings = resolve_recipe(model, recipe, size, {"dim": width} | options)
        initial_rows = InitialRows({"entity": (ids, resize_vectors(vectors, settings.dim))}, freeze)
    is_resuming = checkpoint is not None and check_checkpoint(checkpoint, resume)
    run = TrainingRun(graph, resolved_model, settings, initial_rows or InitialRows())
    if checkpoint is None:
        return run.train_to_end(progress, on_epoch, None)
    if is_resuming:
        read_checkpoint(run, checkpoint)
    return run.train_to_end(progress, on_epoch, partial(write_checkpoint, path=checkpoint))
