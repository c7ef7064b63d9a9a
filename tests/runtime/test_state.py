import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neurun
from neurun import Session, State, ops, placeholder
from neurun.errors import IndexOutOfRange, InputError
from neurun.plugin import Graph
from tests.runtime.support import accumulator, floats, lists, registry_with

ONES = floats(1, 1, 1)

pytestmark = pytest.mark.parametrize("backends", [["cpu"], ["acl_neon"]], ids=str)


def test_state_lasts_between_runs_and_can_be_read_set_and_reset(backends):
    session = Session(accumulator(), backends)
    assert [session.run(ONES)["y"][0] for _ in range(3)] == [1, 2, 3]
    saved = session.state["total"]
    session.run(ONES)["y"][...] = 99
    assert (saved.tolist(), lists(session.state)) == ([3, 3, 3], {"total": [4, 4, 4]})
    assert lists(session.state.previous()) == {"total": [3, 3, 3]}
    session.state["total"] = saved
    assert session.run(ONES)["y"][0] == 4
    assert saved.tolist() == [3, 3, 3]
    for _ in range(2):
        session.reset()
        assert [session.run(ONES)["y"][0] for _ in range(3)] == [1, 2, 3]


def test_a_bound_run_sees_the_same_state(backends):
    session, y = Session(accumulator(), backends), floats(0, 0, 0)
    run = session.bind(ONES, y)
    run(), session.run(ONES), run()
    assert y.tolist() == [3, 3, 3]
    session.reset()
    assert lists(run()) == {"y": [1, 1, 1]}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("totl", ONES, "no state 'totl'"), ("total", floats(1), "must have shape"), ("total", np.ones(3), "float64")],
)
def test_a_state_that_does_not_fit_is_refused(backends, name, value, message):
    with pytest.raises(InputError, match=message):
        Session(accumulator(), backends).state[name] = value


def test_states_that_take_each_others_values(backends):
    x, a, b = (placeholder(name, (1,)) for name in "xab")
    session = Session(Graph([x], {"y": a + x}, [State(a, b, floats(1)), State(b, a, floats(2))]), backends)
    assert [session.run(floats(10))["y"][0] for _ in range(4)] == [11, 12, 11, 12]


def test_a_failed_run_leaves_the_state_alone(backends):
    index, count = placeholder("index", (1,), "int32"), placeholder("count", (1,))
    updated = count + 1
    picked = ops.Gather()(ops.Concat()(updated, updated), index)
    session = Session(Graph([index], {"y": picked}, [State(count, updated, floats(0))]), backends)
    session.run([0])
    with pytest.raises(IndexOutOfRange):
        session.run([2])
    assert lists(session.run([1])) == {"y": [2]}


def test_a_state_may_grow(backends):
    x, history = placeholder("x", (1,)), placeholder("history", (None,))
    longer = ops.Concat()(history, x)
    session = Session(Graph([x], {"y": longer}, [State(history, longer, floats())]), backends)
    session.run([1])["y"][...] = 99
    with pytest.raises(InputError, match=r"must have shape \[2\]"):
        session.run([7], out=floats(0))
    assert lists(session.run([2])) == {"y": [1, 2]}
    session.reset()
    assert lists(session.run([3])) == {"y": [3]}


def test_a_fixed_state_may_not_grow(backends):
    x, total = placeholder("x", (None,)), placeholder("total", (1,))
    session = Session(Graph([x], {"y": total + x}, [State(total, total + x, floats(0))]), backends)
    with pytest.raises(InputError, match=r"next value of state 'total' must have shape \[1\], got \[3\]"):
        session.run(ONES)
    assert lists(session.run(floats(5))) == {"y": [5]}


def test_runs_of_many_threads_take_turns(backends):
    session = Session(accumulator(), backends)
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(lambda _: session.run(ONES)["y"][0], range(1000))
    assert sorted(totals) == list(range(1, 1001))


class Counter:
    """A format whose two signatures share one state."""

    name = "counter"

    def recognises(self, data):
        return data == b"counter"

    def signatures(self, file):
        return ["add", "scale"]

    def load(self, file):
        x, total = placeholder("x", (1,)), placeholder("total", (1,))
        updated = total * x if file.signature == "scale" else total + x
        return Graph([x], {"y": updated}, [State(total, updated, floats(0))])


def test_signatures_share_their_state(backends):
    registry = registry_with()
    registry.loaders = {"counter": Counter()}
    session = Session(b"counter", backends, registry=registry)
    assert session.signatures == ("add", "scale")
    calls = [(None, 2), ("scale", 10), ("add", 1), ("scale", 2), (None, 1)]
    assert [session.run([x], signature=name)["y"][0] for name, x in calls] == [2, 20, 21, 42, 43]


def test_a_pickle_carries_the_state_and_parts_from_it(backends):
    session = neurun.Session(accumulator(), backends)
    session.run(ONES)
    twin = pickle.loads(pickle.dumps(session))
    assert [each.run(ONES)["y"][0] for each in (twin, twin, session)] == [2, 3, 2]
    twin.reset()
    assert twin.run(ONES)["y"][0] == 1
