"""The names and the order of the reranker's input columns. A column's name is "<source>/<feature>"."""

from collections.abc import Mapping, Sequence
from typing import Any

from npembed.core.errors import InputError
from npembed.graph.reasoning.degree_features import DegreeSource
from npembed.graph.reasoning.ease_features import EaseSource
from npembed.graph.reasoning.embedding_features import EmbeddingSource
from npembed.graph.reasoning.feature_source import FeatureSource
from npembed.graph.reasoning.rule_features import ConstantRuleSource, PathRuleSource

# Files that record no names have this order, followed by each embedding's features. Do not change it.
_GRAPH_COLUMNS = """
    path_rules/pca_max_log  path_rules/standard_max_log  path_rules/specific_max_log
    constant_rules/anchor_max_log  constant_rules/candidate_max_log
    path_rules/pca_second_log  path_rules/standard_second_log  path_rules/specific_second_log
    constant_rules/anchor_second_log  constant_rules/candidate_second_log
    path_rules/pca_noisy_or_log  path_rules/standard_noisy_or_log  path_rules/specific_noisy_or_log
    constant_rules/anchor_noisy_or_log  constant_rules/candidate_noisy_or_log

    path_rules/pca_max  constant_rules/anchor_max  constant_rules/candidate_max
    path_rules/pca_second  constant_rules/anchor_second  constant_rules/candidate_second
    path_rules/pca_noisy_or  constant_rules/anchor_noisy_or  constant_rules/candidate_noisy_or

    path_rules/pca_max_relative  constant_rules/anchor_max_relative  constant_rules/candidate_max_relative
    path_rules/pca_noisy_or_relative

    path_rules/rule_count  constant_rules/anchor_rule_count  constant_rules/candidate_rule_count  path_rules/body_count

    degrees/candidate_relation_degree  degrees/candidate_degree  degrees/is_linked  degrees/is_anchor
    degrees/known_count  degrees/anchor_degree  degrees/has_no_known_answer
    degrees/max_domain_overlap  degrees/min_domain_overlap
"""


def has_ease_columns(columns: Sequence[str]) -> bool:
    """Return whether a reranker with these `columns` uses `EaseSource`."""
    return any(column.startswith(f"{EaseSource.type_name}/") for column in columns)


def get_source_types(embedding_count: int, has_ease: bool) -> dict[str, type[FeatureSource]]:
    """Return the class of each source of a reasoner with `embedding_count` embeddings, by source name."""
    graph_types = {source.type_name: source for source in (PathRuleSource, ConstantRuleSource, DegreeSource)}
    embedding_types = {f"embedding{index}": EmbeddingSource for index in range(embedding_count)}
    return graph_types | embedding_types | ({EaseSource.type_name: EaseSource} if has_ease else {})


def get_default_columns(embedding_count: int, has_ease: bool = False) -> tuple[str, ...]:
    """Return the column names of a new reranker. A file that records none has those without EASE."""
    embedding_columns = (
        f"embedding{index}/{feature}" for index in range(embedding_count) for feature in EmbeddingSource.feature_names
    )
    ease_columns = (f"{EaseSource.type_name}/{feature}" for feature in EaseSource.feature_names if has_ease)
    return (*_GRAPH_COLUMNS.split(), *embedding_columns, *ease_columns)


def describe_sources(embedding_count: int, has_ease: bool) -> dict[str, Any]:
    """Return each source's type and feature names, as a model file records them."""
    return {
        name: {"type": source.type_name, "features": list(source.feature_names)}
        for name, source in get_source_types(embedding_count, has_ease).items()
    }


def validate_sources(stored_sources: Mapping[str, Any], embedding_count: int) -> None:
    """Raise InputError unless this version implements every source and feature in `stored_sources`."""
    supported_sources = describe_sources(embedding_count, has_ease=True)
    for name, stored in stored_sources.items():
        supported = supported_sources.get(name)
        if supported is None or supported["type"] != stored["type"]:
            raise _make_unsupported_error(f"feature source {name!r} of type {stored['type']!r}")
        for feature in stored["features"]:
            if feature not in supported["features"]:
                raise _make_unsupported_error(f"feature '{name}/{feature}'")


def validate_columns(columns: Sequence[str], embedding_count: int, input_count: int) -> None:
    """Raise InputError unless `columns` names `input_count` distinct features that the sources provide."""
    sources = get_source_types(embedding_count, has_ease=embedding_count > 0)
    for column in columns:
        name, _, feature = column.partition("/")
        if name not in sources or feature not in sources[name].feature_names:
            raise _make_unsupported_error(f"feature {column!r}")
    if not len(columns) == len(set(columns)) == input_count:
        raise InputError(
            f"The model file is damaged: its reranker has {input_count} inputs, but feature_columns has "
            f"{len(columns)} names, of which {len(set(columns))} are distinct. Train the model again."
        )


def _make_unsupported_error(description: str) -> InputError:
    return InputError(f"The model file requires the {description}, which this npembed lacks. Upgrade npembed.")
