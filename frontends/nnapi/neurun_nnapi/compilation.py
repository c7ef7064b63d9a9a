"""A model prepared for some devices."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

from neurun import NeurunError, Session
from neurun_nnapi.codes import BYTE_SIZE_OF_CACHE_TOKEN, PreferenceCode, PriorityCode
from neurun_nnapi.device import Device, backend_names
from neurun_nnapi.errors import bad_data, bad_state, check_index, coded, member
from neurun_nnapi.model import Model
from neurun_nnapi.operands import OperandType

_CACHE_LINE = 64


class Compilation:
    """Runs on `devices` alone, or else on the default backends. `session_options` go to `neurun.Session`.

    The preference, the priority, the timeout and the cache are hints, which are checked and have no effect.
    """

    def __init__(self, model: Model, devices: Sequence[Device | str] | None = None, **session_options: Any) -> None:
        self.network = model.network
        self._backends = None if devices is None else backend_names(devices)
        self._options = session_options
        self._closed = self._ready = False
        self._sessions: dict[tuple[int, ...], Session] = {}
        self._opening = threading.Lock()

    def set_preference(self, preference: PreferenceCode | int) -> None:
        self._require_open()
        member(PreferenceCode, preference)

    def set_priority(self, priority: PriorityCode | int) -> None:
        self._require_open()
        member(PriorityCode, priority)

    def set_timeout(self, nanoseconds: int) -> None:
        self._require_open()
        self.require_one_device("a timeout")

    def set_caching(self, directory: str | os.PathLike[str], token: bytes) -> None:
        self._require_open()
        if len(token) != BYTE_SIZE_OF_CACHE_TOKEN:
            raise bad_data(f"a cache token has {BYTE_SIZE_OF_CACHE_TOKEN} bytes, got {len(token)}")

    def finish(self) -> None:
        """Compiles, unless that depends on the shapes of the inputs or on which of them an execution omits."""
        self._require_open()
        self._closed = True
        if not self.network.has_optional_inputs:
            self.session()
        self._ready = True

    def session(self, omitted: tuple[int, ...] = ()) -> Session:
        """What runs the executions that omit the inputs at these positions."""
        if session := self._sessions.get(omitted):
            return session
        with self._opening:
            try:
                if omitted not in self._sessions:
                    self._sessions[omitted] = self.network.session(omitted, backends=self._backends, **self._options)
            except NeurunError as error:
                raise coded(error) from error
        return self._sessions[omitted]

    def operand_type(self, role: str, index: int) -> OperandType:
        """`role` is "input" or "output"."""
        self.require_finished()
        operands = self.network.inputs if role == "input" else self.network.outputs
        check_index(index, len(operands), role)
        return operands[index].type

    def alignment(self, role: str, index: int) -> int:
        """Of the address of an input's or output's buffer, for the best speed."""
        self.operand_type(role, index)
        return _CACHE_LINE

    def padding(self, role: str, index: int) -> int:
        """The multiple to which a buffer's length is best rounded up. No backend reads past a tensor's end."""
        self.operand_type(role, index)
        return 1

    def require_finished(self) -> None:
        if not self._ready:
            raise bad_state("the compilation failed" if self._closed else "the compilation is not finished")

    def require_one_device(self, what: str) -> None:
        if len(self._backends or ()) != 1:
            raise bad_data(f"{what} needs a compilation that was created for exactly one device")

    def _require_open(self) -> None:
        if self._closed:
            raise bad_state("the compilation is finished and cannot change")
