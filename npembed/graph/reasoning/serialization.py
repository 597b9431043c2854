"""The mapping between a reasoner's parts and the keys of its model file."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile

import numpy as np

from npembed.core.updates import Params
from npembed.graph.embedding import Embedding, deserialize_embedding
from npembed.graph.reasoning.calibration import Calibrator, Format2Calibrator
from npembed.graph.reasoning.feature_columns import (
    describe_sources,
    get_default_columns,
    has_ease_columns,
    validate_columns,
    validate_sources,
)
from npembed.graph.reasoning.features import GraphSources
from npembed.graph.reasoning.network import get_feature_count
from npembed.graph.reasoning.reranker import Reranker
from npembed.graph.reasoning.reranking_model import RerankingModel
from npembed.graph.rules.path_rules import PathRules
from npembed.graph.rules.path_search import PathSearchConfig
from npembed.graph.triples.graph_index import GraphIndex
from npembed.io.model_file import ModelFile

# The keys of a reasoner's reranking models
RULES_ONLY = "rules"
WITH_EMBEDDINGS = "both"

# Stored key -> field
_RULE_FIELDS = {
    "starts": "starts",
    "bodies": "bodies",
    "support": "support",
    "pairs": "body_support",
    "pairs_with_head": "pca_body_support",
}
_CALIBRATOR_FIELDS = {"rates": "rates", "offsets": "offsets", "restored_ratios": "restored_ratios"}


def serialize_parts(
    rules: PathRules,
    search_config: PathSearchConfig,
    embeddings: Sequence[Embedding],
    reranking_models: Mapping[str, RerankingModel],
) -> ModelFile:
    """Return the file contents that hold a reasoner's parts."""
    groups: dict[str, Params] = {"rules": {key: getattr(rules, field) for key, field in _RULE_FIELDS.items()}}
    embedding_documents = []
    for index, embedding in enumerate(embeddings):
        contents = embedding._build_model_contents()
        groups[f"vectors/{index}"] = contents.arrays
        record = {"settings": embedding.settings, "epoch": embedding.epoch, "history": embedding.history}
        embedding_documents.append(contents.document | record)

    file_format = 3
    rerankers = {}
    for name, (reranker, calibrator, _) in reranking_models.items():
        if isinstance(calibrator, Format2Calibrator):
            groups[f"odds/{name}"] = calibrator.networks[0] | {"rates": calibrator.rates}
            file_format = 2
        else:
            groups[f"odds/{name}"] = {key: getattr(calibrator, field) for key, field in _CALIBRATOR_FIELDS.items()}
            groups |= {f"odds/{name}/{index}": network for index, network in enumerate(calibrator.networks)}
        groups |= {f"judge/{name}/{index}": network for index, network in enumerate(reranker.networks)}
        rerankers[name] = [len(reranker.networks), reranker.residual_scale]

    document = {"reach": search_config, "vectors": embedding_documents, "judges": rerankers}
    if file_format == 3:
        has_ease = any(has_ease_columns(model.columns) for model in reranking_models.values())
        document["feature_sources"] = describe_sources(len(embeddings), has_ease)
        document["feature_columns"] = {name: list(model.columns) for name, model in reranking_models.items()}
    arrays = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
    return ModelFile("graph", document, arrays, format=file_format)


def deserialize_parts(
    contents: ModelFile,
) -> tuple[PathRules, PathSearchConfig, list[Embedding], dict[str, RerankingModel]]:
    """Return the arguments of `serialize_parts`. Raise InputError if `contents` requires an unsupported feature."""
    document = contents.document
    validate_sources(document.get("feature_sources", {}), len(document["vectors"]))
    labels = {name: document[name] for name in ("entities", "relations", "names", "types")}
    embeddings = []
    for index, embedding_document in enumerate(document["vectors"]):
        arrays = contents.get_array_group(f"vectors/{index}") | {"facts": contents.arrays["facts"]}
        embeddings.append(deserialize_embedding(ModelFile("graph", embedding_document | labels, arrays)))

    reranking_models = {}
    for name, (network_count, residual_scale) in document["judges"].items():
        networks = [contents.get_array_group(f"judge/{name}/{index}") for index in range(network_count)]
        embedding_count = 0 if name == RULES_ONLY else len(embeddings)
        columns = tuple(document.get("feature_columns", {}).get(name, get_default_columns(embedding_count)))
        validate_columns(columns, embedding_count, get_feature_count(networks[0]))
        calibrator = _deserialize_calibrator(contents, f"odds/{name}")
        reranking_models[name] = RerankingModel(Reranker(networks, residual_scale), calibrator, columns)
    rules = PathRules(**{field: contents.arrays[f"rules/{key}"] for key, field in _RULE_FIELDS.items()})
    return rules, PathSearchConfig(*document["reach"]), embeddings, reranking_models


def serialize_indexes(sources: GraphSources) -> Params:
    """Return the sorted forms of the facts, so that a loaded reasoner answers without sorting them again."""
    groups = {"index": sources.path_rules.index.to_arrays(), "body_atoms": sources.constant_rules.rules.arrays}
    return {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}


def deserialize_indexes(contents: ModelFile) -> tuple[GraphIndex, Params] | None:
    """Return the graph index and the body atoms, or None if the file has none. They follow from the facts."""
    if not (arrays := contents.get_array_group("index")):
        return None
    return GraphIndex.from_arrays(contents.arrays["facts"], arrays), contents.get_array_group("body_atoms")


def _deserialize_calibrator(contents: ModelFile, prefix: str) -> Calibrator:
    arrays = contents.get_array_group(prefix)
    if contents.format == 2:
        rates = arrays.pop("rates")
        return Format2Calibrator([arrays], rates, np.zeros_like(rates), np.zeros_like(rates))
    networks = takewhile(bool, (contents.get_array_group(f"{prefix}/{index}") for index in count()))
    return Calibrator(list(networks), **{field: arrays[key] for key, field in _CALIBRATOR_FIELDS.items()})
