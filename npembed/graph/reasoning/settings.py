"""The options that `train(graph, "reasoner")` uses itself. Any others are passed on to its embeddings."""

from dataclasses import dataclass
from typing import Any

from npembed.core.backend import BACKENDS
from npembed.core.options import check_options, option


@dataclass(frozen=True)
class ReasonerSettings:
    """The reasoner's validated options. `seed` and `backend` also apply to the embeddings that it trains."""

    # `fit_embeddings` validates this, since that requires reading the files that it names.
    vectors: Any = option(
        None,
        'model names, trained embeddings or their files; "none" for rules alone',
        accepts=lambda value: True,
        metavar="A,B",
    )
    already_linked: bool = option(True, "use the feature of whether two entities already share an edge")
    seed: int = option(0, "seeds the sampling of queries, and the networks")
    backend: str = option("auto", "where to train the networks; auto uses NumPy", BACKENDS)

    def __post_init__(self) -> None:
        check_options(self)
