"""Verify all the invariants of a model, in one report."""

import numpy as np

from npembed.core.autodiff import preserve_float64
from npembed.core.errors import InputError, MissingExtraError, check_count
from npembed.models import Model, make_model
from npembed.models.invariants import InputSampler, InvariantError, get_invariants
from npembed.oracle.case_result import describe_error
from npembed.oracle.report import Finding, Report


def check_model(model: Model | type[Model] | str, *, dim: int | None = None, seed: int = 0) -> Report:
    """Test a custom model against the invariants that the built-in models satisfy.

    Its score must broadcast, and agree with its query, its mirror and its other forms. Each pullback must agree with
    finite differences. Composing, projecting, float32 and serialization of its options are tested too.

    Args:
        model: The model, its class, or its registered name.
        dim: The size to test at. By default, the smallest from 7 up that is valid for the model.
        seed: The seed of the random inputs.

    Returns:
        A report with a finding for each invariant. It is true if all hold.

    Raises:
        InputError: If `model` or `dim` is invalid, or the model has no pullback and JAX is not installed.

    Example:
        >>> from npembed.models import Model
        >>> from npembed.oracle import check_model
        >>> class Shift(Model):
        ...     def tail_query(self, h, r):  # the pullback should give g[0] to both
        ...         return (h + r,), lambda g: (g[0], -g[0].sum(axis=1, keepdims=True))
        >>> report = check_model(Shift())
        >>> report.ok, report.findings[1].part, "wrong at r" in report.findings[1].summary
        (False, 'pullbacks', True)
    """
    if isinstance(model, type) and issubclass(model, Model):
        model = model()
    if not isinstance(model, Model):
        model = make_model(model)  # type: ignore[arg-type]
    dim = 7 + -7 % model.dim_multiple if dim is None else check_count("dim", dim, maximum=4096)
    if dim % model.dim_multiple:
        raise InputError(f"dim must be a multiple of {model.dim_multiple} for {model.name}, not {dim}.")
    seed = check_count("seed", seed, minimum=0)

    findings = []
    for name, verify_invariant in get_invariants(model).items():
        try:
            with preserve_float64(), np.errstate(all="ignore"):
                verify_invariant(InputSampler(model, dim, np.random.default_rng(seed)))
        except MissingExtraError:
            raise
        except InvariantError as error:
            findings.append(Finding(name, False, str(error)))
        except Exception as error:
            findings.append(Finding(name, False, f"it {describe_error(error)}"))
        else:
            findings.append(Finding(name, True, "holds", worst=0.0))
    return Report(f"the laws, for {model!r}", tuple(findings))
