"""TorchKGE, PyTorch Geometric, and a minimal handwritten PyTorch loop."""

from collections import defaultdict
from itertools import cycle

import torch
from torch.nn import functional

from bench.support.measure import measure_throughput
from bench.support.workloads import BATCH_SIZE, sample_batches

torch.sparse.check_sparse_tensor_invariants.disable()


def measure_eager_training(compute_loss, parameters, dataset, device):
    optimizer = torch.optim.Adagrad(parameters, lr=0.1)
    batches = cycle(torch.from_numpy(sample_batches(dataset, 64)).long().to(device).split(BATCH_SIZE))

    def run_step():
        optimizer.zero_grad()
        loss = compute_loss(*next(batches).T)
        loss.backward()
        optimizer.step()
        return loss

    step_count = 1 if device == "cpu" else 50  # amortizes GPU synchronization
    return measure_throughput(lambda: [run_step() for _ in range(step_count)][-1].item(), step_count * BATCH_SIZE)


def measure_cuda_graph_training(compute_loss, parameters, dataset):
    """Measure the complete step, including sampling and Adagrad, compiled and replayed as a CUDA graph."""
    train, accumulators = torch.from_numpy(dataset.train).long().cuda(), list(map(torch.zeros_like, parameters))
    compute_batch_loss = torch.compile(
        lambda: compute_loss(*train[torch.randint(len(train), (BATCH_SIZE,), device="cuda")].unbind(1))
    )

    @torch.compile
    def apply_adagrad(gradients):
        for parameter, accumulator, gradient in zip(parameters, accumulators, gradients, strict=True):
            accumulator += gradient * gradient
            parameter -= 0.1 * gradient / (accumulator.sqrt() + 1e-10)

    def run_steps(step_count):
        for _ in range(step_count):
            gradients = torch.autograd.grad(compute_batch_loss(), parameters)
            with torch.no_grad():
                apply_adagrad(gradients)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run_steps(3)
    with torch.cuda.graph(graph, stream=stream):
        run_steps(20)
    return measure_throughput(lambda: ([graph.replay() for _ in range(10)], torch.cuda.synchronize()), 200 * BATCH_SIZE)


def measure_torchkge(workload, dataset, device):
    import torchkge as kge

    names = {"transh": "TransH", "transe": "TransE", "distmult": "DistMult", "rescal": "RESCAL", "complex": "ComplEx"}
    dim = workload.dim // 2 if workload.model == "complex" else workload.dim
    model_class = getattr(kge.models, f"{names[workload.model]}Model")
    model = model_class(dim, dataset.entity_count, dataset.relation_count).to(device)
    test_count = {"transh": 32, "transe": 64}.get(workload.model, 128) * 14_500 // max(dataset.entity_count, 14_500)
    test = dataset.test[: max(test_count, 4) if device == "cpu" else 512]
    heads, tails = defaultdict(set), defaultdict(set)
    for h, r, t in (*dataset.train[:300_000].tolist(), *test.tolist()):
        heads[t, r].add(h)
        tails[h, r].add(t)
    graph = kge.KnowledgeGraph(
        kg=dict(zip(("heads", "relations", "tails"), torch.from_numpy(test).long().T, strict=True)),
        ent2ix={i: i for i in range(dataset.entity_count)},
        rel2ix={i: i for i in range(dataset.relation_count)},
        dict_of_heads=heads,
        dict_of_tails=tails,
        dict_of_rels=defaultdict(set),
    )
    if workload.negatives is None:
        evaluator = kge.evaluation.LinkPredictionEvaluator(model, graph)
        with torch.no_grad():
            return measure_throughput(
                lambda: evaluator.evaluate(2 if device == "cpu" else 64, verbose=False), 2 * len(test)
            )
    sampler, margin = kge.sampling.UniformNegativeSampler(graph, n_neg=workload.negatives), kge.utils.MarginLoss(1.0)
    return measure_eager_training(
        lambda h, r, t: margin(*model(h, t, r, *sampler.corrupt_batch(h, t, r))), model.parameters(), dataset, device
    )


def measure_pyg(workload, dataset, device):
    from torch_geometric.nn import kge

    names = {"transe": "TransE", "distmult": "DistMult", "complex": "ComplEx"}
    dim = workload.dim // 2 if workload.model == "complex" else workload.dim

    model_class = getattr(kge, names[workload.model])

    def measure_training(sparse):
        model = model_class(dataset.entity_count, dataset.relation_count, dim, sparse=sparse).to(device)

        def compute_loss(*triple):
            negative_scores = model(*model.random_sample(*(x.repeat(workload.negatives) for x in triple)))
            return functional.relu(1 - model(*triple) + negative_scores.view(workload.negatives, -1)).mean()

        return measure_eager_training(compute_loss, model.parameters(), dataset, device)

    if workload.negatives:
        return max(measure_training(sparse) for sparse in (True, False))
    # Its ranking is unfiltered and of tails only, which favors it.
    model = model_class(dataset.entity_count, dataset.relation_count, dim).to(device)
    test = torch.from_numpy(dataset.test[: max(2, 10**6 // dataset.entity_count)]).long().to(device)
    return measure_throughput(
        lambda: model.test(*test.T, batch_size=4096 if device == "cpu" else dataset.entity_count, log=False), len(test)
    )


def measure_handwritten(workload, dataset, device):
    def measure_training(sparse):
        row_counts = (dataset.entity_count, dataset.relation_count, dataset.relation_count)
        entity, relation, normal = (
            torch.nn.Parameter(0.1 * torch.randn(n, workload.dim, device=device)) for n in row_counts
        )

        def compute_loss(h, r, t):
            if not workload.negatives:
                query_vector = functional.embedding(h, entity) * functional.embedding(r, relation)
                with torch.autocast(device, torch.bfloat16, enabled=workload.precision == "bfloat16"):
                    return functional.cross_entropy(query_vector @ entity.T, t)
            negative_ids = torch.randint(dataset.entity_count, (len(t), workload.negatives), device=device)
            vectors = functional.embedding(torch.cat([h[:, None], t[:, None], negative_ids], 1), entity, sparse=sparse)
            head, tails = vectors.split([1, 1 + workload.negatives], dim=1)
            if workload.model == "distmult":
                scores = (head * functional.embedding(r, relation)[:, None] * tails).sum(-1)
            else:
                w, z = functional.normalize(functional.embedding(r, normal))[:, None], head - tails
                scores = (
                    -(z - (z * w).sum(-1, keepdim=True) * w + functional.embedding(r, relation)[:, None])
                    .square()
                    .sum(-1)
                )
            return functional.relu(1 - scores[:, :1] + scores[:, 1:]).mean()

        parameters = [entity, relation, normal][: 3 if workload.model == "transh" else 2]
        if device == "cpu":
            return measure_eager_training(compute_loss, parameters, dataset, device)
        torch.set_float32_matmul_precision("high")  # TF32, as JAX uses by default
        return measure_cuda_graph_training(compute_loss, parameters, dataset)

    return max(
        measure_training(sparse) for sparse in ((True, False) if workload.negatives and device == "cpu" else (False,))
    )
