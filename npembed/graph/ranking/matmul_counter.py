"""Count ranks for embeddings by matrix products, on the fastest backend for the requests."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from npembed.core.arrays import tree_map
from npembed.core.backend import Backend
from npembed.core.backend_choice import choose_backend
from npembed.core.numpy_backend import NumpyBackend
from npembed.graph.ranking.cpu_counter import CpuRankCounter
from npembed.graph.ranking.gpu_counter import GpuRankCounter
from npembed.graph.ranking.requests import RankCounts, RankingRequest
from npembed.graph.scoring.scorer import Scorer


def choose_ranking_backend(scorer: Scorer, query_count: int, name: str = "auto") -> Backend:
    """Return the table's backend if it is on devices, and otherwise the fastest for `query_count` queries."""
    if not scorer.backend.is_in_host_memory:
        return scorer.backend
    cost_per_pair = scorer.dim / 50 + scorer.model.comparator.get_floats_per_pair(scorer.dim)
    return choose_backend(name, scorer.dtype, numpy_seconds=query_count * scorer.entity_count * cost_per_pair * 4e-10)


class MatmulRankCounter:
    """Counts for the same requests under any number of parameter sets. A GPU keeps the requests between calls."""

    def __init__(self, backend: Backend, memory_budget: float) -> None:
        self._backend = backend
        self._memory_budget = memory_budget
        self._gpu_counters: list[GpuRankCounter] = []

    def count_negatives(self, scorer: Scorer, requests: Sequence[RankingRequest]) -> Iterator[RankCounts]:
        """Yield the counts of each of `requests`, none of which may have per-triple candidates."""
        backend = self._backend
        if backend.is_in_host_memory and not scorer.model.comparator.has_rounding_bound:
            # float32 would leave every candidate within the rounding error.
            table = scorer.backend.get(scorer.params["entity"]).astype(np.float64)
            scorer = replace(scorer, params=scorer.params | {"entity": table}, backend=NumpyBackend("float64"))
            backend = choose_backend(backend.name, "float64")
        if any(request.candidates is not None for request in requests):
            # Each list has its own length, and each length would trigger a compilation.
            backend = NumpyBackend(scorer.dtype)
            for request in requests:
                yield CpuRankCounter(scorer, backend, self._memory_budget, request.candidates).count_negatives(request)
        elif self._backend.is_single_gpu:
            yield from self._count_on_gpu(scorer, requests)
        else:
            yield from map(CpuRankCounter(scorer, backend, self._memory_budget).count_negatives, requests)

    def _count_on_gpu(self, scorer: Scorer, requests: Sequence[RankingRequest]) -> Iterator[RankCounts]:
        params = scorer.params | {"entity": self._backend.put(scorer.params["entity"])}
        self._gpu_counters = self._gpu_counters or [
            GpuRankCounter(scorer, self._backend, self._memory_budget, request) for request in requests
        ]
        results = [gpu_counter.start_counting(params, scorer.radius) for gpu_counter in self._gpu_counters]
        for gpu_counter, result, request in zip(self._gpu_counters, results, requests, strict=True):
            greater_count, has_near_ties = gpu_counter.read_counts(result)
            tie_count = np.zeros_like(greater_count)
            if has_near_ties.any():  # they are usually too few to compile for
                host_params = tree_map(scorer.backend.get, scorer.params)
                host_scorer = replace(scorer, params=host_params, backend=NumpyBackend())
                backend = choose_ranking_backend(host_scorer, has_near_ties.sum())
                counter = CpuRankCounter(host_scorer, backend, self._memory_budget)
                exact_counts = counter.count_negatives(request.select_rows(has_near_ties))
                greater_count[has_near_ties], tie_count[has_near_ties] = exact_counts
            yield RankCounts(greater_count, tie_count)
