"""The third stage of a reasoner's prediction: rerank a `CandidateBatch`, and calibrate the scores to log-odds."""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.reasoning.calibration import Calibrator, Candidates
from npembed.graph.reasoning.features import CandidateBatch
from npembed.graph.reasoning.reranker import Reranker

KNOWN_LOG_ODDS = 30.0  # of a training fact


class RerankingModel(NamedTuple):
    """A reranker, its calibrator, and the names of their input columns."""

    reranker: Reranker
    calibrator: Calibrator
    columns: tuple[str, ...]

    def rerank(self, batch: CandidateBatch) -> Array:
        """Return the float64 scores of the shortlists' slots."""
        directed_relations = batch.queries.directed_relations.take(batch.shortlists.rows)
        return self.reranker.score_candidates(batch.features, directed_relations, batch.prior.astype(np.float64))

    def compute_log_odds(self, batch: CandidateBatch, scores: Array, rows: Ids, entities: Ids) -> Array:
        """Return the log-odds of (m, j) or (1, j) `entities` for the (m,) queries `rows`, given `rerank`'s `scores`."""
        cells = rows[:, None] * batch.queries.entity_count + entities
        prior = batch.unlisted_prior.take(cells)
        is_listed_or_known = prior == -np.inf
        prior[is_listed_or_known] = 0
        indices = np.flatnonzero(is_listed_or_known)
        listed, slots = batch.slots.find_slots(cells.take(indices))
        log_odds = self.calibrator.compute_log_odds(batch, scores, Candidates(rows, prior, indices.take(listed), slots))
        log_odds.put(np.delete(indices, listed), KNOWN_LOG_ODDS)
        return log_odds


def compute_sort_keys(batch: CandidateBatch, scores: Array) -> Array:
    """Return (n, entities) float32 keys that order each query's entities as its log-odds do, without calibration.

    Known answers come first, then the shortlist by the reranker's `scores`, and then the others by their prior.
    """
    keys = batch.unlisted_prior.copy()
    # A rank is exact in float32, whereas rounding a score could create a tie. No prior is as high as 1.
    keys.put(batch.slots.listed_cells, 1 + np.unique(scores[batch.shortlists.mask], return_inverse=True)[1])
    keys.put(batch.queries.known_cells, np.finfo(np.float32).max)
    return keys
