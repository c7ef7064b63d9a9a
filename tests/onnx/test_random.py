"""The random operators."""

import numpy as np
import pytest
from scipy import stats

import neurun
from tests.onnx.models import build

TWO_DRAWS = build(
    """(float[R, C] x) => (float[R, C] a, float[R, C] b) {
        a = RandomUniformLike <low = -1.0, high = 3.0> (x)
        b = RandomNormalLike <mean = 5.0, scale = 2.0> (x)
    }"""
)
ZEROS = np.zeros((300, 200), np.float32)


def correlation(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1])


def test_draws_follow_their_distributions_and_are_independent():
    session = neurun.Session(TWO_DRAWS)
    (a, b), (next_a, _) = session.run(ZEROS).values(), session.run(ZEROS).values()
    assert stats.kstest(a.ravel(), stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert stats.kstest(b.ravel(), stats.norm(5, 2).cdf).pvalue > 1e-3
    pairs = [(a, b), (a, next_a), (a[1:], a[:-1]), (a[:, 1:], a[:, :-1]), (b[1:, :-1], b[:-1, 1:])]
    assert max(correlation(*pair) for pair in pairs) < 4 / np.sqrt(a.size)
    assert {placed.backend for placed in session.placement} == {"acl_neon"}


def test_the_seed_decides_the_numbers_on_any_backend():
    session, other = neurun.Session(TWO_DRAWS), neurun.Session(TWO_DRAWS, ["cpu"])
    unseeded = session.run(ZEROS)
    session.state["random"] = other.state["random"] = np.array([7, 0])
    seeded, again = session.run(ZEROS), other.run(ZEROS)
    assert correlation(seeded["a"], unseeded["a"]) < 0.02
    for name in "ab":
        np.testing.assert_allclose(seeded[name], again[name], atol=1e-4)
    session.reset()
    np.testing.assert_array_equal(session.run(ZEROS)["b"], unseeded["b"])


def test_a_nodes_own_seed_outranks_the_sessions():
    data = build(
        """() => (double[9] a, double[9] b, double[9] c) {
            a = RandomNormal <shape = [9], seed = 1.0, dtype = 11> ()
            b = RandomNormal <shape = [9], seed = 1.0, dtype = 11> ()
            c = RandomNormal <shape = [9], seed = 2.0, dtype = 11> ()
        }"""
    )
    session = neurun.Session(data)
    a, b, c = session.run().values()
    assert a.tolist() == b.tolist() != c.tolist()
    assert session.run()["a"].tolist() != a.tolist()
    session.state["random"] = np.array([7, 0])
    assert session.run()["a"].tolist() == a.tolist()


@pytest.mark.parametrize("trips", ["four", "n"])
def test_each_iteration_and_each_call_draws_anew(trips):
    data = build(
        f"""(int64 n) => (float[] y) {{
            y = Loop ({trips}, yes) <body = step (int64 i, bool going) => (bool on, float[6] row) {{
                on = Identity (going)
                first = local.Draw ()
                second = If (going) <
                    then_branch = a () => (float[3] drawn) {{ drawn = local.Draw () }},
                    else_branch = b () => (float[3] same) {{ same = Identity (first) }}
                >
                row = Concat <axis = 0> (first, second)
            }}>
        }}
        <domain: "local", opset_import: ["": 17]> Draw () => (v) {{ v = RandomUniform <shape = [3]> () }}""",
        four=np.int64(4),
        yes=True,
    )
    assert np.unique(neurun.Session(data, ["cpu"]).run(np.array(4))["y"]).size == 24


def test_classes_are_drawn_by_their_chances():
    data = build(
        """(float[2, 3] chances) => (int32[2, 5000] classes, bool[5000, 2, 3] coins) {
            logits = Log (chances)
            classes = Multinomial <sample_size = 5000> (logits)
            repeated = Expand (chances, shape)
            coins = Bernoulli <dtype = 9> (repeated)
        }""",
        shape=np.int64([5000, 2, 3]),
    )
    chances = np.float32([[0.1, 0.6, 0.3], [0, 1, 0]])
    classes, coins = neurun.Session(data).run(chances).values()
    for shares in (np.array([np.bincount(row, minlength=3) for row in classes]) / 5000, coins.mean(0)):
        np.testing.assert_allclose(shares[0], chances[0], atol=0.025)
        assert shares[1].tolist() == [0, 1, 0]
