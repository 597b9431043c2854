"""The only input of a recipe: the size and shape of a graph's training split."""

from typing import NamedTuple, Self

import numpy as np

from npembed.graph.graph import Graph


class GraphSize(NamedTuple):
    """The counts of a training split."""

    entity_count: int
    relation_count: int
    triple_count: int
    is_exclusive: bool = False  # small, with most entity pairs linked, and almost none by two relations

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        """Return the size of `graph.train`."""
        size = cls(len(graph.entities), len(graph.relations), len(graph.train))
        if size.regime != "small":
            return size
        pair_count = len(np.unique(graph.train[:, 0] * size.entity_count + graph.train[:, 2]))
        return size._replace(is_exclusive=pair_count > max(0.95 * size.triple_count, size.entity_count**2 / 2))

    @property
    def regime(self) -> str:
        """The size class: "small" if scoring all entities costs no more than sampling, else "dense" or "sparse"."""
        if self.entity_count <= 1024:
            return "small"
        return "dense" if self.triple_count >= 8 * self.entity_count else "sparse"
