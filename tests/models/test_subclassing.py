"""`super().score`, `vjp`, `query` and `tail_query` in a subclass compute the parent's formula."""

from dataclasses import dataclass

import numpy as np
import pytest

from npembed.core.arrays import dot, tree_map
from npembed.models import SEEK, Distance, DistMult, Model
from tests.models.samples import ALL_MODELS, assert_close, format_model_id, sample_triples


class ByQuery(Model):
    comparator = Distance()

    def query(self, h, r):
        return h * r


class ByScore(Model):
    def score(self, h, r, t):
        return dot(h * r, t * t)


class ByVjp(Model):
    def vjp(self, h, r, t):
        return DistMult().vjp(h, r, t)


class WithScoreFromTailQuery(ByQuery):
    def query(self, h, r):
        return h + r

    def score(self, h, r, t):
        return self.comparator.paired_vjp(self.tail_query(h, r)[0], t)[0]


QUERY_MODELS = [*ALL_MODELS, ByQuery(), WithScoreFromTailQuery()]
parametrize_query_parents = pytest.mark.parametrize("parent", QUERY_MODELS, ids=format_model_id)
parametrize_parents = pytest.mark.parametrize("parent", [*QUERY_MODELS, ByScore(), ByVjp()], ids=format_model_id)


def double_tree(tree):
    return tree_map(lambda x: 2 * x, tree)


def assert_scores_equal(subclass, parent, compute_expected):
    """Assert that `subclass` with the options of `parent` has the expected scores, for triples and candidate lists."""
    model = subclass(**parent.get_options())
    h, r, t = sample_triples(np.random.default_rng(0), parent, (3,), (3,), (3,))
    expected = compute_expected(h, r, t)
    assert_close(model.score(h, r, t), expected)
    assert_close(model.vjp(h, r, t)[0], expected)
    assert_close(np.diagonal(model.score_tails(h, r, t)), expected)


@parametrize_parents
def test_super_score_and_vjp_compute_parent_scores(parent):
    class FromScore(type(parent)):
        def score(self, h, r, t):
            return 2 * super().score(h, r, t)

    class FromVjp(type(parent)):
        def score(self, h, r, t):
            return 2 * super().vjp(h, r, t)[0]

    class WithPullback(type(parent)):
        def vjp(self, h, r, t):
            scores, pullback = super().vjp(h, r, t)
            return scores + super().score(h, r, t), lambda g: pullback(2 * g)

    class Grandchild(FromScore):
        def score(self, h, r, t):
            return (super().score(h, r, t) + super().vjp(h, r, t)[0]) / 2

    for subclass in (FromScore, FromVjp, WithPullback, Grandchild):
        assert_scores_equal(subclass, parent, lambda h, r, t: 2 * parent.score(h, r, t))


@parametrize_query_parents
def test_super_query_and_tail_query_compute_parent_query_vector(parent):
    class FromQuery(type(parent)):
        def query(self, h, r):
            return super().query(2 * h, r)

    class FromTailQuery(type(parent)):
        def query(self, h, r):
            return super().tail_query(2 * h, r)[0]

    class WithPullback(type(parent)):
        def tail_query(self, h, r):
            query_vector, pullback = super().tail_query(2 * h, r)
            return query_vector, lambda g: (2 * pullback(g)[0], pullback(g)[1])

        def score(self, h, r, t):
            return super().score(2 * h, r, t)

    class ScoreFromQuery(type(parent)):
        def score(self, h, r, t):
            query_vector, _ = super().tail_query(2 * h, r)
            assert_close(super().query(2 * h, r), query_vector if len(query_vector) > 1 else query_vector[0])
            return parent.comparator.paired_vjp(query_vector, t)[0]

    for subclass in (FromQuery, FromTailQuery, WithPullback, ScoreFromQuery):
        assert_scores_equal(subclass, parent, lambda h, r, t: parent.score(2 * h, r, t))


def test_super_score_has_autodiff_gradient_of_parent():
    class Doubled(SEEK):
        def score(self, h, r, t):
            return 2 * super().score(h, r, t)

    triples = sample_triples(np.random.default_rng(0), SEEK(segments=2))
    cotangent = np.array(1.0)
    expected = double_tree(SEEK(segments=2).vjp(*triples)[1](cotangent))
    assert_close(Doubled(segments=2).vjp(*triples)[1](cotangent), expected)


def test_super_score_uses_subclass_options_and_other_overrides():
    class Parent(Model):
        def transform_head(self, h):
            return h

        def query(self, h, r):
            return self.transform_head(h) * r

    @dataclass(frozen=True)
    class Child(Parent):
        gain: float = 1.0

        def transform_head(self, h):
            return self.gain * h

        def score(self, h, r, t):
            return super().score(h, r, t) + 1

    model = Child(gain=3.0)
    assert model.score(*np.ones((3, 2))) == 7
    assert type(model) is Child
