"""The forecaster. It answers a query at a time from the events before it: retrieve, compute features, and rerank."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError, check_count
from npembed.core.results import Results
from npembed.core.updates import Params
from npembed.core.workers import map_tasks
from npembed.graph.forecasting.explanation import find_reasons
from npembed.graph.forecasting.features import CHUNK_SIZE, FEATURE_NAMES, FeatureConfig, compute_inputs
from npembed.graph.forecasting.network import log_probabilities_vjp
from npembed.graph.forecasting.retrieval import TimedQueries
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import LabelIndex, extend_labels, get_relation_id, get_triple_ids, relabel_triples
from npembed.graph.matching import read_graph_for
from npembed.graph.predictor import Prediction, score_triple_ids
from npembed.graph.reading.times import align_times, parse_time
from npembed.graph.reasoning.explanation import Explanation
from npembed.graph.reasoning.reasoner import FACTS_REQUIRED_MESSAGE, NAME
from npembed.graph.trained import TrainedModel
from npembed.graph.triples.adjacency import encode_pairs
from npembed.graph.triples.answer_index import AnswerIndex, direct_queries
from npembed.graph.triples.events import Events, format_time
from npembed.graph.triples.grouping import find_matches
from npembed.graph.triples.history import History, TimeScale
from npembed.graph.triples.sets import deduplicate_keys, encode_triples
from npembed.io.model_file import ModelFile

FILE_FORMAT = 4


class Forecaster(TrainedModel):
    """The reasoner of a graph with times, which `train(graph, "reasoner")` returns. It is a `Predictor`.

    It answers for one step after its last event, or for a given `time`, from the events strictly before. A score is
    the logarithm of `probability`: that of the entity being the answer, given that the query has one at that time.

    Attributes:
        time: The time that it answers for, as text.
        has_dates: As for its `Graph`.

    Example:
        >>> import npembed
        >>> calls = [("Ada", "calls", "Bob" if day % 3 else "Cy", f"2024-01-{day:02}") for day in range(1, 29)]
        >>> model = npembed.train(calls, "reasoner", epochs=1)
        >>> model.time, len(model.predict("Ada", "calls"))
        ('2024-01-29', 2)
    """

    uses_time: ClassVar[bool] = True
    facts: Array

    def __init__(
        self,
        entities: Sequence[str],
        relations: Sequence[str],
        event_history: History,
        config: FeatureConfig,
        params: Params,
        *,
        has_dates: bool,
        trained_event_count: int,
        **record: Any,
    ) -> None:
        record["facts"] = event_history.events.triples
        super().__init__(entities, relations, **record)
        self._event_history = event_history
        self._config = config
        self._params = params
        # In float64, rounding does not make a query's scores depend on the rest of its chunk.
        self._exact_params = {
            name: array if name == "entity" else array.astype(float) for name, array in params.items()
        }
        self.has_dates = has_dates
        self._trained_event_count = trained_event_count  # the first events; the others came from valid or `add_facts`
        self._time = float(event_history.events.times.max()) + config.scale.step

    @property
    def name(self) -> str:
        """The model name that `train` takes."""
        return NAME

    @property
    def time(self) -> str:
        """The time that it answers for."""
        return format_time(self._time, self.has_dates)

    def _copy(self) -> Self:
        model = object.__new__(type(self))
        vars(model).update(vars(self), _answer_indexes={}, _side_prefixes={})
        return model

    def at(self, time: Any) -> Self:
        """Return a copy that answers for `time`, which is a date, a timestamp or a number, as in its graph.

        Example:
            >>> import npembed
            >>> calls = [("Ada", "calls", "Bob", f"2024-01-{day:02}") for day in range(1, 29)]
            >>> npembed.train(calls, "reasoner", epochs=1).at("2024-02-05").time
            '2024-02-05'
        """
        model = self._copy()
        if time is not None:
            model._time = parse_time(time, self.has_dates)
        return model

    def predict(self, *query: Any, time: Any = None, **options: Any) -> Results[Any]:
        """Return `Predictor.predict` at `time`. An earlier fact is skipped only where its relation does not recur."""
        return super(Forecaster, self if time is None else self.at(time)).predict(*query, **options)

    def predict_many(self, questions: Any, *, time: Any = None, **options: Any) -> list[Results[Prediction]]:
        """Return `Predictor.predict_many` at `time`."""
        return super(Forecaster, self if time is None else self.at(time)).predict_many(questions, **options)

    def scores(self, questions: Ids, side: str, candidates: Ids | None = None, times: Array | None = None) -> Array:
        """Return log-probabilities: see `Predictor.scores`. `times` has each query's time, as in `Graph.times`."""
        anchors, directed_relations = direct_queries(questions, side, len(self.relations)).astype(np.int64).T
        queries = TimedQueries(
            anchors, directed_relations, np.full(len(anchors), self._time if times is None else times)
        )
        entities = np.arange(len(self.entities))[None] if candidates is None else candidates
        log_popularity = np.log(self._params["popularity"].take(entities, mode="clip"))
        scores = np.empty((len(questions), entities.shape[1]))

        def score_chunk(rows: slice) -> None:
            inputs = compute_inputs(self._event_history, self._config, queries.select_rows(rows))
            log_probabilities = log_probabilities_vjp(self._exact_params, inputs)[0].astype(np.float32)
            own_rows = rows if len(entities) > 1 else slice(None)
            # The entities that are not on the shortlist share the last slot, by their popularity in training.
            scores[rows] = log_probabilities[:, -1:] + log_popularity[own_rows]
            query_rows, slots = np.nonzero(inputs["candidates"] >= 0)
            listed = inputs["candidates"][query_rows, slots]
            if candidates is None:
                scores[rows][query_rows, listed] = log_probabilities[query_rows, slots]
                return
            cells = encode_pairs(np.arange(rows.stop - rows.start)[:, None], entities[own_rows])
            listed_cells = encode_pairs(query_rows, listed)
            order = np.argsort(listed_cells)
            indices, matches = find_matches(listed_cells[order], cells.ravel())
            scores[rows].put(indices, log_probabilities[query_rows, slots][order[matches]])

        list(map_tasks(score_chunk, list(iter_chunks(len(questions), CHUNK_SIZE))))
        return scores

    def _build_answer_index(self, side: str) -> AnswerIndex:
        return _FinalAnswers(self._event_history, self._config.is_recurring, side, self._time)

    def _build_predictions(
        self, query: Ids, triples: Triples, scores: Array, probabilities: Iterable[float | None], mark_known: bool
    ) -> Results[Prediction]:
        return super()._build_predictions(query, triples, scores, np.exp(scores).tolist(), mark_known)

    def explain(self, head: str, relation: str, tail: str, *, top: int = 5, time: Any = None) -> Explanation:
        """Return the earlier events of a triple's head and tail that most often lead to its relation.

        Args:
            head: A label or a readable name, as `relation` and `tail` are.
            top: The maximum number of reasons.
            time: The time of the forecast. Only events before it are cited and counted.

        Returns:
            Rows of `DatedReason`, with the latest `times` of its fact. Its `confidence` is the smoothed fraction
            of the pairs with such an event that later had the relation.

        Raises:
            InputError: If a label is unknown.

        Example:
            >>> import npembed
            >>> calls = [("Ada", "calls", "Bob", f"2024-01-{day:02}") for day in range(1, 29)]
            >>> npembed.train(calls, "reasoner", epochs=1).explain("Ada", "calls", "Bob", time="2024-01-03")[0].times
            ('2024-01-02', '2024-01-01')
        """
        model = self.at(time)
        triple = get_triple_ids(self, [(head, relation, tail)])
        reasons = find_reasons(self, self._event_history, triple[0].tolist(), model._time, self.has_dates)
        probability = float(np.exp(score_triple_ids(model, triple)[0]))
        return Explanation(reasons[: check_count("top", top)], self.labelled(triple)[0], probability, False, self.names)

    def add_facts(self, facts: Any) -> None:
        """Add events to the history, without training. The model then answers for one step after the last event.

        Args:
            facts: Anything with times that `read_graph` reads. Entities may be new. Known events are skipped.

        Raises:
            InputError: If the facts have no times or times of another kind, or a relation is new.

        Example:
            >>> import npembed
            >>> calls = [("Ada", "calls", "Bob", f"2024-01-{day:02}") for day in range(1, 29)]
            >>> model = npembed.train(calls, "reasoner", epochs=1)
            >>> model.add_facts([("Ada", "calls", "Cy", "2024-01-29")])
            >>> model.time, model.entities
            ('2024-01-30', ['Ada', 'Bob', 'Cy'])
        """
        graph = read_graph_for(self, facts)
        for label in graph.relations:
            get_relation_id(self, label)  # raises for an unknown relation
        vars(self).update(vars(self.on_history(graph, SPLITS)))

    def on_history(self, graph: Graph, splits: Sequence[str]) -> Self:
        """Return a copy that has the entities of `graph`, and the events of its `splits` that have known relations."""
        graph = align_times(graph, self.has_dates)
        if not graph.times:
            raise InputError(f"A forecaster needs facts with times, such as {self.time}, but these have no times.")
        entities, entity_ids = extend_labels(self.entities, graph.entities)
        relation_ids = extend_labels(self.relations, graph.relations)[1]
        events = Events.concatenate(graph.get_events("train").select_rows(slice(0)), *map(graph.get_events, splits))
        events = events._replace(triples=relabel_triples(events.triples, entity_ids, relation_ids))
        events = events.select_rows(events.triples[:, 1] < len(self.relations))
        is_first = np.zeros(len(events.times), bool)
        is_first[np.unique(encode_triples(events.to_keyed_triples()), return_index=True)[1]] = True
        history = self._event_history.add_events(
            events.select_rows(is_first & ~events.is_in(self._event_history.events))
        )
        model = self._copy()
        if len(entities) > len(self.entities):
            model.entities = entities
            model._entity_rows = LabelIndex("entity", entities)
            model._entity_kinds = None, None
        model._event_history = history
        model._type_constraint = None
        model.facts = history.events.triples
        model._time = float(history.events.times.max()) + self._config.scale.step
        return model

    def _set_known_facts(self, graph: Graph) -> None:
        self.add_facts(graph)

    def _build_file_contents(self, include_facts: bool = True) -> ModelFile:
        if not include_facts:
            raise InputError(FACTS_REQUIRED_MESSAGE)
        return super()._build_file_contents()

    def _build_model_contents(self) -> ModelFile:
        scale, mixture_weights, is_recurring = self._config
        document = {
            "features": FEATURE_NAMES,
            "time_scale": scale,
            "has_dates": self.has_dates,
            "trained_event_count": self._trained_event_count,
        }
        arrays = {f"params/{name}": array for name, array in self._params.items()}
        arrays |= {"times": self._event_history.events.times, "mixture": mixture_weights, "is_recurring": is_recurring}
        return ModelFile("graph", {"model": NAME, "forecaster": document}, arrays, FILE_FORMAT)

    def __repr__(self) -> str:
        sizes = f"{len(self.entities):,} entities, {len(self.relations):,} relations, {len(self.facts):,} events"
        return f"Forecaster({sizes}, for {self.time})"


class _FinalAnswers(AnswerIndex):
    """The answers before `time` that cannot occur again, since their relation does not recur."""

    def __init__(self, history: History, is_recurring: Array, side: str, time: float) -> None:
        self._history = history
        self._is_recurring = is_recurring
        self._side = side
        self._time = time

    def find_answers(self, queries: Ids) -> tuple[Ids, Ids]:
        times = np.where(self._is_recurring[queries[:, 1]], -np.inf, self._time)
        rows, answers, _ = self._history.find_answers(
            direct_queries(queries, self._side, len(self._is_recurring)), times
        )
        keys = deduplicate_keys(encode_pairs(rows, answers))
        return keys >> 32, keys & 2**32 - 1


def get_history(model: Forecaster) -> tuple[History, Events]:
    """Return the history of `model`, and the events that it was trained on."""
    history = model._event_history
    return history, history.events.select_rows(slice(model._trained_event_count))


def deserialize_forecaster(contents: ModelFile) -> Forecaster:
    """Return the forecaster in `contents`."""
    document = contents.document["forecaster"]
    if tuple(document["features"]) != FEATURE_NAMES:
        raise InputError("The model file requires features that this npembed lacks. Upgrade npembed.")
    arrays = contents.arrays
    record = Forecaster._read_record(contents)
    return Forecaster(
        event_history=History.from_events(Events(arrays["facts"], arrays["times"]), len(record["relations"])),
        config=FeatureConfig(TimeScale(*document["time_scale"]), arrays["mixture"], arrays["is_recurring"]),
        params=contents.get_array_group("params"),
        has_dates=document["has_dates"],
        trained_event_count=document["trained_event_count"],
        **record,
    )
