"""The base class of trained graph models: the record of the run, and saving."""

import sys
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from npembed.core.errors import escape_control_chars
from npembed.core.results import Results
from npembed.graph.facts import get_entity_kinds
from npembed.graph.graph import Graph
from npembed.graph.kinds import EntityKinds
from npembed.graph.predictor import Predictor
from npembed.io.atomic import PathLike
from npembed.io.model_file import ModelFile, write_model_file


class EpochRecord(NamedTuple):
    """An epoch in a run's history. `seconds` counts from the start of training."""

    epoch: int
    loss: float
    valid_mrr: float | None = None
    seconds: float | None = None

    def format_progress(self, epoch_count: int) -> str:
        """Return the progress line of a run of `epoch_count` epochs."""
        metric_text = "" if self.valid_mrr is None else f", validation MRR {self.valid_mrr:.4f}"
        return f"epoch {self.epoch}/{epoch_count}: loss {self.loss:.4f}{metric_text}"


class TrainedModel(Predictor):
    """A predictor that `train` returns and `load` reads.

    `settings` are the options of its run, `history` has a record per epoch, and `epoch` is that of its parameters.
    `fact_weights` has the weight of each of `facts`, if any. `interrupted` says that a signal stopped the run.
    """

    def __init__(
        self,
        entities: Sequence[str],
        relations: Sequence[str],
        *,
        settings: Mapping[str, Any] | None = None,
        history: Iterable[EpochRecord] = (),
        epoch: int | None = None,
        fact_weights: Any = None,
        kinds: EntityKinds | None = None,
        **graph_data: Any,
    ) -> None:
        super().__init__(entities, relations, **graph_data)
        self.settings = dict(settings or {})
        self.history = Results(history)
        self.epoch = epoch
        self.fact_weights = fact_weights
        if kinds is not None:
            self._entity_kinds = self.facts, kinds
        self.interrupted = False
        self._untrained_fact_count = 0

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of this kind of model in `train`."""

    @abstractmethod
    def _build_model_contents(self) -> ModelFile:
        """Return the part of a file that is specific to this kind of model."""

    def _set_known_facts(self, graph: Graph) -> None:
        """Replace the facts by the training facts of `graph`, which has the same labels, without training."""
        self.facts = graph.train
        self.fact_weights = graph.weights.get("train")

    def _build_file_contents(self, include_facts: bool = True) -> ModelFile:
        """Return the contents that `save` writes."""
        contents = self._build_model_contents()
        contents.document.update(
            entities=self.entities,
            relations=self.relations,
            names=self.names,
            settings=self.settings,
            history=self.history,
            epoch=self.epoch,
            types={label: [kinds] if isinstance(kinds, str) else sorted(kinds) for label, kinds in self.types.items()},
        )
        if include_facts and self.facts is not None:
            fact_arrays = {"facts": self.facts, "valid_facts": self.valid_facts, "fact_weights": self.fact_weights}
            contents.arrays.update(
                {name: array for name, array in fact_arrays.items() if array is not None and len(array)}
            )
        elif (entity_kinds := get_entity_kinds(self)) is not None:  # they are otherwise inferred from the facts
            contents.document["kind_prefixes"] = entity_kinds.prefixes
            contents.arrays.update(entity_kinds=entity_kinds.entity_kinds, side_kinds=entity_kinds.side_kinds)
        return contents

    @staticmethod
    def _read_record(contents: ModelFile) -> dict[str, Any]:
        """Return the arguments of this class that `contents` hold."""
        document = contents.document
        arguments = {
            name: document.get(name) for name in ("entities", "relations", "names", "settings", "epoch", "types")
        }
        arguments |= {name: contents.arrays.get(name) for name in ("facts", "valid_facts", "fact_weights")}
        if "kind_prefixes" in document:
            arrays = contents.arrays
            arguments["kinds"] = EntityKinds(document["kind_prefixes"], arrays["entity_kinds"], arrays["side_kinds"])
        return arguments | {"history": [EpochRecord(*record) for record in document["history"]]}

    def save(self, path: PathLike, *, include_facts: bool = True, quiet: bool = False) -> None:
        """Write one file with no pickle, atomically.

        Args:
            path: The file to write. `npembed.load` opens it again.
            include_facts: Keep the training and validation facts in the file, so that they can be skipped and filtered.
            quiet: Do not say on standard error that the file lists them.

        Raises:
            InputError: If the path cannot be written.

        Example:
            >>> import npembed
            >>> npembed.train("family", dim=8, epochs=1).save("family.npembed", include_facts=False)
        """
        contents = self._build_file_contents(include_facts)
        write_model_file(path, contents)
        if "facts" in contents.arrays and not quiet:
            print(escape_control_chars(f"Saved {path}. {self._describe_stored_facts(contents)}"), file=sys.stderr)

    def _describe_stored_facts(self, contents: ModelFile) -> str:
        """Return a sentence that says which facts `contents` list."""
        validation = " and its validation facts" if "valid_facts" in contents.arrays else ""
        return f"It lists its training facts ({len(contents.arrays['facts']):,}){validation}."


def get_refit_options(model: TrainedModel) -> dict[str, Any]:
    """Return the options that repeat this run up to its selected epoch."""
    options = {name: value for name, value in model.settings.items() if value != "optax" and name != "model"}
    return options | {"epochs": model.epoch}


def get_untrained_fact_count(model: TrainedModel) -> int:
    """Return the number of facts that `model` knows but was not trained on, after an interrupted holdout run."""
    return model._untrained_fact_count
