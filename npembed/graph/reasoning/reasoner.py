"""The reasoner. For each chunk of queries it retrieves candidates, computes their features, and reranks them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.errors import InputError, check_count
from npembed.graph.embedding import Embedding
from npembed.graph.facts import find_entity_kind, get_entity_kinds, replace_metadata
from npembed.graph.graph import Graph
from npembed.graph.labels import extend_labels, get_relation_id, get_triple_ids
from npembed.graph.nodes import resolve_nodes
from npembed.graph.predictor import compute_probabilities, score_triple_ids
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.reading.read import read_graph
from npembed.graph.reasoning import prediction
from npembed.graph.reasoning.explanation import Explanation, find_reasons
from npembed.graph.reasoning.features import FeatureExtractor, build_graph_sources
from npembed.graph.reasoning.reranking_model import KNOWN_LOG_ODDS, RerankingModel
from npembed.graph.reasoning.serialization import (
    RULES_ONLY,
    WITH_EMBEDDINGS,
    deserialize_indexes,
    deserialize_parts,
    serialize_indexes,
    serialize_parts,
)
from npembed.graph.rules.constant_rules import index_body_atoms
from npembed.graph.rules.path_rules import PathRules
from npembed.graph.rules.path_search import PathSearchConfig
from npembed.graph.trained import TrainedModel
from npembed.graph.triples.answer_index import AnswerIndex, IndexedAnswers, direct_queries
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.sets import deduplicate_triples
from npembed.io.model_file import ModelFile

NAME = "reasoner"
FACTS_REQUIRED_MESSAGE = "A reasoner predicts from its facts, so it cannot be saved without them."
_DERIVED_ATTRIBUTES = ("feature_extractor", "_stored_indexes")


class Reasoner(TrainedModel):
    """Reranks candidates by embedding scores and counted rules. `train(graph, "reasoner")` returns one.

    It is a `Predictor` whose scores are log-odds, so every prediction has a `probability`: that of the triple being in
    a held-out set as large as the validation split. It comes from the triple's tail query, whichever side was
    predicted. A training fact has the probability 1.

    Attributes:
        vectors: Its embeddings. There may be none.

    Example:
        >>> import npembed
        >>> model = npembed.train("family", "reasoner", vectors=())
        >>> model.predict(head="Ada", relation="mother", top=1)[0].tail
        'Priya'
    """

    _scores_are_log_odds: ClassVar[bool] = True
    _trains_on_validation = True
    facts: Array
    _stored_indexes: tuple[GraphIndex, dict[str, Array]] | None = None  # from its file

    def __init__(
        self,
        entities: Sequence[str],
        relations: Sequence[str],
        rules: PathRules,
        search_config: PathSearchConfig,
        vectors: Sequence[Embedding],
        reranking_models: dict[str, RerankingModel],
        **record: Any,
    ) -> None:
        super().__init__(entities, relations, **record)
        self.vectors = list(vectors)
        self.rules = rules
        self.search_config = search_config
        self.reranking_models = reranking_models  # RULES_ONLY, and WITH_EMBEDDINGS if there are any

    @property
    def name(self) -> str:
        """The model name that `train` takes."""
        return NAME

    @property
    def _reranking_model(self) -> RerankingModel:
        return self.reranking_models[WITH_EMBEDDINGS if self.vectors else RULES_ONLY]

    @cached_property
    def feature_extractor(self) -> FeatureExtractor:
        """The feature sources over the indexed facts. It is built on first use, and is not pickled."""
        if self._stored_indexes:
            index, atom_arrays = self._stored_indexes
        else:
            index = GraphIndex(deduplicate_triples(self.facts), len(self.entities), len(self.relations))
            atom_arrays = index_body_atoms(index)
        sources = build_graph_sources(
            index, atom_arrays, self.rules, self.search_config, self.settings["already_linked"]
        )
        return FeatureExtractor(sources, self.vectors, self._reranking_model.columns)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED_ATTRIBUTES}

    def _set_known_facts(self, graph: Graph) -> None:
        """Use the training facts of `graph`, which has the same labels, without training on them."""
        super()._set_known_facts(graph)
        for name in _DERIVED_ATTRIBUTES:
            vars(self).pop(name, None)

    def _get_graph_index(self) -> GraphIndex:
        return self.feature_extractor.index

    def _build_answer_index(self, side: str) -> AnswerIndex:
        return IndexedAnswers(self._get_graph_index(), side)

    def get_first_embedding(self) -> Embedding:
        """Return the first of `vectors`, with this model's names and types. Raise InputError if there is none."""
        if not self.vectors:
            raise InputError("This reasoner uses rules alone, and has no vectors. Train it with an embedding.")
        return replace_metadata(self.vectors[0], names=self.names, types=self.types)

    def scores(self, questions: Ids, side: str, candidates: Ids | None = None) -> Array:
        """Return log-odds: see `Predictor.scores`. The shortlist comes from all entities, whatever the `candidates`."""
        queries = direct_queries(questions, side, len(self.relations))
        candidates = np.arange(len(self.entities))[None] if candidates is None else candidates
        return prediction.score_candidates(self.feature_extractor, self._reranking_model, queries, candidates)

    def _find_top_answers(
        self, queries: Ids, side: str, top: int, get_excluded_ids: Any
    ) -> Iterator[tuple[Ids, Array]]:
        if len(queries):
            model = self._reranking_model
            yield from prediction.find_top_answers(self.feature_extractor, model, queries, side, top, get_excluded_ids)

    def _count_ranks(self, requests: Sequence[RankingRequest], memory_budget: float, backend: str) -> list[RankCounts]:
        return prediction.count_ranks(self.feature_extractor, self._reranking_model, requests, memory_budget)

    def explain(self, head: str, relation: str, tail: str, *, top: int = 5) -> Explanation:
        """Return the most confident rules that predict a triple.

        Args:
            head: A label or a readable name, as `relation` and `tail` are.
            top: The maximum number of reasons.

        Returns:
            Rows of `Reason`, most confident first. Each has its `rule`, its smoothed PCA `confidence`, its `support`,
            and the `facts` that ground it. If there are none, the score comes from the embeddings alone.

        Raises:
            InputError: If a label is unknown.

        Example:
            >>> import npembed
            >>> model = npembed.train("family", "reasoner", vectors=())
            >>> model.explain("Ada", "mother", "Priya")[0].confidence > 0.5
            True
        """
        triple = get_triple_ids(self, [(head, relation, tail)])
        reasons = find_reasons(self, self.feature_extractor.graph_sources, triple[0].tolist(), check_count("top", top))
        scores = score_triple_ids(self, triple)
        probability = None if scores[0] == KNOWN_LOG_ODDS else compute_probabilities(self, triple, scores)[0]
        return Explanation(reasons, self.labelled(triple)[0], probability, bool(self.vectors), self.names)

    def on(self, facts: Any, *, nodes: Any = None) -> "Reasoner":
        """Return this reasoner over another graph with the same relations, without training.

        Path rules and the reranker transfer, and rules with constants are recounted. Embeddings do not transfer.

        Args:
            facts: Anything that `read_graph` reads. Only its training split is used as facts.
            nodes: The names and types of its entities, as for `train`.

        Returns:
            A `Reasoner` with the other graph's entities.

        Raises:
            InputError: If a fact has a relation that the reasoner lacks.

        Example:
            >>> import npembed
            >>> model = npembed.train("family", "reasoner", vectors=())
            >>> other = model.on([("Kim", "mother", "Lee"), ("Lee", "mother", "Sam")])
            >>> other.predict(head="Kim", relation="grandmother", top=1)[0].tail
            'Sam'
        """
        graph = read_graph(facts)
        triples = graph.train.copy()
        relations, relation_ids = extend_labels(self.relations, graph.relations)
        triples[:, 1] = relation_ids[triples[:, 1]]
        if not len(triples):
            raise InputError("facts must contain training triples, but the graph has no training triples.")
        get_relation_id(self, relations[triples[:, 1].max()])  # raises for an unknown relation
        if (kinds := get_entity_kinds(self)) is not None:
            entity_kinds = np.array([find_entity_kind(self, label) for label in graph.entities])
            triples = kinds.orient_triples(triples, entity_kinds)
        names, types = resolve_nodes(nodes, graph)
        names = {label: self.names[label] for label in self.relations if label in self.names} | names
        models = {RULES_ONLY: self.reranking_models[RULES_ONLY]}
        record = {"facts": triples, "names": names, "types": types, "settings": self.settings | {"vectors": "none"}}
        return Reasoner(graph.entities, self.relations, self.rules, self.search_config, [], models, **record)

    def _build_file_contents(self, include_facts: bool = True) -> ModelFile:
        """Return what `save` writes."""
        if not include_facts:
            raise InputError(FACTS_REQUIRED_MESSAGE)
        return super()._build_file_contents()

    def _build_model_contents(self) -> ModelFile:
        """Return the file contents that hold the rules, the networks, the embeddings and the indexes."""
        contents = serialize_parts(self.rules, self.search_config, self.vectors, self.reranking_models)
        contents.document["model"] = NAME
        contents.arrays.update(serialize_indexes(self.feature_extractor.graph_sources))
        return contents

    @classmethod
    def from_file_contents(cls, contents: ModelFile) -> "Reasoner":
        """Return the reasoner in a file's `contents`."""
        rules, search_config, embeddings, models = deserialize_parts(contents)
        record = cls._read_record(contents)
        reasoner = cls(rules=rules, search_config=search_config, vectors=embeddings, reranking_models=models, **record)
        reasoner._stored_indexes = deserialize_indexes(contents)
        return reasoner

    def __repr__(self) -> str:
        sizes = (
            f"{len(self.entities):,} entities, {len(self.relations):,} relations, {len(self.rules.bodies):,} path rules"
        )
        return f"Reasoner({sizes}, vectors: {', '.join(embedding.name for embedding in self.vectors) or 'none'})"


def unwrap_embedding(model: Any) -> Any:
    """Return the first embedding of `model` if it is a reasoner, and otherwise `model`."""
    if getattr(model, "uses_time", False):
        raise InputError("The reasoner of a graph with times has no embedding of its own. Train one, such as complex.")
    return model.get_first_embedding() if isinstance(model, Reasoner) else model
