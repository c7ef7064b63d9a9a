import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from neurun import Graph, Session, ops, placeholder
from neurun_acl_neon.loading import host
from tests.acl_neon.fresh import run_python

PRODUCT = """
import threading, numpy as np, neurun_acl_neon.backend
from neurun import Graph, Session, ops, placeholder
neurun_acl_neon.backend.usable_cpus = lambda: 64
def session(rows, threads):
    x = placeholder("x", (rows, 256))
    return Session(Graph([x], ops.FullyConnected()(x, np.ones((256, 256), "f4"))), ["acl_neon"], threads)
def run(session):
    assert (session.run(np.ones(session.inputs[0].shape, "f4"))["output_0"] == 256).all()
    return sum(thread.name == "neurun-acl_neon" for thread in threading.enumerate())
"""


def test_workers_start_only_where_they_pay_and_stop_with_the_last_session():
    script = """
small, large = session(1, 4), session(512, 4)
print(run(small), run(large), run(large))
small.close(); large.close()
print(threading.active_count(), run(session(512, 2)))
"""
    assert run_python(PRODUCT + script).split() == ["0", "3", "3", "1", "1"]


def test_a_forked_child_gets_workers_of_its_own():
    script = """
import os
parent = session(512, 2)
run(parent)
if not os.fork():
    print(run(parent), run(parent), flush=True)
    parent.close()
    os._exit(0)
print(os.wait()[1], run(parent))
"""
    assert run_python(PRODUCT + script).split() == ["1", "1", "0", "1"]


def test_more_tasks_for_unequal_cores_take_no_more_threads():
    script = """
import os
os.environ["NEURUN_ACL_NEON_UNEQUAL_CORES"] = "1"
print(run(session(512, 2)), run(session(512, 3)))
"""
    assert run_python(PRODUCT + script).split() == ["1", "2"]


@pytest.mark.parametrize(
    ("capacities", "most", "wanted"),
    [
        ([414] * 4 + [1024] * 4, 8, (4, False)),
        ([460] * 6 + [1024] * 2, 8, (8, True)),
        ([460] * 6 + [1024] * 2, 4, (2, False)),
        ([300] * 4 + [850] * 3 + [1024], 8, (4, True)),
        ([1024] * 4, 3, (3, False)),
        ([], 3, (3, False)),
    ],
)
def test_slow_cores_join_only_where_they_help(tmp_path, monkeypatch, capacities, most, wanted):
    for number, capacity in enumerate(capacities):
        (tmp_path / f"cpu{number}").mkdir()
        (tmp_path / f"cpu{number}/cpu_capacity").write_text(f"{capacity}\n")
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(host, "_has", lambda feature: False)
    assert host.choose_cores(most, tmp_path) == wanted


def worker_states():
    workers = [thread.native_id for thread in threading.enumerate() if thread.name == "neurun-acl_neon"]
    return {Path(f"/proc/self/task/{worker}/stat").read_text().rpartition(")")[2].split()[0] for worker in workers}


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux")
def test_more_callers_and_threads_than_cores_agree_and_then_sleep():
    rng, x = np.random.default_rng(0), placeholder("x", (96, 128))
    weights, y = rng.integers(-1, 2, (128, 128)).astype("f4"), x
    for _ in range(3):
        y = ops.FullyConnected()(y, weights)
    session, inputs = Session(Graph([x], y), ["acl_neon"], threads=5), rng.integers(-3, 4, (200, 96, 128)).astype("f4")
    with ThreadPoolExecutor(4) as callers:
        results = [outputs["output_0"] for outputs in callers.map(session.run, inputs)]
    np.testing.assert_array_equal(results, inputs @ weights.T @ weights.T @ weights.T)
    deadline = time.monotonic() + 30
    while worker_states() != {"S"} and time.monotonic() < deadline:
        time.sleep(0.01)
    assert worker_states() == {"S"}
