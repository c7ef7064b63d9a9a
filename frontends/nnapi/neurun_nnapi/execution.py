"""Running a compilation on the caller's buffers."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any

from neurun import NeurunError
from neurun.plugin import Array, Shape
from neurun_nnapi.arguments import Argument, input_argument, output_argument, refined
from neurun_nnapi.codes import DurationCode, ResultCode
from neurun_nnapi.compilation import Compilation
from neurun_nnapi.errors import NnapiError, bad_data, bad_state, check_index, coded, member
from neurun_nnapi.event import Event
from neurun_nnapi.memory import DeviceMemory, Memory, Role
from neurun_nnapi.operands import OperandType

DEFAULT_LOOP_TIMEOUT = 2_000_000_000
MAXIMUM_LOOP_TIMEOUT = 15_000_000_000


class _State(Enum):
    PREPARATION = "has not been started"
    COMPUTATION = "is running"
    COMPLETED = "has completed"
    FAILED = "has failed"


class Burst:
    """A sequence of executions of one compilation, one at a time."""

    def __init__(self, compilation: Compilation) -> None:
        compilation.require_finished()
        self.compilation = compilation
        self.in_use = threading.Lock()


class Execution:
    """Set each input and output once, then compute. Buffers are not copied: a computation uses what they then hold.

    A buffer is a contiguous array, or anything else that has bytes to share. None omits the operand. `type` fills
    in dimensions that the model left unknown; so does the shape of an input array. Times are in nanoseconds.
    """

    _state = _State.PREPARATION
    _reusable = _padded = _timed = False
    _timeout = 0
    _loop_timeout = DEFAULT_LOOP_TIMEOUT
    _elapsed = 0
    _shapes: Sequence[Shape] | None = None
    _repeat: Callable[[], object] | None = None

    def __init__(self, compilation: Compilation) -> None:
        compilation.require_finished()
        self._compilation, self._network = compilation, compilation.network
        self._inputs: list[Any] = [None] * len(self._network.inputs)
        self._outputs: list[Any] = [None] * len(self._network.outputs)

    def set_input(self, index: int, buffer: Any, type: OperandType | None = None) -> None:
        self._set("input", index, type, buffer)

    def set_output(self, index: int, buffer: Any, type: OperandType | None = None) -> None:
        self._set("output", index, type, buffer)

    def set_input_from_memory(
        self, index: int, memory: Memory, offset: int = 0, length: int | None = None, type: OperandType | None = None
    ) -> None:
        """A `length` of None reaches to the memory's end."""
        self._set("input", index, type, None, (memory, offset, length))

    def set_output_from_memory(
        self, index: int, memory: Memory, offset: int = 0, length: int | None = None, type: OperandType | None = None
    ) -> None:
        self._set("output", index, type, None, (memory, offset, length))

    def _set(
        self,
        role: str,
        index: int,
        type: OperandType | None,
        buffer: Any,
        region: tuple[Memory, int, int | None] | None = None,
    ) -> None:
        self._require_preparing()
        operands, arguments = (
            (self._network.inputs, self._inputs) if role == "input" else (self._network.outputs, self._outputs)
        )
        check_index(index, len(operands), role)
        try:
            type = refined(operands[index].type, type) if type else operands[index].type
            if region and isinstance(region[0], DeviceMemory):
                type = region[0].type_in(Role(self._compilation, role, index), type, *region[1:])
                argument = Argument(type, memory=region[0])
            elif (buffer := region[0].region(*region[1:]) if region else buffer) is None:
                argument = Argument(type)
            elif role == "input":
                argument = input_argument(type, buffer, self._padded, self._network.is_extended)
            else:
                argument = output_argument(type, buffer, self._padded)
            if arguments[index]:
                raise bad_state("it is already set")
        except NeurunError as error:
            error.locate(f"{role} {index}")
            raise
        arguments[index] = argument

    def enable_input_and_output_padding(self, enable: bool = True) -> None:
        """Lets buffers be longer than their operands."""
        self._require_preparing()
        if any(self._inputs) or any(self._outputs):
            raise bad_state("padding must be enabled before any input or output is set")
        self._padded = enable

    def set_reusable(self, reusable: bool = True) -> None:
        """Lets the execution be computed again and again."""
        self._require_preparing()
        self._reusable = reusable

    def set_measure_timing(self, measure: bool = True) -> None:
        self._compilation.require_one_device("timing")
        self._require_preparing()
        self._timed = measure

    def set_timeout(self, nanoseconds: int) -> None:
        """Ends a WHILE that outlasts it; other operations always finish. 0 is no limit."""
        self._compilation.require_one_device("a timeout")
        self._require_preparing()
        self._timeout = nanoseconds

    def set_loop_timeout(self, nanoseconds: int) -> None:
        self._require_preparing()
        self._loop_timeout = min(nanoseconds, MAXIMUM_LOOP_TIMEOUT)

    def compute(self) -> None:
        self._begin()
        self._run()

    def burst_compute(self, burst: Burst) -> None:
        if burst.compilation is not self._compilation:
            raise bad_data("the burst and the execution belong to different compilations")
        if not burst.in_use.acquire(blocking=False):
            raise bad_state("the burst is running another execution")
        try:
            self.compute()
        finally:
            burst.in_use.release()

    def start_compute(self) -> Event:
        self._begin()
        return Event(self._run)

    def start_compute_with_dependencies(self, dependencies: Sequence[Event], nanoseconds: int = 0) -> Event:
        """Computes once all `dependencies` have succeeded. `nanoseconds` is a timeout from then on."""
        if nanoseconds:
            self._compilation.require_one_device("a timeout")
        if not all(output.type.is_specified for output in self._outputs if output):
            raise bad_data("an execution with dependencies needs outputs whose dimensions are all known")
        self._begin()
        return Event(partial(self._run, tuple(dependencies), nanoseconds))

    def output_shape(self, index: int) -> Shape:
        """Known after a computation, even one whose buffers were too small. A 0 is a true, empty dimension."""
        self._require_completed()
        check_index(index, len(self._outputs), "output")
        return self._shapes[index] if self._shapes else self._network.outputs[index].type.dimensions

    def require_room(self, index: int) -> None:
        """Raises OUTPUT_INSUFFICIENT_SIZE if the output did not fit its buffer."""
        shape, output = self.output_shape(index), self._outputs[index]
        if not output.has_room(size := math.prod(shape) * output.type.dtype.itemsize):
            cause = f"output {index} has the shape {list(shape)} and needs {size} bytes"
            raise NnapiError(ResultCode.OUTPUT_INSUFFICIENT_SIZE, cause, "give it a larger buffer")

    def duration(self, code: DurationCode | int = DurationCode.DURATION_IN_DRIVER) -> int:
        """Of the latest computation, as the host saw it, whatever the code."""
        member(DurationCode, code)
        self._require_completed()
        if not self._timed:
            raise bad_state("the execution was not timed", remedy="enable timing before it starts")
        return self._elapsed

    def _require_preparing(self) -> None:
        if self._state is not _State.PREPARATION:
            raise bad_state(f"the execution {self._state.value} and cannot change")

    def _require_completed(self) -> None:
        if self._state is not _State.COMPLETED:
            raise bad_state(f"the execution {self._state.value}")

    def _begin(self) -> None:
        if self._state is _State.PREPARATION:
            for role, arguments in ("input", self._inputs), ("output", self._outputs):
                if None in arguments:
                    raise bad_data(f"{role} {arguments.index(None)} is not set")
        elif self._state is _State.COMPUTATION or not self._reusable:
            raise bad_state(f"the execution {self._state.value}", remedy="create another, or make it reusable")
        self._state = _State.COMPUTATION

    def _run(self, dependencies: Sequence[Event] = (), timeout: int = 0) -> None:
        try:
            for event in dependencies:
                event.wait()
            start = time.perf_counter_ns()
            fitted = self._compute(timeout)
            self._elapsed = time.perf_counter_ns() - start
        except BaseException as error:
            self._forget_outputs()
            self._state = _State.FAILED
            if isinstance(error, NeurunError | MemoryError):
                raise coded(error) from error
            raise
        self._state = _State.COMPLETED
        if not fitted:
            self._forget_outputs()
            for index in range(len(self._outputs)):
                self.require_room(index)

    def _compute(self, timeout: int) -> bool:
        """Whether the outputs fitted their buffers."""
        if self._repeat:
            self._repeat()
            return True
        inputs, omitted = [], []
        for position, argument in enumerate(self._inputs):
            if (array := argument.read()) is None:
                omitted.append(position)
            else:
                inputs.append(array)
        session = self._compilation.session(tuple(omitted))
        seconds = min(self._loop_timeout, self._timeout or math.inf, timeout or math.inf) / 1e9
        targets = [output.data for output in self._outputs if output.data is not None]
        if not self._network.has_specified_outputs or len(targets) < len(self._outputs):
            return self._deliver(list(session.run(inputs, loop_seconds=seconds).values()))
        if self._reusable and not self._network.has_control_flow and not any(x.memory for x in self._inputs):
            self._repeat = session.bind(inputs, targets)
            self._repeat()
        else:
            session.run(inputs, out=targets, loop_seconds=seconds)
        return True

    def _deliver(self, results: Sequence[Array]) -> bool:
        self._shapes = [result.shape for result in results]
        pairs = list(zip(self._outputs, results, strict=True))
        for index, (output, result) in enumerate(pairs):
            if not output.type.admits(result.shape):
                raise bad_data(f"output {index} was set as {output.type}, but has the shape {list(result.shape)}")
        if fitted := all(output.has_room(result.nbytes) for output, result in pairs):
            for output, result in pairs:
                output.write(result)
        return fitted

    def _forget_outputs(self) -> None:
        for output in self._outputs:
            if output.memory:
                output.memory.contents = None
