"""The options of a training step: those that change the compiled program, and those that are only its inputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.core.options import check_options, option
from npembed.models.penalties import PENALTIES

LOSSES = ("softmax", "margin", "sigmoid-margin", "logistic", "self-adversarial")


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The structure of the loss. It is hashable, and so can be a static argument of `jax.jit`.

    Args:
        loss: "softmax", "margin", "sigmoid-margin", "logistic", "self-adversarial", or a function of the positive
            scores, (...), and the negative scores, (..., negatives).
        negatives: The number of sampled negatives per triple, or "all" for every entity.
        shared_negatives: Whether a batch shares one set of negatives, which makes scoring a matrix product.
        self_negative: Whether a sampled softmax always counts the anchor as a candidate.
        reciprocal: Whether each relation has separate parameters for predicting heads.
        penalty: "none", "f2", "relation-f2", "n3", "dura", "constraints", or a function of (h, r, t).
        unit_entities: Whether a step rescales entity vectors to length 1.
        tanh_entities: Whether entity vectors pass through tanh.
        reduction: "mean" or "sum" over the batch.

    Raises:
        InputError: If a value is not allowed, or two values conflict.

    Example:
        >>> from npembed.functional import LossConfig
        >>> LossConfig(loss="margin", negatives=1, shared_negatives=False).reciprocal
        True
    """

    loss: Any = option(
        "softmax", "the loss to minimize, or a function of the scores (true, false)", LOSSES, accepts=callable
    )
    negatives: int | str = option(1024, "negatives per triple, or all entities", ["all"], minimum=1)
    shared_negatives: bool = option(True, "one set of negatives for the batch, instead of one per triple")
    self_negative: bool = option(False, "in a sampled softmax, always count the anchor as a candidate")
    reciprocal: bool = option(True, "give each relation separate parameters for predicting heads")
    penalty: Any = option(
        "none", "on a batch's rows, or a function of (h, r, t)", ["none", *PENALTIES], accepts=callable
    )
    unit_entities: bool = option(False, "rescale entities to length 1 after each step")
    tanh_entities: bool = option(False, "pass entity vectors through tanh")
    reduction: str = option("mean", "average the loss over a batch, or sum it", ["mean", "sum"])

    def __post_init__(self) -> None:
        check_options(self)
        if self.negatives == "all" and not self.shared_negatives:
            raise InputError("With shared_negatives off, negatives must be a number, such as 32, and not 'all'.")
        if self.self_negative and self.loss != "softmax":
            raise InputError(f"self_negative needs the softmax loss, but loss is {self.loss!r}.")

    @property
    def negative_count(self) -> int:
        """The number of sampled negatives per triple, or 0 if every entity is one."""
        return 0 if isinstance(self.negatives, str) else self.negatives

    @property
    def scores_anchor_separately(self) -> bool:
        """Whether the anchor is an extra candidate, and so is masked among the sampled negatives."""
        return self.self_negative and self.negative_count > 0


class Hyperparams(NamedTuple):
    """The numbers of a training step. They are a pytree, so `jax.jit` traces them and `jax.vmap` can map over them.

    Args:
        learning_rate: The step size of npembed's optimizers. An optax optimizer has its own.
        penalty_weight: The factor of the penalty in `LossConfig`.
        margin: The gap of the margin losses, and the offset of the logistic losses.
        temperature: How strongly the self-adversarial loss weights hard negatives.
        dropout: The fraction of the anchor's vector and of the query vector to zero, or None for no dropout.
        relation_prediction: The weight of a softmax over relations, or None to skip it.
        weight_decay: For npembed's optimizers, shrink all parameters by this times `learning_rate`, or None.

    Example:
        >>> from npembed.functional import Hyperparams
        >>> Hyperparams(learning_rate=0.3)._replace(penalty_weight=0.05)[:2]
        (0.3, 0.05)
    """

    learning_rate: Array | float = 0.1
    penalty_weight: Array | float = 0.0
    margin: Array | float = 1.0
    temperature: Array | float = 1.0
    dropout: Array | float | None = None
    relation_prediction: Array | float | None = None
    weight_decay: Array | float | None = None
