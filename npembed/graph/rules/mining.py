"""`mine_rules`: enumerate candidate chains, shortlist them by embedding similarity, and count the shortlist."""

from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, check_count
from npembed.graph.embedding import Embedding
from npembed.graph.labels import extend_labels, get_relation_id
from npembed.graph.reading.read import read_graph
from npembed.graph.rules.chains import CandidateChains, find_redundant_inverses
from npembed.graph.rules.confidence import CountedRule, count_rules, drop_subsumed_rules
from npembed.graph.rules.exact_paths import PathEnumerator
from npembed.graph.rules.results import Rules
from npembed.graph.rules.similarity import RelationComposer, shortlist_chains
from npembed.graph.triples.graph_index import GraphIndex
from npembed.graph.triples.sets import deduplicate_triples

_DEFAULT_FRACTION = 0.1
_MAX_CHAINS_PER_HEAD = 100
_MIN_COUNTED_CHAINS = 2000  # counting these takes about as long as shortlisting them
_MAX_RELATION_COUNT = 2500
_MAX_CANDIDATE_COUNT = 10**8


@runtime_checkable
class _EmbeddingProvider(Protocol):
    """A model that contains an embedding, as a reasoner does."""

    def get_first_embedding(self) -> Embedding: ...


def mine_rules(
    embedding: Any,
    graph: Any = None,
    *,
    lengths: int | Collection[int] = (2, 3),
    relations: str | Collection[str] | None = None,
    min_support: int = 3,
    min_confidence: float = 0.1,
    share: float | None = None,
    redundant: bool = False,
) -> Rules:
    """Mine Horn rules: shortlist chains of relations by embedding similarity, and count them exactly.

    Args:
        embedding: A trained embedding whose relations compose, or a reasoner whose first embedding does.
        graph: Count on this graph's training split instead of the model's facts.
        lengths: The number of atoms in a body: 2, 3 or both.
        relations: The head relations. The default is all.
        min_support: The minimum number of known facts that a rule implies.
        min_confidence: The minimum of support / pairs.
        share: The fraction of each head's candidates to count, most similar first; 1 is exhaustive. The default is 0.1,
            with at most 100 for each head and length, but at least about 2,000 for each length.
        redundant: Also keep bodies that invert a symmetric relation, and long rules that shorter ones subsume.

    Returns:
        Rows of `Rule`, most confident first. Their `implied` method lists the new facts that follow.

    Raises:
        InputError: If the model's relations do not compose, or there are too many candidates.

    Example:
        >>> import npembed
        >>> rules = npembed.mine_rules(npembed.train("family", dim=8, epochs=1), lengths=2, relations="grandmother")
        >>> ("mother", "mother") in [rule.body for rule in rules]
        True
    """
    if isinstance(embedding, _EmbeddingProvider):
        embedding = embedding.get_first_embedding()
    if not isinstance(embedding, Embedding):
        raise InputError(f"embedding must be a graph model that has vectors, not {type(embedding).__name__}.")
    requested_lengths = set(lengths) if isinstance(lengths, Collection) else {lengths}
    if not requested_lengths or not requested_lengths <= {2, 3}:
        raise InputError(f"lengths must be 2 or 3 atoms, or both, not {lengths!r}.")
    check_count("min_support", min_support)
    if not isinstance(min_confidence, Real) or not 0 <= min_confidence <= 1:
        raise InputError(f"min_confidence must be from 0 to 1, not {min_confidence!r}.")
    if share is not None and (not isinstance(share, Real) or not 0 < share <= 1):
        raise InputError(f"share must be above 0 and at most 1, not {share!r}.")
    relation_count = len(embedding.relations)
    if relation_count > _MAX_RELATION_COUNT:
        raise InputError(f"Rule mining supports at most {_MAX_RELATION_COUNT:,} relations, not {relation_count:,}.")
    composer = RelationComposer(embedding)
    heads = _resolve_heads(embedding, relations)

    facts, entities = _load_facts(embedding, graph)
    facts = deduplicate_triples(facts[facts[:, 0] != facts[:, 2]])  # a self-loop is on no path
    index = GraphIndex(facts.astype(np.int64), len(entities), relation_count)
    chains = CandidateChains(index, heads, redundant | ~find_redundant_inverses(index), min_support)
    counts_by_head = {length: chains.count_by_head(length) for length in (2, 3) if length in requested_lengths}
    candidate_counts = {length: int(counts.sum()) for length, counts in counts_by_head.items()}
    if (total := sum(candidate_counts.values())) > _MAX_CANDIDATE_COUNT:
        raise InputError(
            f"There are {total:,} candidate chains, and the limit is {_MAX_CANDIDATE_COUNT:,}. "
            "Use bodies of 2 atoms, fewer head relations, or a higher minimum support."
        )
    enumerator = PathEnumerator(index)
    rules: list[CountedRule] = []
    shortlist_sizes = {}
    for length, counts in counts_by_head.items():
        shortlist = shortlist_chains(composer, chains.iter_batches(length), length, _compute_quotas(counts, share))
        new_rules = list(count_rules(enumerator, shortlist, min_support, min_confidence))
        rules += new_rules if redundant else drop_subsumed_rules(index, rules, new_rules)
        shortlist_sizes[length] = len(shortlist.heads)
    return Rules(rules, enumerator, entities, embedding.relations, candidate_counts, shortlist_sizes)


def _resolve_heads(embedding: Embedding, relations: str | Collection[str] | None) -> list[int]:
    if relations is None:
        return list(range(len(embedding.relations)))
    labels = [relations] if isinstance(relations, str) else list(relations)
    if not labels:
        raise InputError("relations is empty. Pass at least one relation, or omit it to use all.")
    return sorted({get_relation_id(embedding, label) for label in labels})


def _load_facts(embedding: Embedding, source: Any) -> tuple[Array, Sequence[str]]:
    """Return facts with the model's relation ids, and the labels of their entities, which may be new to the model."""
    if source is None:
        if embedding.facts is None:
            raise InputError("Rules are counted on facts, but this model was saved without its facts. Pass its graph.")
        return embedding.facts, embedding.entities
    graph = read_graph(source).drop_times()
    facts = graph.train.copy()
    facts[:, 1] = extend_labels(embedding.relations, graph.relations)[1][facts[:, 1]]
    facts = facts[facts[:, 1] < len(embedding.relations)]
    if not len(facts):
        raise InputError("No training triple of graph uses one of the model's relations. Pass the model's graph.")
    return facts, graph.entities


def _compute_quotas(candidate_counts: Array, fraction: float | None) -> Array:
    """Return how many of each head's candidates to count."""
    if fraction is not None:
        return np.maximum(1, (fraction * candidate_counts).astype(int))
    min_quotas = _compute_quotas(candidate_counts, _MIN_COUNTED_CHAINS / max(1, candidate_counts.sum()))
    default_quotas = np.minimum(_compute_quotas(candidate_counts, _DEFAULT_FRACTION), _MAX_CHAINS_PER_HEAD)
    return np.maximum(default_quotas, min_quotas)
