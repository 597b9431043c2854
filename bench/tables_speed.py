"""Compare the training speed with that of the same network in PyTorch with rtdl-num-embeddings."""

import json
import os
import subprocess
import sys
import time

import numpy as np

from bench.support.common import format_table, get_gpu_name, make_parser, measure_seconds, publish_section

SIZES = {"small": (2_000, 8, 4), "large": (25_600, 24, 8)}  # rows, numeric columns, categorical columns
LEVEL_COUNT = 100
BIN_COUNT = 48
WIDTH = 16
HIDDEN_SIZE = 256
BATCH_SIZE = 256
DROPOUT = 0.1
LEARNING_RATE = 0.002
WEIGHT_DECAY = 0.0003
SHRINKAGE = 120.0
COLD_EPOCH_COUNT = 5
CAPTION = (
    "One network on [synthetic tables](../bench/tables_speed.py) of 12 and 32 columns, in float32. PyTorch is eager, "
    "with fused AdamW and the data on the device. The cold start is imports, binning, compiling and "
    f"{COLD_EPOCH_COUNT} epochs; the loss is the last one's."
)


def make_data(size):
    row_count, number_count, category_count = SIZES[size]
    generator = np.random.default_rng(0)
    x, codes = (
        generator.normal(size=(row_count, number_count)),
        generator.integers(0, LEVEL_COUNT, (row_count, category_count)),
    )
    y = np.sin(2 * x[:, 0]) + x[:, 1] * generator.normal(size=LEVEL_COUNT)[codes[:, 0]]
    return x, codes, (y - y.mean()) / y.std()


def make_npembed_epoch(x, codes, y, backend, device):
    from npembed.tabular.fitting import TableExamples, prepare_training_data
    from npembed.tabular.settings import TableSettings

    settings = TableSettings(
        kinds=dict.fromkeys(range(codes.shape[1]), "category"),
        bins=BIN_COUNT,
        width=WIDTH,
        hidden=(HIDDEN_SIZE, HIDDEN_SIZE),
        means=False,
        batch_size=BATCH_SIZE,
        dropout=DROPOUT,
        learning_rate=LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
        shrinkage=SHRINKAGE,
        backend=backend,
    )
    training_data, _ = prepare_training_data(TableExamples(np.hstack([codes, x]), y), "regression", settings, print)
    trainer = training_data.make_trainer(training_data.init_params(0), np.arange(len(y)), 0)
    plan = training_data.make_epoch_plan(y)
    return lambda: float(np.mean([trainer.run_steps(plan.steps_per_call) for _ in range(plan.call_count)]))


def make_pytorch_epoch(x, codes, y, backend, device):
    import rtdl_num_embeddings as rtdl
    import torch
    from torch import nn

    x, y = (torch.tensor(array, dtype=torch.float32, device=device) for array in (x, y))
    ids = torch.tensor(codes + LEVEL_COUNT * np.arange(codes.shape[1]), device=device)
    numbers = rtdl.PiecewiseLinearEmbeddings(rtdl.compute_bins(x, BIN_COUNT), WIDTH, activation=False, version="A")
    levels = nn.Embedding(LEVEL_COUNT * ids.shape[1], WIDTH)
    nn.init.normal_(levels.weight, std=0.01)
    head = nn.Sequential(
        nn.Flatten(),
        *(nn.Linear((x.shape[1] + ids.shape[1]) * WIDTH, HIDDEN_SIZE), nn.ReLU(), nn.Dropout(DROPOUT)),
        *(nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE), nn.ReLU(), nn.Dropout(DROPOUT)),
        nn.Linear(HIDDEN_SIZE, 1),
    )
    network = nn.ModuleList([numbers, levels, head]).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, as JAX uses by default

    def run_epoch():
        losses = []
        for rows in torch.randperm(len(y), device=device).split(BATCH_SIZE):
            predicted = head(torch.cat([levels(ids[rows]), numbers(x[rows])], dim=1))
            loss = nn.functional.mse_loss(predicted[:, 0], y[rows])
            optimizer.zero_grad()
            loss.backward()
            levels.weight.grad.add_(levels.weight.detach(), alpha=SHRINKAGE / len(y))
            optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()

    return run_epoch


def measure_case(size, name, options):
    """Print one case's results. It runs in a fresh process, so that the cold start includes imports and compilation."""
    data, start = make_data(size), time.perf_counter()
    run_epoch = (make_pytorch_epoch if name == "pytorch" else make_npembed_epoch)(*data, name, options.device)
    losses = [run_epoch() for _ in range(1 if options.quick else COLD_EPOCH_COUNT)]
    cold = time.perf_counter() - start
    warm = measure_seconds(run_epoch, 1 if options.quick else 5 if size == "large" else 25)
    print(json.dumps([SIZES[size][0] / warm, cold, losses[-1]]))


def main():
    arguments = make_parser(__doc__)
    arguments.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    arguments.add_argument("--only", nargs=2, metavar=("SIZE", "LIBRARY"), help="measure one case in this process")
    options, rows = arguments.parse_args(), []
    if options.only:
        return measure_case(*options.only, options)
    labels = {"pytorch": "PyTorch", "jax": "npembed, JAX"} | (
        {"numpy": "npembed, NumPy"} if options.device == "cpu" else {}
    )
    for size in ("small",) if options.quick else SIZES:
        command = [sys.executable, "-m", "bench.tables_speed", *sys.argv[1:], "--only", size]
        environment = os.environ | {"JAX_PLATFORMS": options.device, "JAX_ENABLE_COMPILATION_CACHE": "false"}
        results = {name: json.loads(subprocess.check_output([*command, name], env=environment)) for name in labels}
        for name, (speed, cold, loss) in results.items():
            rows.append([f"{SIZES[size][0]:,}", labels[name], f"{speed:,.0f}", f"{cold:.1f}", f"{loss:.3f}"])
    header = ["Rows", "Library", "Rows/s", "Cold start, s", "Loss"]
    text = CAPTION if options.device == "cpu" else "The same network and tables."
    title = f"Tables: training speed on {'the CPU' if options.device == 'cpu' else 'a GPU'}"
    gpu = get_gpu_name() if options.device == "cuda" else ""
    publish_section(options, title, f"{text}\n\n{format_table(header, rows)}", ["torch", "rtdl_num_embeddings"], gpu)


if __name__ == "__main__":
    main()
