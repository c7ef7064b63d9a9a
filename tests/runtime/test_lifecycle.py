"""Threads, processes, interruptions, closing and memory."""

import asyncio
import gc
import multiprocessing
import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neurun.samples
from neurun import Graph, Session, ops, placeholder
from neurun.errors import BackendError, InputError
from neurun.plugin import installed
from tests.runtime.support import accumulator, backend, countdown, doubler, floats, lists, run_python, session_on

PATIENCE = 30


def digits(session, count):
    (info,) = session.inputs
    return np.random.default_rng(0).integers(-128, 128, (count, *info.shape)).astype(info.dtype)


def threaded_model():
    """Enough work that acl_neon shares it among threads."""
    x = placeholder("x", (1, 64, 64, 32))
    return Graph([x], {"y": ops.Conv2D()(x, np.ones((32, 3, 3, 32), np.float32))})


def test_eight_threads_get_what_one_does():
    session = Session(neurun.samples.MODEL, threads=2)
    samples = digits(session, 16)
    inputs = [*samples, np.concatenate(samples[:2]), np.concatenate(samples[:3])]
    expected = [lists(session.run(x)) for x in inputs]

    def work(seed):
        order = np.random.default_rng(seed).integers(len(inputs), size=1250)
        return sum(lists(session.run(inputs[i])) == expected[i] for i in order)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(work, range(8))) == 10_000


def test_threads_run_at_the_same_time_each_in_its_own_buffers():
    both_inside = threading.Barrier(2, timeout=PATIENCE)
    session = session_on(doubler((1,)), backend("meeting", before=lambda node: both_inside.wait()))
    with ThreadPoolExecutor(2) as pool:
        assert [outputs["y"][0] for outputs in pool.map(session.run, ([1], [2]))] == [2, 4]


def test_a_pickle_needs_no_file(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(neurun.samples.MODEL.read_bytes())
    session = Session(path, ["cpu"], 3)
    pickled = pickle.dumps(session)
    path.unlink()
    twin, (x,) = pickle.loads(pickled), digits(session, 1)
    assert (twin.backends, twin.threads, twin.inputs) == (("cpu",), 3, session.inputs)
    assert lists(twin.run(x)) == lists(session.run(x))


def run_in_child(session, results):
    x = np.ones(session.inputs[0].shape, np.float32)
    results.put((session.run(x)["y"].mean(), session.run_async(x * 2).result()["y"].mean()))
    session.close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_used_session_works_in_a_child_process(method):
    context = multiprocessing.get_context(method)
    session, results = Session(threaded_model(), threads=2), context.Queue()
    x = np.ones((1, 64, 64, 32), np.float32)
    session.run_async(x).result()
    child = context.Process(target=run_in_child, args=(session, results), daemon=True)
    child.start()
    assert results.get(timeout=PATIENCE) == (288, 576)
    child.join(PATIENCE)
    assert child.exitcode == 0
    assert session.run(x)["y"].mean() == 288


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_in_the_middle_of_a_stateful_run():
    inside, release = threading.Event(), threading.Event()

    def pause_once(node):
        if not inside.is_set():
            inside.set()
            release.wait(PATIENCE)

    context = multiprocessing.get_context("fork")
    session, results = session_on(accumulator(), backend("pausing", before=pause_once)), context.Queue()
    future = session.run_async(floats(5, 5, 5))
    inside.wait(PATIENCE)
    context.Process(target=run_in_child, args=(session, results), daemon=True).start()
    release.set()
    assert results.get(timeout=PATIENCE) == (1, 3)
    assert lists(future.result()) == {"y": [5, 5, 5]}


def test_ctrl_c_stops_a_loop_and_the_session_goes_on():
    session = Session(countdown())
    session.run(1)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(float("inf"))
    assert lists(session.run(3)) == {"turns": 3}


def test_ctrl_c_stops_generated_code_before_its_end():
    x = y = placeholder("x", (1, 256, 256, 64))
    weights = np.full((64, 5, 5, 64), 1 / 1600, np.float32)
    for _ in range(40):
        y = ops.Conv2D(padding=neurun.Padding.same())(y, weights)
    session, ones = Session(Graph([x], y), ["acl_neon"], 2), np.ones(x.shape, np.float32)
    untouched = np.full(x.shape, -1, np.float32)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(ones, out=untouched)
    assert untouched.max() == -1


def test_run_async_can_be_awaited():
    session = Session(doubler((1,)))

    async def main():
        return await asyncio.gather(*(session.run_async([n]) for n in range(5)))

    assert [outputs["y"][0] for outputs in asyncio.run(main())] == [0, 2, 4, 6, 8]


def test_run_async_copies_its_inputs_and_keeps_the_order_of_stateful_runs():
    session, x, futures = Session(accumulator((1,))), floats(0), []
    for n in range(1, 101):
        x[0] = n
        futures.append(session.run_async(x))
    assert [future.result()["y"][0] for future in futures] == [n * (n + 1) // 2 for n in range(1, 101)]


def test_an_error_in_an_async_run_reaches_whoever_awaits_it():
    async def main():
        await session_on(doubler((1,)), backend("broken", before=lambda node: 1 / 0)).run_async([1])

    with pytest.raises(BackendError, match=r"'broken' failed to run node 'Binary'.*ZeroDivisionError"):
        asyncio.run(main())


def test_a_closed_session_refuses_work_and_has_closed_its_backends_once():
    toy = backend("toy")
    with session_on(doubler((1,)), toy) as session:
        bound = session.bind(floats(1), floats(0))
        with pytest.raises(InputError) as kept_traceback:
            session.run(floats([1]))
    assert kept_traceback.value
    assert toy.closings == 1
    session.close()
    assert toy.closings == 1
    assert repr(session) == "<Session ('x': float32[1]) -> ('y': float32[1]), closed>"
    for use in (lambda: session.run([1]), lambda: session.run_async([1]), bound, session.reset):
        with pytest.raises(InputError, match="the session is closed"):
            use()


def test_a_forgotten_session_closes_its_backends_without_the_collector():
    toy = backend("toy")
    gc.disable()
    try:
        session_on(countdown(), toy).run(2)
        assert toy.closings == 1
    finally:
        gc.enable()


def test_backends_stay_open_under_a_run_in_flight():
    inside, release = threading.Event(), threading.Event()
    toy = backend("pausing", before=lambda node: (inside.set(), release.wait(PATIENCE)))
    session = session_on(doubler((1,)), toy)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.run, [4])
        inside.wait(PATIENCE)
        session.close()
        assert toy.closings == 0
        release.set()
        assert lists(running.result()) == {"y": [8]}
    assert toy.closings == 1


def test_closing_finishes_async_runs_and_ends_every_thread():
    result = run_python("""
        import threading, numpy as np, neurun
        from tests.runtime.test_lifecycle import threaded_model
        with neurun.Session(threaded_model(), threads=2) as session:
            session.run(x := np.ones((1, 64, 64, 32), np.float32))
            futures = [session.run_async(x) for _ in range(6)]
            print(threading.active_count() > 2)
        print(all(future.done() for future in futures), threading.active_count())
    """)
    assert result.stdout.split() == ["True", "True", "1"]


def growth(step, warm_up, count):
    """Bytes that Python and NumPy still hold after `count` more steps."""
    tracemalloc.start()
    try:
        held = []
        for numbers in (range(warm_up), range(warm_up, warm_up + count)):
            for number in numbers:
                step(number)
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
        return held[1] - held[0]
    finally:
        tracemalloc.stop()


def test_memory_is_flat_over_runs():
    session, x = Session(accumulator()), floats(0, 0, 0)
    assert growth(lambda _: session.run(x), 100, 20_000) < 10_000


def test_memory_is_flat_over_shapes():
    session = Session(doubler((None, None, 1)), ["cpu"])
    assert growth(lambda n: session.run(np.ones((1 + n % 40, 1 + n // 40, 1), np.float32)), 400, 400) < 600_000


def test_few_plans_are_kept_where_each_is_large():
    session = Session(doubler((None,)), ["cpu"])
    assert growth(lambda n: session.prepare([(10_000_000 + n,)]), 5, 20) < 1_000_000


def test_memory_is_flat_over_sessions():
    def open_and_close(_):
        x = placeholder("x", (100,))
        with Session(Graph([x], ops.FullyConnected()(x, np.ones((100, 100), np.float32)))) as session:
            session.run(np.ones(100, np.float32))

    assert growth(open_and_close, 10, 100) < 200_000


def test_a_session_with_its_own_registry_pickles():
    session = Session(neurun.samples.MODEL, registry=installed())
    (image,) = digits(session, 1)
    assert lists(pickle.loads(pickle.dumps(session)).run(image)) == lists(session.run(image))
