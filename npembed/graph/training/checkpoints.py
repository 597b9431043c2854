"""A checkpoint is an ordinary model file of the best model so far, plus the state that resumes the run exactly."""

import logging
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, format_option
from npembed.graph.embedding import Embedding, deserialize_embedding
from npembed.graph.settings import MACHINE_OPTIONS, TrainingSettings
from npembed.graph.training.epochs import TrainingRun
from npembed.io.atomic import PathLike, check_writable
from npembed.io.model_file import read_model_file, write_model_file

_CHANGEABLE_OPTIONS = ("epochs", "patience", *MACHINE_OPTIONS)


def check_checkpoint(path: PathLike, resume: bool) -> bool:
    """Return whether there is a run to resume at `path`. Without `resume`, an existing file is an error."""
    exists = check_writable(path).exists()
    if exists and not resume:
        raise InputError(
            f"{path} exists. Resume from it with {format_option('resume', True)}, delete it, or choose another name."
        )
    return exists


def _compute_graph_fingerprint(run: TrainingRun) -> int:
    checksum = zlib.crc32(repr((run.graph.entities, run.graph.relations)).encode())
    for array in (run.graph.train, run.graph.valid, *run.graph.weights.values()):
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def _has_entity_rows(run: TrainingRun, name: str, array: Array) -> bool:
    return "entity" in name.split("/") and array.shape[:1] == run.trainer.params["entity"].shape[:1]


def write_checkpoint(run: TrainingRun, path: PathLike) -> None:
    """Save the run, without the padding that depends on the number of devices."""
    contents = run.build_embedding()._build_file_contents()
    backend = run.backend
    trainer = run.trainer

    def store_array(name: str, array: Array) -> None:
        host_array = backend.get(array)
        contents.arrays[name] = (
            host_array[: len(run.graph.entities)] if _has_entity_rows(run, name, array) else host_array
        )

    backend.map_with_path(
        store_array, {"params": trainer.params, "state": trainer.state, "average": trainer.average}, "resume/"
    )
    contents.document["resume"] = {
        "step": trainer.step,
        "losses": run.epoch_losses,
        "graph": _compute_graph_fingerprint(run),
    }
    if backend.is_leader:
        try:
            write_model_file(path, contents)
        except (OSError, InputError) as error:  # a failed checkpoint must not end the run
            logging.getLogger("npembed").warning("The checkpoint was not saved, and training continues. %s", error)
    backend.synchronize_processes()


def read_checkpoint(run: TrainingRun, path: PathLike) -> None:
    """Load the state at `path` into a new `run`, on any backend and any number of devices."""
    contents = read_model_file(path, "graph")
    backend = run.backend
    trainer = run.trainer
    saved = deserialize_embedding(contents)
    _check_same_run(run, saved, contents.document.get("resume"), Path(path))

    def restore_array(name: str, like: Array, stored: Array | None) -> Array:
        if stored is None or stored.shape[1:] != like.shape[1:]:
            raise InputError(f"{path} was saved with another optax transformation: it has no matching {name}.")
        if not like.shape:
            return backend.put(stored)
        # Padding repeats real rows; it is masked wherever it is read.
        return backend.build_table(
            like.shape,
            lambda rows: stored.take(np.arange(rows.start, rows.stop), 0, mode="wrap"),
            split=_has_entity_rows(run, name, like),
        )

    has_average = "resume/average/entity" in contents.arrays
    tree = {"params": trainer.params, "state": trainer.state, "average": trainer.params if has_average else {}}
    tree = backend.map_with_path(
        lambda name, like: restore_array(name, like, contents.arrays.get(name)), tree, "resume/"
    )
    trainer.params = tree["params"]
    trainer.state = tree["state"]
    trainer.average = tree["average"]
    trainer.step = contents.document["resume"]["step"]
    run.history = list(saved.history)
    run.epoch_losses = contents.document["resume"]["losses"]
    for epoch in run.history:
        if epoch.valid_mrr is not None:
            run.stopping.record_metric(epoch.epoch, epoch.valid_mrr)
    if run.stopping.best_epoch is not None:
        run.best_params = saved.params
        if run.table_backend is backend:
            run.best_params["entity"] = restore_array("entity", trainer.params["entity"], saved.params["entity"])


def _check_same_run(run: TrainingRun, saved: Embedding, resume: dict[str, Any] | None, path: Path) -> None:
    if resume is None:
        raise InputError(f"{path} is a finished model, not a checkpoint. To train it further, grow it.")
    if resume["graph"] != _compute_graph_fingerprint(run):
        raise InputError(f"{path} was saved from other training or validation triples. To add facts to it, grow it.")
    saved_settings = {"model": saved.model.name, **saved.settings}
    current_settings = {"model": run.model.name, **run.model.get_options(), **run.settings.to_dict()}
    for name in current_settings:
        if (
            name not in _CHANGEABLE_OPTIONS
            and saved_settings.get(name, getattr(TrainingSettings, name, None)) != current_settings[name]
        ):
            raise InputError(
                f"{path} was saved with {name} = {saved_settings.get(name)!r}, "
                f"and cannot resume with {current_settings[name]!r}."
            )
    if len(saved.history) > run.settings.epochs:
        raise InputError(f"{path} is already at epoch {len(saved.history)}, past the {run.settings.epochs} requested.")
