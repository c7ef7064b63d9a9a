"""The backend under test, and running one check on it."""

from __future__ import annotations

import copy
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from neurun.backend import Backend
from neurun.compiler.pipeline import REFERENCE_BACKEND
from neurun.conformance.guards import Side
from neurun.conformance.results import Check, Result, Status, Wrong
from neurun.conformance.watching import Watch, watched
from neurun.errors import BackendError, Unsupported
from neurun.ir.graph import Graph
from neurun.registry import installed
from neurun.runtime.session import Session

_TRACEBACK_FRAMES = 4


def reference_session(graph: Graph) -> Session:
    return Session(graph, [REFERENCE_BACKEND], 1, optimize=False)


class Subject:
    """`backend` is the name of an installed backend, or a class. With `bit_exact`, integers must match exactly."""

    def __init__(
        self,
        backend: str | type[Backend],
        options: Mapping[str, Any] | None = None,
        threads: int = 1,
        *,
        bit_exact: bool = False,
    ) -> None:
        self.backend = installed().backend(backend) if isinstance(backend, str) else backend
        self.name = self.backend.name
        self.options, self.threads, self.bit_exact = dict(options or {}), threads, bit_exact
        self._watch = Watch()
        self._sessions = ExitStack()

    def session_arguments(self) -> dict[str, Any]:
        """Keyword arguments for a Session on this backend alone, with its steps watched."""
        registry = copy.copy(installed())
        registry.backends = registry.backends | {self.name: watched(self.backend, self._watch)}
        options = {self.name: self.options}
        return {"backends": [self.name], "threads": self.threads, "options": options, "registry": registry}

    def session(self, graph: Graph, *, optimize: bool = False) -> Session:
        """It lasts until the check ends."""
        return self._sessions.enter_context(Session(graph, optimize=optimize, **self.session_arguments()))

    def require_available(self) -> None:
        """Raise if the backend refuses its options or cannot run here, which would otherwise fail every check."""
        Session(Graph([], []), **self.session_arguments()).close()

    def guardable_sides(self) -> list[Side]:
        """Empty where the backend has memory of its own."""
        return list(Side) if self._watch.on_host else []

    @contextmanager
    def guarding(self, side: Side | None) -> Iterator[None]:
        """Meanwhile, steps in host memory work in buffers that touch a guard page."""
        self._watch.side = side
        try:
            yield
        finally:
            self._watch.side = None

    def judge(self, check: Check) -> Result:
        """Run a check in this process."""
        self._watch.declined = False
        status, detail, exact = Status.PASSED, "", None
        start = time.perf_counter()
        try:
            with self._sessions:
                exact = check.run(self)
            if exact is False and self.bit_exact:
                raise Wrong("integer results are within tolerance, but not bit-exact")
        except Exception as error:
            if isinstance(error, Unsupported) and self._watch.declined:
                status, detail = Status.DECLINED, str(error)
            else:
                status, detail = Status.WRONG, f"{_explained(error)}\n{check!r}"
        return Result(check.name, check.operation, check.dtype, status, detail, exact, time.perf_counter() - start)


def _explained(error: BaseException) -> str:
    """The core wraps whatever a backend raises; the author wants the original."""
    if isinstance(error, BackendError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, Wrong):
        return str(error)
    return "".join(traceback.format_exception(error, limit=-_TRACEBACK_FRAMES)).rstrip()
