"""Runs mutations in a child process under caps on memory and time, and tells how each ended."""

import contextlib
import faulthandler
import logging
import multiprocessing
import os
import resource
import signal
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from neurun.errors import BackendError, NeurunError
from neurun_nnapi import ResultCode
from tests.fuzz.formats import FORMATS, format_of, mutation

EXTRA_ADDRESS_SPACE = 4 << 30
CPU_SECONDS = 20
IDLE_SECONDS = 300


@dataclass(frozen=True)
class Ending:
    number: int
    kind: str  # "ran" or "refused", or a fault: "exception", "crash" or "hang"
    place: str = ""
    details: str = ""

    @property
    def is_fault(self):
        return self.kind not in ("ran", "refused")

    def __str__(self):
        return f"mutation {self.number}, of {mutation(self.number)[0]}: {self.kind}, {self.place}\n{self.details}"


def _foreign(error: BaseException) -> BaseException | None:
    """The exception that is not neurun's own. One that is only dressed as a backend's failure counts too."""
    if not isinstance(error, NeurunError):
        return error
    failed = isinstance(error, BackendError) or getattr(error, "code", None) is ResultCode.OP_FAILED
    return _foreign(error.__cause__) if failed and error.__cause__ else None


def attempt(number: int, backends: Sequence[str]) -> Ending:
    _, run = mutation(number)
    try:
        run(backends=backends)
    except Exception as caught:
        error = _foreign(caught)
        if error is None:
            return Ending(number, "refused")
        frame = traceback.extract_tb(error.__traceback__ or caught.__traceback__)[-1]
        place = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
        return Ending(number, "exception", place, "".join(traceback.format_exception(error, limit=-4)) + f"{caught}\n")
    return Ending(number, "ran")


def _work(numbers, backends, pipe, log):
    os.dup2(log.fileno(), 2)
    logging.disable()
    inherited = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (inherited + EXTRA_ADDRESS_SPACE,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(log)
    faulthandler.register(signal.SIGPROF, log, chain=True)
    for number in numbers:
        # Processor time, so that a busy machine does not look like a hang. The signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        pipe.send(attempt(number, backends))


def fuzz(numbers: range, backends: Sequence[str]) -> Iterator[Ending]:
    """A child that dies is replaced by one that carries on with the next number."""
    for number in numbers[: len(FORMATS)]:
        format_of(number).seeds()  # Once, for all the children.
    context = multiprocessing.get_context("fork")
    while numbers:
        receiver, sender = context.Pipe(duplex=False)
        with tempfile.TemporaryFile("w+", errors="replace") as log, receiver:
            child = context.Process(target=_work, args=(numbers, backends, sender, log), daemon=True)
            child.start()
            sender.close()
            try:
                with contextlib.suppress(EOFError):
                    while numbers and receiver.poll(IDLE_SECONDS):
                        yield receiver.recv()
                        numbers = numbers[1:]
            finally:
                child.kill()
                child.join()
            if numbers:
                log.seek(0)
                kind = "hang" if -child.exitcode in (signal.SIGPROF, signal.SIGKILL) else "crash"
                yield Ending(numbers[0], kind, f"exit status {child.exitcode}", log.read()[-4000:])
                numbers = numbers[1:]
