"""The validation metric of a run: MRR on a fixed sample of the validation triples."""

from functools import cached_property, partial

import numpy as np

from npembed.core.backend import Backend
from npembed.graph.graph import Graph
from npembed.graph.ranking.matmul_counter import MatmulRankCounter
from npembed.graph.ranking.ranker import Ranker
from npembed.graph.scoring.scorer import Scorer


class MrrValidator:
    """Ranks up to `max_size` triples of `graph.valid`, filtered by train and valid only. `len` is the sample size."""

    def __init__(self, graph: Graph, max_size: int, backend: Backend, memory_budget: float) -> None:
        self._graph = graph
        self._triples = graph.valid[np.random.default_rng(0).permutation(len(graph.valid))[:max_size]]
        self._counter = MatmulRankCounter(backend, memory_budget)

    def __len__(self) -> int:
        return len(self._triples)

    @cached_property
    def _ranker(self) -> Ranker:
        facts = np.concatenate([self._graph.train, self._graph.valid])
        return Ranker(self._triples, facts, len(self._graph.entities))

    def compute_mrr(self, scorer: Scorer) -> float:
        """Return the mean reciprocal rank under `scorer`'s parameters."""
        return float(np.mean(1 / self._ranker.compute_ranks(partial(self._counter.count_negatives, scorer))))
