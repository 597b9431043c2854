"""Decision thresholds and probability calibration, fitted on held-out items."""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, sigmoid, softplus
from npembed.graph.tasks.metrics import count_at_thresholds
from npembed.graph.triples.grouping import group_indices

_MAX_NEWTON_STEPS = 50
_GLOBAL_PRIOR_PRECISION = 0.01  # for standardized scores
_GROUP_PRIOR_PRECISION = 1.0


def find_best_threshold(truth: Array, scores: Array, fallback: float = 0.0) -> float:
    """Return the most accurate threshold, midway between two scores. Ties go to the one nearest `fallback`."""
    unique_scores, true_positives, false_positives = count_at_thresholds(truth, scores)
    thresholds = np.concatenate([[np.inf], (unique_scores[:-1] + unique_scores[1:]) / 2, [-np.inf]])
    gain = np.append(0, true_positives - false_positives)
    best_thresholds = thresholds[gain == gain.max()]
    return float(best_thresholds[np.argmin(np.abs(best_thresholds - fallback))])


class Calibration(NamedTuple):
    """Platt scaling: P(true) = sigmoid(slope · score + offset), with a slope and an offset for each group."""

    slopes: Array
    offsets: Array

    def compute_logits(self, scores: Array, groups: Array) -> Array:
        """Return the calibrated logit of each of `scores`, whose group ids are `groups`."""
        return self.slopes[groups] * scores + self.offsets[groups]


def fit_calibration(truth: Array, scores: Array, groups: Array, group_count: int) -> Calibration:
    """Fit a global curve to all items, and then a curve for each group, with the global curve as its prior."""
    mean = scores.mean()
    std = scores.std() or 1.0
    features = np.stack([(scores - mean) / std, np.ones(len(scores))], axis=1)
    global_weights = _fit_logistic_regression(features, truth, np.zeros(2), _GLOBAL_PRIOR_PRECISION)
    weights = np.tile(global_weights, (group_count, 1))
    for group, rows in group_indices(groups):
        weights[group] = _fit_logistic_regression(features[rows], truth[rows], global_weights, _GROUP_PRIOR_PRECISION)
    slopes = weights[:, 0] / std
    return Calibration(slopes, weights[:, 1] - slopes * mean)


def _fit_logistic_regression(features: Array, truth: Array, prior: Array, precision: float) -> Array:
    """Return the weights, by Newton's method. The Gaussian `prior` keeps them finite on separable data."""

    def compute_loss(weights: Array) -> float:
        logits = features @ weights
        return float(np.sum(softplus(logits) - truth * logits) + precision / 2 * np.sum((weights - prior) ** 2))

    weights = prior
    current_loss = compute_loss(prior)
    for _ in range(_MAX_NEWTON_STEPS):
        p = sigmoid(features @ weights)
        gradient = features.T @ (p - truth) + precision * (weights - prior)
        step = np.linalg.solve((features.T * (p * (1 - p))) @ features + precision * np.eye(2), gradient)
        if gradient @ step < 1e-9 * (1 + current_loss):
            break
        while (new_loss := compute_loss(weights - step)) > current_loss:
            step /= 2
        weights = weights - step
        current_loss = new_loss
    return weights
