"""Scoring models: frozen settings with pure methods, for NumPy and JAX arrays.

May import: core.
"""

from dataclasses import fields
from typing import Any

from npembed.core.errors import InputError, check_choice
from npembed.models.analogy import ANALOGY
from npembed.models.base import Model, Weight
from npembed.models.bilinear_linear import BilinearLinear
from npembed.models.comparators import Comparator, Distance, Dot
from npembed.models.complex import ComplEx
from npembed.models.distmult import DistMult
from npembed.models.hole import HolE
from npembed.models.lfm import LFM
from npembed.models.ntn import NTN
from npembed.models.rescal import RESCAL
from npembed.models.rotate import RotatE
from npembed.models.seek import SEEK
from npembed.models.transe import TransE
from npembed.models.transh import TransH
from npembed.models.trilinear import Trilinear
from npembed.models.tucker import TuckER

__all__ = [
    "ANALOGY",
    "LFM",
    "MODELS",
    "NTN",
    "RESCAL",
    "SEEK",
    "BilinearLinear",
    "Comparator",
    "ComplEx",
    "DistMult",
    "Distance",
    "Dot",
    "HolE",
    "Model",
    "RotatE",
    "TransE",
    "TransH",
    "Trilinear",
    "TuckER",
    "Weight",
    "make_model",
    "register",
]  # fmt: skip

_BUILTINS = (TransH, TransE, RotatE, RESCAL, TuckER, DistMult, ComplEx, HolE, ANALOGY, SEEK, LFM, NTN, BilinearLinear)
MODELS: dict[str, type[Model]] = {model.name: model for model in _BUILTINS}


def register[ModelClass: type[Model]](model: ModelClass) -> ModelClass:
    """Register a custom model under its `name`, for training and loading. Use it as a class decorator.

    Args:
        model: A subclass of `Model`. It replaces any model of the same name.

    Returns:
        The same class.

    Raises:
        InputError: If it is not a subclass of `Model`.

    Example:
        >>> from npembed.models import MODELS, Model, register
        >>> @register
        ... class Shift(Model):
        ...     def query(self, h, r):
        ...         return h + r
        >>> MODELS.pop("Shift") is Shift
        True
    """
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise InputError(f"model must be a subclass of npembed.models.Model, not {model!r}.")
    MODELS[model.name] = model
    return model


def make_model(name: str, **options: Any) -> Model:
    """Create the model called `name`.

    Args:
        name: A key of `MODELS`: a built-in model, or one that was registered.
        **options: The model's options, such as `norm`.

    Returns:
        The model. It holds no arrays.

    Raises:
        InputError: If the name or an option is unknown, or a value is invalid.

    Example:
        >>> from npembed.models import make_model
        >>> make_model("transe", norm="l1")
        TransE(norm='l1')
    """
    check_choice("model", name, MODELS)
    for option in options:
        check_choice(f"{name} option", option, [field.name for field in fields(MODELS[name])])
    return MODELS[name](**options)
