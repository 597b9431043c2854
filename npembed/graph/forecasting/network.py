"""The forecaster's network. For the query (h, r, ?) and a candidate c,

    message(event) = σ(aᵦ ∘ bᵣ + gᵦ + [β = r] u) ∘ exp(soft_bin(recency)),    for each event β(h, c) of the pair
    rules(c) = log(1 + Σ message)
    q = eₕ ∘ wᵣ + (a mean of the vectors of h's recent partners) ∘ vᵣ + oᵣ
    s(c) = MLP(features(c), rules(c), mᵣ) + q·e_c

A message is a learned temporal rule: β(h, c), this long ago, suggests r(h, c). The loss is the softmax cross-entropy.
"""

import numpy as np

from npembed.core.arrays import Array, Vjp, dot, log_softmax, namespace, sigmoid, take_rows
from npembed.core.backend import Rows
from npembed.core.losses import MASKED
from npembed.core.updates import Gradient, Params
from npembed.graph.forecasting.features import FEATURE_NAMES, SLOT_COUNT
from npembed.nn.layers import SoftBinning
from npembed.nn.mlp import init_mlp, mlp_vjp

_RULE_COUNT = 16
_RELATION_DIM = 16
_HIDDEN_SIZES = (64, 64)
_BIN_COUNT = 7
_PARTNER_FEATURE = FEATURE_NAMES.index("pair_recent_root")


def init_network(entity_count: int, directed_relation_count: int, dim: int, seed: int) -> Params:
    """Return float32 parameters. "entity" has a last row for every entity that is added after training."""
    generator = np.random.default_rng(seed)
    params = init_mlp(generator, (len(FEATURE_NAMES) + _RULE_COUNT + _RELATION_DIM, *_HIDDEN_SIZES, 1))
    relation_tables = {  # name: (width, initial scale)
        "event": (_RULE_COUNT, 0.3),  # a
        "event_bias": (_RULE_COUNT, 0.1),  # g
        "query": (_RULE_COUNT, 0.3),  # b
        "context": (_RELATION_DIM, 0.03),  # m
        "anchor_scale": (dim, 0.3),  # w
        "partner_scale": (dim, 0.3),  # v
        "offset": (dim, 0.03),  # o
    }
    for name, (width, scale) in relation_tables.items():
        params[name] = generator.normal(0, scale, (directed_relation_count, width))
    params["same_relation"] = generator.normal(0, 1, _RULE_COUNT)  # u
    params["recency"] = SoftBinning().init(np.array([_BIN_COUNT]), _RULE_COUNT, generator)["table"] * 2
    params["entity"] = np.pad(0.03 * generator.standard_normal((entity_count, dim), np.float32), ((0, 1), (0, 0)))
    return {name: array.astype(np.float32) for name, array in params.items()}


def _rules_vjp(params: Params, inputs: Params) -> Vjp:
    """Return rules(c), of shape (n, slots, rules), and a pullback to the parameters."""
    xp = namespace(params["event"])
    dtype = params["event"].dtype
    relations = inputs["directed_relations"]
    event_relations = inputs["event_relations"]  # (n, events)
    a = take_rows(params["event"], event_relations)
    b = take_rows(params["query"], relations)[:, None, :]
    is_same = xp.astype(event_relations == relations[:, None], dtype)[..., None]
    gate = sigmoid(a * b + take_rows(params["event_bias"], event_relations) + is_same * params["same_relation"])
    position = xp.astype(inputs["event_recency"], dtype)[..., None] * _BIN_COUNT
    bins, pull_bins = SoftBinning().vjp({"table": params["recency"]}, position, xp.asarray([_BIN_COUNT], dtype=dtype))
    messages = gate * xp.exp(bins[..., 0, :])
    belongs_to = xp.astype(inputs["event_slots"][:, None, :] == xp.arange(SLOT_COUNT, dtype=xp.int8)[:, None], dtype)
    sums = 1 + belongs_to @ messages

    def pullback(g: Array) -> dict[str, Gradient]:
        d_log_messages = (belongs_to.mT @ (g / sums)) * messages
        d_logits = d_log_messages * (1 - gate)
        return {
            "event": Rows(event_relations, d_logits * b),
            "event_bias": Rows(event_relations, d_logits),
            "query": Rows(relations, xp.sum(d_logits * a, axis=1)),
            "same_relation": xp.sum(d_logits * is_same, axis=(0, 1)),
            "recency": pull_bins(d_log_messages[..., None, :])["table"],
        }

    return xp.log(sums), pullback


def _affinity_vjp(params: Params, inputs: Params, features: Array, dropout_mask: Array | float) -> Vjp:
    """Return q·e_c, of shape (n, slots), and a pullback to the parameters."""
    xp = namespace(params["entity"])
    relations = inputs["directed_relations"]
    unknown_id = params["entity"].shape[0] - 1
    is_listed = xp.astype(inputs["candidates"] >= 0, features.dtype)
    anchor_ids = xp.minimum(inputs["anchors"], unknown_id)
    candidate_ids = xp.clip(inputs["candidates"], 0, unknown_id)
    anchors = take_rows(params["entity"], anchor_ids)
    candidates = take_rows(params["entity"], candidate_ids)  # (n, slots, dim)
    shares = (features[..., _PARTNER_FEATURE] / 3) ** 2
    partners = (shares[:, None, :] @ candidates)[:, 0, :]
    w, v, o = (take_rows(params[name], relations) for name in ("anchor_scale", "partner_scale", "offset"))
    q = (anchors * w + partners * v + o) * dropout_mask

    def pullback(g: Array) -> dict[str, Gradient]:
        g = g * is_listed
        dq = (g[:, None, :] @ candidates)[:, 0, :] * dropout_mask
        d_candidates = g[..., None] * q[:, None, :] + shares[..., None] * (dq * v)[:, None, :]
        return {
            "entity": [Rows(anchor_ids, dq * w), Rows(candidate_ids, d_candidates)],
            "anchor_scale": Rows(relations, dq * anchors),
            "partner_scale": Rows(relations, dq * partners),
            "offset": Rows(relations, dq),
        }

    return dot(candidates, q[:, None, :]) * is_listed, pullback


def log_probabilities_vjp(params: Params, inputs: Params, dropout_mask: Array | float = 1.0) -> Vjp:
    """Return the (n, slots) log-softmax of the scores, and a pullback to `params`. `dropout_mask` multiplies q."""
    xp = namespace(params["context"])
    relations = inputs["directed_relations"]
    features = xp.astype(inputs["features"], params["context"].dtype)
    rules, pull_rules = _rules_vjp(params, inputs)
    affinity, pull_affinity = _affinity_vjp(params, inputs, features, dropout_mask)
    context = xp.broadcast_to(take_rows(params["context"], relations)[:, None, :], (*affinity.shape, _RELATION_DIM))
    outputs, pull_mlp = mlp_vjp(params, xp.concat([features, rules, context], axis=-1))
    is_padding = (inputs["candidates"] < 0) & (xp.arange(SLOT_COUNT) < SLOT_COUNT - 1)
    log_probabilities = log_softmax(xp.where(is_padding, MASKED, outputs[..., 0] + affinity))

    def pullback(g: Array) -> dict[str, Gradient]:
        d_scores = g - xp.exp(log_probabilities) * xp.sum(g, axis=-1, keepdims=True)
        gradients, dx = pull_mlp(d_scores[..., None])
        gradients["context"] = Rows(relations, xp.sum(dx[..., -_RELATION_DIM:], axis=1))
        return gradients | pull_rules(dx[..., len(FEATURE_NAMES) : -_RELATION_DIM]) | pull_affinity(d_scores)

    return log_probabilities, pullback
