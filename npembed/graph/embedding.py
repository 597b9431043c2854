"""A trained embedding: a vector for each entity, weights for each relation, and the model that scores them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.backend import Backend
from npembed.core.errors import ON_COMMAND_LINE, InputError, check_choice, check_count
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.results import Results
from npembed.core.updates import Params
from npembed.functional.parameters import get_unstacked_shapes, is_reciprocal
from npembed.graph.facts import get_entity_kinds
from npembed.graph.labels import get_entity_id, get_relation_id
from npembed.graph.ranking.matmul_counter import MatmulRankCounter, choose_ranking_backend
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.scoring import top_k
from npembed.graph.scoring.scorer import Scorer
from npembed.graph.trained import TrainedModel
from npembed.graph.triples.types import TypeConstraint, Types
from npembed.io.atomic import PathLike
from npembed.io.model_file import ModelFile
from npembed.models import MODELS, Model, make_model

_PROBE_COUNT = 16


def _to_host_floats(array: Any) -> Array:
    """Return an array of any library as NumPy's, in float64 unless it is a float of up to 32 bits."""
    host_array = np.asarray(array)
    is_narrow_float = host_array.dtype.kind not in "iub" and host_array.dtype.itemsize <= 4
    return host_array.astype(np.float32 if is_narrow_float else np.float64, copy=False)


class EntityNeighbor(NamedTuple):
    """An entity near another, by cosine similarity or by Euclidean distance."""

    entity: str
    similarity: float | None = None
    distance: float | None = None
    name: str | None = None


class Embedding(TrainedModel):
    """The vectors that `train` learns, with their labels. It is a `Predictor`.

    Args:
        model: The scoring model.
        params: "entity", (entities, dim), and the model's weights with a row per relation. With reciprocal relations,
            each of those has a counterpart named "<weight>_reciprocal".
        entities: The label of each row of "entity".
        relations: The label of each row of a weight.
        backend: The backend that holds "entity", if it is split over devices.
        **record: `facts`, `valid_facts`, `names` and `types` as for `Predictor`; `settings`, `history` and `epoch`.

    Raises:
        InputError: If the arrays' shapes do not fit the model and the labels.

    Example:
        >>> import numpy as np, npembed
        >>> params = {"entity": np.array([[1.0], [2.0]]), "relation": np.array([[3.0]])}
        >>> npembed.Embedding(npembed.models.DistMult(), params, ["a", "b"], ["r"]).score([("a", "r", "b")])
        array([6.])
    """

    def __init__(
        self,
        model: Model,
        params: Params,
        entities: Sequence[str],
        relations: Sequence[str],
        *,
        backend: Backend | None = None,
        **record: Any,
    ) -> None:
        super().__init__(entities, relations, **record)
        self.model = model
        self._device_params = (
            dict(params) if backend else {name: _to_host_floats(array) for name, array in params.items()}
        )
        params = self._device_params
        self._backend = backend or NumpyBackend()
        if "entity" not in params or params["entity"].ndim != 2:
            raise InputError("params needs 'entity', of shape (entities, dim).")
        row_count = self._backend.get_padded_row_count(len(self.entities))
        expected = get_unstacked_shapes(model, self.dim, row_count, len(self.relations), self.reciprocal)
        if (actual := {name: array.shape for name, array in params.items()}) != expected:
            raise InputError(f"{model.name} with these labels needs params of shapes {expected}, not {actual}.")

    @cached_property
    def params(self) -> Params:
        """NumPy arrays by name. Of a table that is split over devices, every process gets a copy."""
        if self._backend.is_in_host_memory:
            return self._device_params
        return self._device_params | {"entity": self._backend.get(self._device_params["entity"])[: len(self.entities)]}

    @property
    def name(self) -> str:
        """The name of this kind of model in `train`."""
        return str(self.settings.get("model", self.model.name))

    @property
    def dim(self) -> int:
        """Floats per entity."""
        return int(self._device_params["entity"].shape[1])

    @property
    def reciprocal(self) -> bool:
        """Whether heads are predicted with separate parameters."""
        return is_reciprocal(self._device_params)

    @property
    def _has_head_query(self) -> bool:
        return self.reciprocal or self.model.has_head_query

    def vector(self, entity: str) -> Array:
        """Return a copy of the vector of `entity`."""
        return self._backend.get_rows(make_scorer(self).params["entity"], np.array([get_entity_id(self, entity)]))[0]

    def relation(self, relation: str) -> Any:
        """Return a copy of the weights of `relation`, as the model's `score` takes them."""
        return make_scorer(self).get_relation_rows(get_relation_id(self, relation))

    def scores(self, questions: Ids, side: str, candidates: Ids | None = None) -> Array:
        """Return float64 scores: see `Predictor.scores`. With reciprocal relations, the two sides' scores differ."""
        if side == "head" and not self._has_head_query:
            return make_scorer(self, on_host=True).score_heads_as_anchors(questions, candidates)
        if candidates is not None and len(candidates) == len(questions):
            return make_scorer(self).score_candidate_lists(questions, side, candidates)
        scorer = make_scorer(self, on_host=True)
        table = scorer.params["entity"] if candidates is None else scorer.params["entity"][candidates[0]]
        return scorer.score_by_matmul(scorer.compute_query_vectors(questions, side), table, "float64")

    def _find_top_answers(
        self, queries: Ids, side: str, top: int, get_excluded_ids: Any
    ) -> Iterator[tuple[Ids, Array]]:
        """Yield the answers of `Predictor._find_top_answers`, by a product in the table's own dtype."""
        if side == "head" and not self._has_head_query:
            return super()._find_top_answers(queries, side, top, get_excluded_ids)
        return top_k.iter_top_entities(make_scorer(self, on_host=True), queries, side, top, get_excluded_ids)

    def _count_ranks(
        self, requests: Sequence[RankingRequest], memory_budget: float, backend: str
    ) -> Iterable[RankCounts]:
        """Return the counts of `Predictor._count_ranks`, by products in the table's own dtype."""
        if not self._has_head_query or any(
            request.has_per_triple_candidates and len(request.triples) > 1 for request in requests
        ):
            return super()._count_ranks(requests, memory_budget, backend)
        scorer = make_scorer(self)
        query_count = sum(len(request.triples) for request in requests if request.candidates is None)
        return MatmulRankCounter(choose_ranking_backend(scorer, query_count, backend), memory_budget).count_negatives(
            scorer, requests
        )

    def similar(
        self, entity: str, top: int = 10, metric: str | None = None, *, types: Types | None = None
    ) -> Results[EntityNeighbor]:
        """Return the entities nearest to `entity`.

        Args:
            entity: A label or a readable name.
            top: The number of rows to return.
            metric: "cosine" or "euclidean". The default is the distance for models that score by one.
            types: A mapping from entity to type, to list only those that share one with `entity`. The default is the
                model's own `types` or kinds, and "none" lifts that limit.

        Returns:
            Rows of `EntityNeighbor`, nearest first.

        Raises:
            InputError: If the entity is unknown.

        Example:
            >>> import npembed
            >>> len(npembed.train("family", dim=16, epochs=2).similar("Ada", top=3))
            3
        """
        check_count("top", top)
        metric = metric or ("euclidean" if self.model.comparator.is_distance else "cosine")
        check_choice("metric", metric, ("cosine", "euclidean"))
        row = get_entity_id(self, entity)
        allowed = None
        if types is None and not self.types and (kinds := get_entity_kinds(self)) is not None:
            allowed = kinds.entity_kinds == kinds.entity_kinds[row]
        types = self.types if types is None else types
        if not isinstance(types, str) and types.get(self.entities[row]):
            allowed = TypeConstraint(types, self.entities, None).expand_by_type(np.array([row]))
        elif isinstance(types, str):
            check_choice("types", types, ["none"])
        ids, values = top_k.find_nearest_entities(self.params["entity"], row, top, metric, allowed)
        field = "similarity" if metric == "cosine" else "distance"
        labels = [self.entities[index] for index in ids]
        return Results(
            EntityNeighbor(label, name=self.names.get(label), **{field: value})
            for label, value in zip(labels, values.tolist(), strict=True)
        )

    def _build_model_contents(self) -> ModelFile:
        """Return the model's name and options, and its arrays."""
        arrays = {f"params/{name}": array for name, array in self.params.items()}
        document = {"model": self.model.name, "model_options": self.model.get_options()}
        return ModelFile("graph", document, arrays | {"probe_scores": self._compute_probe_scores()})

    def _compute_probe_scores(self) -> Array:
        """Return the scores of a few fixed triples, which identify the formula. They are not facts."""
        steps = np.arange(_PROBE_COUNT)
        queries = np.column_stack([7919 * steps % len(self.entities), steps % len(self.relations)])
        scorer = make_scorer(self, on_host=True)
        tails = scorer.get_entity_rows((104_729 * steps + 1) % len(self.entities))
        with np.errstate(all="ignore"):
            return np.asarray(
                self.model.comparator.paired_vjp(scorer.compute_query_vectors(queries, "tail"), tails)[0], np.float64
            )

    def save(self, path: PathLike, *, include_facts: bool = True, quiet: bool = False) -> None:
        """Write the file, as `TrainedModel.save` does. With several processes, each calls it and the first writes."""
        if self._backend.is_leader:
            super().save(path, include_facts=include_facts, quiet=quiet)
        else:
            self._build_model_contents()  # gathering the table needs every process
        self._backend.synchronize_processes()

    def _describe_stored_facts(self, contents: ModelFile) -> str:
        """Return a sentence that says which facts `contents` list, and how to leave them out."""
        option_text = "--no-facts" if ON_COMMAND_LINE.get() else "include_facts=False"
        return f"{super()._describe_stored_facts(contents)} To share it without them, save it with {option_text}."

    def __repr__(self) -> str:
        sizes = f"{len(self.entities):,} entities, {len(self.relations):,} relations, dim {self.dim}"
        return f"Embedding({self.model}, {sizes}{', reciprocal relations' if self.reciprocal else ''})"


def make_scorer(embedding: Embedding, on_host: bool = False) -> Scorer:
    """Return a scorer of the current parameters. `on_host` gathers a table that is split over devices."""
    if on_host or embedding._backend.is_in_host_memory:
        return Scorer(embedding.model, embedding.params, len(embedding.entities), NumpyBackend())
    return Scorer(embedding.model, embedding._device_params, len(embedding.entities), embedding._backend)


def deserialize_embedding(contents: ModelFile) -> Embedding:
    """Return the embedding in `contents`."""
    if contents.document["model"] not in MODELS:
        raise InputError(
            f"The model {contents.document['model']!r} is not built in, and a file holds no code. Import the "
            "module that registers it first, or give a command --model MODULE:CLASS."
        )
    model = make_model(contents.document["model"], **contents.document["model_options"])
    embedding = Embedding(model, contents.get_array_group("params"), **Embedding._read_record(contents))
    if (expected := contents.arrays.get("probe_scores")) is not None:
        actual = embedding._compute_probe_scores()
        if not np.allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), equal_nan=True):
            worst = np.abs(actual - expected).argmax()
            raise InputError(
                f"The file was saved with another formula than {type(model).__module__}.{type(model).__name__}, "
                f"which is now registered as {model.name!r}: a stored score of {expected[worst]:.6g} comes out as "
                f"{actual[worst]:.6g}. Register the class as it was when the model was trained, or train again."
            )
    return embedding
