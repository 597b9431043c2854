"""Binary classification metrics for scores and probabilities."""

import numpy as np

from npembed.core.arrays import Array, softplus
from npembed.core.errors import InputError


def count_at_thresholds(truth: Array, scores: Array) -> tuple[Array, Array, Array]:
    """Return the distinct scores, highest first, and the true and false positive counts with each as the threshold."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
    true_positives = np.cumsum(truth[order])[ends]
    return scores[order[ends]], true_positives, ends + 1 - true_positives


def auc_pr(truth: Array, scores: Array) -> float:
    """Return the area under the precision-recall curve, as average precision. The order of ties has no effect.

    Args:
        truth: For each item, True or 1 if it is positive.
        scores: Higher is more likely true.

    Returns:
        A number from 0 to 1.

    Raises:
        InputError: If no item is positive, or a score is NaN.

    Example:
        >>> from npembed.graph.tasks import auc_pr
        >>> auc_pr([0, 1], [0.9, 0.2])
        0.5
    """
    truth = np.asarray(truth)
    scores = np.asarray(scores, np.float64)
    if truth.ndim != 1 or truth.shape != scores.shape:
        raise InputError(
            f"truth and scores must be 1-D and of equal length, but have shapes {truth.shape} and {scores.shape}."
        )
    if not np.isin(truth, (-1, 0, 1)).all() or np.isnan(scores).any():
        raise InputError("truth must contain only True and False, or 1 and 0 or -1, and scores must not contain NaN.")
    if not (truth == 1).any():
        raise InputError("truth must contain at least one true item for AUC-PR, but has none.")
    _, true_positives, false_positives = count_at_thresholds(truth == 1, scores)
    return float(
        np.diff(true_positives, prepend=0) @ (true_positives / (true_positives + false_positives)) / true_positives[-1]
    )


def log_likelihood(truth: Array, logits: Array) -> float:
    """Return the mean natural logarithm of the probability that `logits` assign to `truth`."""
    return float(-np.mean(softplus(np.where(truth, -logits, logits))))


def calibration_error(truth: Array, probabilities: Array, bin_count: int = 10) -> float:
    """Return the expected calibration error over `bin_count` probability bins of equal width."""
    bin_indices = np.minimum((probabilities * bin_count).astype(int), bin_count - 1)
    return float(np.abs(np.bincount(bin_indices, probabilities - truth)).sum() / len(truth))
