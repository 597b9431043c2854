"""Train, rank, save and resume with the entity table split over four devices. test_devices.py runs it."""

import re
import sys
from pathlib import Path

import jax
import numpy as np

import npembed
from npembed.core import jax_backend
from npembed.graph.embedding import make_scorer

directory = Path(sys.argv[1])
if len(sys.argv) > 2:
    address, number = sys.argv[2:]
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, int(number), coordinator_bind_address=address)
else:
    jax.config.update("jax_num_cpu_devices", 4)

# 1,031 entities are padded to 1,032, and each device holds 258.
rng = np.random.default_rng(0)
triples = np.stack([np.arange(1500) % 1031, rng.integers(3, size=1500), rng.integers(1031, size=1500)], axis=1)
graph = npembed.Graph(list(map(str, range(1031))), list("abc"), triples[:1400], triples[1400:1450], triples[1450:])
jit, programs = jax_backend._jit_function, {}


def recording_jit(function, static, donate):
    def call(*arguments):
        compiled = jit(function, static, donate)
        if (key := (function, arguments[:static])) not in programs:
            programs[key] = compiled.lower(*arguments).compile().as_text()
        return compiled(*arguments)

    return call


jax_backend._jit_function = recording_jit
ways = {
    "rows": {"model": "transh", "negatives": 16, "batch_size": 64, "optimizer": "row-adagrad"},
    "all": {"model": "complex", "negatives": "all", "batch_size": 512, "memory_budget": 1},
}
for name, options in ways.items():
    options |= {"dim": 6, "dtype": "float64", "init_scale": 0.1, "validate_every": 1, "averaging": True}
    checkpoint = {"checkpoint": directory / f"{name}.checkpoint", "resume": True}
    single = npembed.train(graph, epochs=3, backend="numpy", **options)
    npembed.train(graph, epochs=1, devices="all", **checkpoint, **options)
    split = npembed.train(graph, epochs=2, devices="all", **checkpoint, **options)
    assert {shard.data.shape for shard in make_scorer(split).params["entity"].addressable_shards} == {(258, 6)}

    ranks = npembed.evaluate(split, graph).ranks
    split.save(directory / name, quiet=True)
    loaded = npembed.load(directory / name)
    np.testing.assert_array_equal(ranks, npembed.evaluate(loaded, graph).ranks)
    np.testing.assert_array_equal(split.vector("1030"), loaded.vector("1030"))
    assert isinstance(make_scorer(split).params["entity"], jax.Array)  # nothing so far has gathered it
    np.testing.assert_array_equal(split.params["entity"], loaded.params["entity"])

    own_copy = directory / f"{name}.{jax.process_index()}"
    own_copy.write_bytes(checkpoint["checkpoint"].read_bytes())
    finished = npembed.train(graph, epochs=3, backend="numpy", checkpoint=own_copy, resume=True, **options)
    np.testing.assert_allclose([e.loss for e in finished.history], [e.loss for e in single.history], rtol=1e-9)
    for key, array in single.params.items():
        np.testing.assert_allclose(finished.params[key], array, atol=1e-8)

assert len(programs) >= 6
for key, text in programs.items():
    assert re.search(r"f64\[258,6\]", text), key
    whole = re.findall(r"^.*f64\[(?:1031,|[\d,]*\b1032\b).{0,200}", text, re.M)  # the table, or a row of scores
    assert not whole, whole[:5]
print("same")
