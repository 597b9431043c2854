"""A run's initial parameters on its backend: random, pre-trained, or those of a model that is growing."""

from dataclasses import dataclass, field

from npembed.core.arrays import Array, Shape
from npembed.core.backend import Backend
from npembed.core.updates import Params
from npembed.functional.initialization import project_rows, sample_initial_rows
from npembed.graph.settings import TrainingSettings
from npembed.models import Model


@dataclass(frozen=True)
class InitialRows:
    """Given values for some rows, as (ids, values) by parameter. With `frozen`, training does not change them."""

    rows: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    frozen: bool = False


def build_initial_params(
    backend: Backend, model: Model, settings: TrainingSettings, shapes: dict[str, Shape], initial_rows: InitialRows
) -> Params:
    """Return the values of `functional.init_params` with `initial_rows` written in, on any number of devices."""

    def build_table(name: str, shape: Shape) -> Array:
        def make_rows(rows: range) -> Array:
            values = sample_initial_rows(
                model, settings.dim, name, rows, shape[1:], settings.seed, settings.init_scale, settings.dtype
            )
            if name in initial_rows.rows:
                ids, given_values = initial_rows.rows[name]
                is_in_range = (ids >= rows.start) & (ids < rows.stop)
                values[ids[is_in_range] - rows.start] = given_values[is_in_range]
            return project_rows(model, settings.loss_config, name, values)

        return backend.build_table(shape, make_rows, split=name == "entity")

    return {name: build_table(name, shape) for name, shape in shapes.items()}
