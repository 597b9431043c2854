"""Every option of a training run, with its meaning and its allowed values."""

from dataclasses import dataclass, fields
from typing import Any

from npembed.core.backend import BACKENDS, PRECISIONS
from npembed.core.errors import InputError
from npembed.core.optimizers import OPTIMIZERS
from npembed.core.options import option
from npembed.functional.config import LossConfig

SAMPLINGS = ("both", "uniform", "bern")
# Options that select the hardware, and do not change the model.
MACHINE_OPTIONS = ("backend", "devices", "memory_budget")
FUNCTION = "function"  # replaces a custom loss or penalty in saved settings
_MIN_POSITIVE = 1e-30


def _is_optax(value: Any) -> bool:
    return hasattr(value, "init") and hasattr(value, "update")


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(LossConfig):
    """A complete, validated set of options, with those of `LossConfig`. Recipes override these defaults."""

    dim: int = option(128, "floats per entity", minimum=1)
    epochs: int = option(20, "passes over the training triples, at most")
    batch_size: int = option(1024, "triples per step", minimum=1)
    popular_negatives: float = option(
        0.0, "the fraction of a softmax's shared negatives sampled by popularity", maximum=0.9
    )
    sampling: str = option("both", "predict head and tail, or one of them by a fair or a Bernoulli coin", SAMPLINGS)
    margin: float = option(1.0, "the margin loss's gap, and the logistic losses' offset")
    temperature: float = option(1.0, "how much the self-adversarial loss favors hard negatives")
    penalty_weight: float = option(0.0, "the penalty's weight")
    dropout: float = option(
        0.0, "the fraction of the anchor's vector and of the query vector to zero in each step", maximum=0.95
    )
    relation_prediction: float = option(0.0, "the weight of a softmax over relations given head and tail")
    frequency_weighting: bool = option(False, "weight each triple by how common its answer is")
    init_scale: float = option(1e-3, "the standard deviation of initial values", minimum=_MIN_POSITIVE)
    optimizer: Any = option("adagrad", "the update rule, or an optax transformation", OPTIMIZERS, accepts=_is_optax)
    learning_rate: Any = option(0.1, "the step size, or an optax schedule", minimum=_MIN_POSITIVE, accepts=callable)
    weight_decay: float = option(0.0, "shrink all parameters by this times the rate, each step")
    averaging: bool = option(False, "return an average of the parameters over training, late steps counting most")
    group_size: int | str = option("auto", "triples of one relation sampled together", ["auto"], kind=int, minimum=1)
    validate_every: int = option(1, "epochs between validations; 0 for none")
    validation_size: int = option(3000, "validation triples to rank each time, at most", minimum=1)
    patience: int = option(5, "stop after this many validations without improvement; 0 for never")
    seed: int = option(0, "fixes initial values, batches and negatives")
    dtype: str = option("float32", "the parameters' type", ["float32", "float64"])
    precision: str = option("default", "the precision of matrix products on JAX", PRECISIONS)
    backend: str = option("auto", "where to compute; auto takes JAX if the run is long enough", BACKENDS)
    devices: int | str = option(1, "split the entity table by rows over this many devices", ["all"], minimum=1)
    memory_budget: float = option(256.0, "megabytes for scores against many candidates", minimum=1e-6)

    def __post_init__(self) -> None:
        for name in ("loss", "penalty"):
            if getattr(self, name) == FUNCTION:
                raise InputError(f"The model's {name} was a function, which a file cannot store. Give {name} again.")
        super().__post_init__()
        if self.weight_decay and not isinstance(self.optimizer, str):
            raise InputError("weight_decay does not apply to an optax transformation. Chain optax.add_decayed_weights.")
        if self.precision == "bfloat16" and self.dtype != "float32":
            raise InputError("bfloat16 products need float32 parameters.")

    @property
    def loss_config(self) -> LossConfig:
        """The options that `npembed.functional` takes. Runs that differ only in others share a compilation."""
        return LossConfig(**{field.name: getattr(self, field.name) for field in fields(LossConfig)})

    def to_dict(self) -> dict[str, Any]:
        """Return the options as plain values. No file can hold code, so it becomes "function" or "optax"."""
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        values |= {name: FUNCTION for name in ("loss", "penalty") if callable(values[name])}
        return {name: value if isinstance(value, str | int | float) else "optax" for name, value in values.items()}
