"""Running checks in another process, so that a crash or a hang costs one result and not the rest."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Self

from neurun.conformance.results import Check, Result, Status
from neurun.conformance.subject import Subject
from neurun.errors import BackendError, NeurunError

DEFAULT_TIMEOUT = 60.0
_EXIT_SECONDS = 5.0


class Runner:
    """Keeps one worker process, and starts another after a crash. `timeout` is in seconds for each check."""

    def __init__(self, subject: Subject, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.subject, self.timeout = subject, timeout
        self._worker: tuple[BaseProcess, Connection] | None = None

    def judge(self, check: Check) -> Result:
        process, connection = self._worker or self._start()
        start = time.perf_counter()
        try:
            connection.send(check)
            if connection.poll(self.timeout):
                result: Result = connection.recv()
                return result
            process.kill()
            fate = f"it gave no result in {self.timeout:g} s"
        except (EOFError, ConnectionError):
            fate = _fate(process)
        self.close()
        seconds = time.perf_counter() - start
        return Result(check.name, check.operation, check.dtype, Status.CRASHED, f"{fate}\n{check!r}", None, seconds)

    def _start(self) -> tuple[BaseProcess, Connection]:
        # Not fork: a device driver or a thread pool that this process has started would not survive it.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self.subject, theirs), daemon=True)
        process.start()
        theirs.close()
        self._worker = process, ours
        patience = max(self.timeout, DEFAULT_TIMEOUT)
        try:
            fault = ours.recv() if ours.poll(patience) else f"the backend did not open in {patience:g} s"
        except (EOFError, ConnectionError):
            fault = _fate(process)
        if fault:
            self.close()
            raise BackendError(f"cannot test {self.subject.name!r}: {fault}")
        return self._worker

    def close(self) -> None:
        if self._worker:
            (process, connection), self._worker = self._worker, None
            connection.close()
            process.join(_EXIT_SECONDS)
            process.kill()
            process.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _fate(process: BaseProcess) -> str:
    process.join(_EXIT_SECONDS)
    code = process.exitcode
    if code is None or code >= 0:
        return f"the process exited with status {code}"
    hint = "; buffers lie against guard pages, so any access outside them does this" * (-code == signal.SIGSEGV)
    return f"the process was killed by signal {-code} ({signal.strsignal(-code)}){hint}"


def _serve(subject: Subject, connection: Connection) -> None:
    # Ctrl-C, standard output and the warnings about plugins are the parent's.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    logging.getLogger("neurun").setLevel(logging.ERROR)
    if sys.platform != "win32":
        import resource

        # A backend may crash on a thousand cases, and each would leave a core file.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A backend may start processes of its own, which a daemon may not.
    multiprocessing.current_process().daemon = False
    try:
        subject.require_available()
    except NeurunError as error:
        connection.send(str(error))
        return
    connection.send(None)
    while True:
        try:
            check = connection.recv()
        except EOFError:
            return
        connection.send(subject.judge(check))
