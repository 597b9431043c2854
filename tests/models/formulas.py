"""Each paper's score for one triple, as loops over lists of floats or mpmath numbers."""

import mpmath
import numpy as np

from npembed.core.arrays import tree_map


def inner(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def bilinear(a, matrix, b):
    return sum(a[i] * matrix[i][j] * b[j] for i in range(len(a)) for j in range(len(b)))


def vector_norm(v, norm):
    return {"squared": inner(v, v), "l2": inner(v, v) ** 0.5, "l1": sum(map(abs, v))}[norm]


def transe(model, h, r, t):
    return -vector_norm([h[i] + r[i] - t[i] for i in range(len(h))], model.norm)


def transh(model, h, r, t):
    w = [u / vector_norm(r["normal"], "l2") for u in r["normal"]]
    head, tail = ([x[i] - inner(w, x) * w[i] for i in range(len(x))] for x in (h, t))
    return transe(model, head, r["translation"], tail)


def rotate(model, h, r, t):
    n = len(h) // 2
    h, r, t = ([x[i] + 1j * x[n + i] for i in range(n)] for x in (h, r, t))
    return -vector_norm([abs((h[i] * r[i] / abs(r[i]) if r[i] else 0) - t[i]) for i in range(n)], model.norm)


def tucker(model, h, r, t):
    return sum(m * bilinear(h, matrix, t) for m, matrix in zip(r["mix"], r["core"], strict=True))


def rescal(model, h, r, t):
    return bilinear(h, r, t)


def distmult(model, h, r, t):
    return sum(h[i] * r[i] * t[i] for i in range(len(h)))


def complex_(model, h, r, t):
    n = len(h) // 2
    return sum(((h[i] + 1j * h[n + i]) * (r[i] + 1j * r[n + i]) * (t[i] - 1j * t[n + i])).real for i in range(n))


def hole(model, h, r, t):
    d = len(h)
    return sum(r[k] * h[i] * t[(i + k) % d] for k in range(d) for i in range(d))


def analogy(model, h, r, t):
    n = model.count_real_coordinates(len(h))
    return distmult(model, h[:n], r[:n], t[:n]) + complex_(model, h[n:], r[n:], t[n:])


def seek(model, h, r, t):
    k, width = model.segments, len(h) // model.segments
    total = 0
    for x in range(k):
        for y in range(k):
            sign = -1 if x % 2 == 1 and x + y >= k else 1
            w = y if x % 2 == 0 else (x + y) % k
            total += sign * sum(r[x * width + i] * h[y * width + i] * t[w * width + i] for i in range(width))
    return total


def lfm(model, h, r, t):
    atoms = list(zip(r["mix"], r["left"], r["right"], strict=True))
    matrix = [[sum(a * u[i] * v[j] for a, u, v in atoms) for j in range(len(h))] for i in range(len(h))]
    pairs = (r["left_unigram"], r["right_unigram"]), (h, r["right_bigram"]), (r["left_bigram"], t), (h, t)
    return sum(bilinear(a, matrix, b) for a, b in pairs)


def ntn(model, h, r, t):
    slices = zip(*(r[name] for name in ("output", "tensor", "head_linear", "tail_linear", "bias")), strict=True)
    return sum(u * mpmath.tanh(bilinear(h, w, t) + inner(a + c, h + t) + b) for u, w, a, c, b in slices)


def bilinear_linear(model, h, r, t):
    return bilinear(h, r["matrix"], t) + inner(r["head_linear"], h) + inner(r["tail_linear"], t)


FORMULAS = {
    formula.__name__.strip("_").replace("_", "-"): formula
    for formula in (
        transe,
        transh,
        rotate,
        tucker,
        rescal,
        distmult,
        complex_,
        hole,
        analogy,
        seek,
        lfm,
        ntn,
        bilinear_linear,
    )
}


def compute_naive_score(model, h, r, t, number_type=float):
    lists = tree_map(lambda x: np.frompyfunc(number_type, 1, 1)(x).tolist(), (h, r, t))
    return FORMULAS[model.name](model, *lists)
