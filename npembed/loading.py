"""Load a graph or table model file."""

from typing import Any

from npembed.io.atomic import PathLike
from npembed.io.model_file import ModelFile, read_model_file


def load(path: PathLike) -> Any:
    """Load a saved model. This does not require JAX, and executes no code from the file.

    Args:
        path: A file that `save`, `npembed train` or `npembed table fit` wrote, in this or any earlier release.

    Returns:
        An `Embedding`, a `Reasoner`, a `Forecaster`, or a table estimator.

    Raises:
        InputError: If the file is missing, corrupt, or from a later release.

    Example:
        >>> import npembed
        >>> npembed.train("family", dim=8, epochs=1).save("family.npembed", quiet=True)
        >>> npembed.load("family.npembed").dim
        8
    """
    return restore_model(read_model_file(path))


def restore_model(contents: ModelFile) -> Any:
    """Build the model stored in `contents`."""
    if contents.kind == "table":
        from npembed.tabular.estimators.storage import restore_estimator

        return restore_estimator(contents)
    from npembed.graph.embedding import deserialize_embedding
    from npembed.graph.forecasting.forecaster import deserialize_forecaster
    from npembed.graph.reasoning.reasoner import NAME, Reasoner

    if "forecaster" in contents.document:
        return deserialize_forecaster(contents)
    if contents.document["model"] == NAME:
        return Reasoner.from_file_contents(contents)
    return deserialize_embedding(contents)


def describe_model_file(path: PathLike) -> dict[str, Any]:
    """Return a JSON-serializable summary of the model file at `path`."""
    contents = read_model_file(path)
    if contents.kind == "table":
        from npembed.tabular.estimators import storage

        return storage.describe_model_file(contents)
    document = contents.document
    arrays = contents.arrays
    return {
        "kind": "graph checkpoint" if "resume" in document else "graph",
        "model": document["model"],
        "entities": len(document["entities"]),
        "relations": len(document["relations"]),
        "triples": len(arrays.get("facts", ())),
        "parameters": sum(array.size for name, array in arrays.items() if "params/" in name),
        "path rules": len(arrays["rules/bodies"]) if "rules/bodies" in arrays else None,
        "epoch": document["epoch"],
        "settings": document["settings"],
    }
