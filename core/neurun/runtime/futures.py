"""The future that `Session.run_async` returns."""

from __future__ import annotations

from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any

from neurun.runtime.entry import Outputs


class RunFuture(Future[Outputs]):
    """Threads wait for it with `result()`, and asyncio with `await`."""

    def __await__(self) -> Generator[Any, None, Outputs]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def fulfil(self, run: Callable[[], Outputs]) -> None:
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(run())
            except BaseException as error:
                self.set_exception(error)
