"""Check a custom model, loss and penalty before training. A wrong gradient would silently give a worse model."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from npembed.core.arrays import Array, Tree
from npembed.core.autodiff import call_formula, check_traceable, custom_or_autodiff_vjp, is_vjp, preserve_float64
from npembed.core.errors import InputError, MissingExtraError
from npembed.core.losses import MASKED
from npembed.graph.settings import TrainingSettings
from npembed.models import Model, invariants
from npembed.models.pairwise_comparator import PairwiseComparator

_MAX_FLOAT_COUNT = 2**16  # of the weights of a model with only a score, which go with every query


def check_custom_code(model: Model, settings: TrainingSettings) -> str | None:
    """Raise if custom code is wrong, and return a description of the part that needs JAX's autodiff, if any."""
    needs_autodiff = None
    if not type(model).__module__.startswith("npembed."):
        _check_model(model, settings.dim, _list_required_invariants(settings))
        if model.needs_autodiff:
            needs_autodiff = "A model with no pullback"
    generator = np.random.default_rng(0)
    if callable(settings.loss):
        scores = {"true": generator.normal(size=(2, 3)), "false": generator.normal(size=(2, 3, 5))}
        if not _check_function("loss", settings.loss, scores):
            needs_autodiff = "A loss with no pullback"
        _check_masking(settings.loss)
    if callable(settings.penalty):
        triples = dict(
            zip("hrt", invariants.InputSampler(model, settings.dim, generator).sample_triples(), strict=True)
        )
        if not _check_function("penalty", settings.penalty, triples):
            needs_autodiff = "A penalty with no pullback"
    return needs_autodiff


def _list_required_invariants(settings: TrainingSettings) -> tuple[str, ...]:
    names = ["broadcasting", "pullbacks", f"penalty {settings.penalty}"]
    if not settings.reciprocal:
        names.append("heads")
    if settings.relation_prediction:
        names.append("relations")
    return tuple(names)


@contextmanager
def _report_failure(subject: str) -> Iterator[None]:
    try:
        with preserve_float64(), np.errstate(all="ignore"):
            yield
    except MissingExtraError:
        raise
    except InputError as error:
        raise InputError(f"{subject} cannot be trained: {str(error).rstrip('.')}.") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"{subject} cannot be trained: on small random inputs it raises {cause}\nA formula must take any leading "
            "axes, and get functions such as tanh from npembed.core.arrays.namespace(x), not from NumPy."
        ) from error


@functools.lru_cache(maxsize=64)
def _check_model(model: Model, dim: int, names: tuple[str, ...]) -> None:
    float_count = sum(math.prod(weight.shape) for weight in model.weights(dim).values())
    if isinstance(model.comparator, PairwiseComparator) and float_count > _MAX_FLOAT_COUNT:
        raise InputError(
            f"{model.name} gives only a score, so its weights can hold {_MAX_FLOAT_COUNT:,} numbers a relation, "
            f"not {float_count:,}. Lower dim, or write it as query(h, r)."
        )
    samples = invariants.InputSampler(model, dim, np.random.default_rng(0))
    if model.needs_autodiff and type(model.comparator).__module__.startswith("npembed."):
        names = tuple(name for name in names if name != "pullbacks")  # all are built in
    with _report_failure(model.name):
        for name, check_invariant in invariants.get_invariants(model).items():
            if name in names:
                check_invariant(samples)
        if model.needs_autodiff:
            check_traceable(lambda h, r, t: model.vjp(h, r, t)[0], *samples.sample_triples())


def _check_function(kind: str, function: Callable[..., Tree], inputs: dict[str, Tree]) -> bool:
    """Check `function` on (2, 3) triples, and return whether it provides its own pullback."""
    with _report_failure(f"The {kind}"):
        vjp = functools.partial(custom_or_autodiff_vjp, function)
        shape = np.shape(vjp(*inputs.values())[0])
        if shape not in ((2, 3), (2, 1)) or (kind == "loss" and shape != (2, 3)):
            raise InputError(f"it must return one value for each triple. For (2, 3) triples, it has the shape {shape}")
        if is_vjp(call_formula(function, *inputs.values())):
            invariants.check_pullback(f"the {kind}", vjp, inputs, np.random.default_rng(0))
            return True
        check_traceable(function, *inputs.values())
        return False


def _check_masking(loss: Callable[..., Array]) -> None:
    negative_scores = np.array([[0.5, MASKED]], np.float32)
    with _report_failure("The loss"):
        value, _ = custom_or_autodiff_vjp(loss, np.ones(1, np.float32), negative_scores)
        if not abs(value) < 1e5:
            raise InputError(
                f"a negative that is really the answer is scored {MASKED:g}, and must add nothing. "
                "Leave it out, as with (false > npembed.core.losses.MASKED) * false"
            )
