"""The graphs and workloads of the speed benchmarks."""

from typing import NamedTuple

import numpy as np

BATCH_SIZE = 1024
_WRITE_CHUNK_SIZE = 100_000


class Workload(NamedTuple):
    """Training with `negatives` per triple (0: softmax over all), or filtered ranking (None)."""

    model: str
    negatives: int | None
    shared_negatives: bool = False
    precision: str = "default"

    @property
    def dim(self):
        return 100 if self.model in ("rescal", "ntn", "bilinear-linear", "lfm", "tucker") else 200

    def count_bytes_per_triple(self, dataset):
        """Count memory traffic: each updated row and its Adagrad accumulator are read and written."""
        negative_rows = self.negatives / (BATCH_SIZE if self.shared_negatives else 1)
        return min(2 + negative_rows, dataset.entity_count / BATCH_SIZE) * self.dim * 16

    def count_flops_per_triple(self, dataset):
        """Count matrix-product operations. Ranking needs one product per distinct query, or four for NTN."""
        if self.negatives == 0:
            return 3 * 2 * dataset.entity_count * self.dim
        test = dataset.ranking_triples
        distinct_query_count = sum(len(np.unique(test[:, pair], axis=0)) for pair in ([0, 1], [1, 2]))
        products_per_query = distinct_query_count / (2 * len(test)) * (4 if self.model == "ntn" else 1)
        return products_per_query * 2 * dataset.entity_count * self.dim

    def __str__(self):
        sampled = f"{self.negatives} shared negatives" if self.shared_negatives else f"K = {self.negatives}"
        kind = {None: "ranking", 0: "softmax over all"}.get(self.negatives, sampled)
        return f"{self.model}, {kind}" + (f", {self.precision}" if self.precision != "default" else "")


class Dataset(NamedTuple):
    entity_count: int
    relation_count: int
    train: np.ndarray
    test: np.ndarray

    @property
    def ranking_triples(self):
        """The test triples, truncated on graphs whose ranking would take minutes on a CPU."""
        return self.test[: max(500, 300_000_000 // self.entity_count)]


def generate_skewed_triples(entity_count, triple_count, relation_count=100):
    """Generate triples whose heads are uniform, and whose tails and relations follow a power law."""
    generator = np.random.default_rng(0)
    relation, tail = (np.floor(generator.random(triple_count) ** 3 * size) for size in (relation_count, entity_count))
    return np.stack([generator.permutation(triple_count) % entity_count, relation, tail], axis=1).astype(np.int32)


def generate_dataset(entity_count, triple_count):
    triples = generate_skewed_triples(entity_count, triple_count + 1000)
    return Dataset(entity_count, 100, triples[1000:], triples[:1000])


def load_dataset(data_directory, name):
    from npembed import read_graph
    from npembed.graph.labels import restrict_to_train_labels

    if name == "generated":
        return generate_dataset(10**6, 10**7)
    graph = restrict_to_train_labels(read_graph(data_directory / "kg" / name))
    return Dataset(len(graph.entities), len(graph.relations), graph.train, graph.valid)


def sample_batches(dataset, batch_count):
    row_count = batch_count * BATCH_SIZE
    rows = np.random.default_rng(0).choice(len(dataset.train), row_count, replace=row_count > len(dataset.train))
    return dataset.train[rows]


def write_triples_tsv(path, triples):
    """Write (n, 3) ids with labels such as e1 and r0."""
    with open(path, "w") as file:
        for chunk in np.array_split(triples, len(triples) // _WRITE_CHUNK_SIZE + 1):
            file.writelines(f"e{h}\tr{r}\te{t}\n" for h, r, t in chunk.tolist())
