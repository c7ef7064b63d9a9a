"""Every function of the C API."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NoReturn

from neurun_nnapi.codes import BYTE_SIZE_OF_CACHE_TOKEN, ResultCode
from neurun_nnapi.compilation import Compilation
from neurun_nnapi.device import FEATURE_LEVEL, Device, devices
from neurun_nnapi.errors import NnapiError, bad_data
from neurun_nnapi.event import Event
from neurun_nnapi.execution import DEFAULT_LOOP_TIMEOUT, MAXIMUM_LOOP_TIMEOUT, Burst, Execution
from neurun_nnapi.library import abi
from neurun_nnapi.library.abi import PREFIX, Function, Out, Parameter, created, handle, number, out, pointer
from neurun_nnapi.memory import Memory, MemoryDesc
from neurun_nnapi.model import Model
from neurun_nnapi.operands import OperandType

_MODEL, _COMPILATION = handle(Model, "model"), handle(Compilation, "compilation")
_EXECUTION, _DESC = handle(Execution, "execution"), handle(MemoryDesc, "desc")
_DEVICE, _EVENT = handle(Device, "device", "const "), handle(Event, "event", "const ")
_FINISHED_COMPILATION = handle(Compilation, "compilation", "const ")
_DEVICES = abi.handles(Device, "devices", "numDevices")
_INDEX, _UNSIGNED_INDEX = number("int32_t index"), number("uint32_t index")
_DURATION = number("uint64_t duration")
_TYPE = f"const {PREFIX}OperandType *type"
_OPTIONAL_TYPE = Parameter((_TYPE,), abi.read_operand_type)
_REGION = handle(Memory, "memory", "const "), number("size_t offset"), number("size_t length")
_OPERAND_LISTS = abi.indices("inputCount", "inputs"), abi.indices("outputCount", "outputs")
_ROLE = _DESC, _FINISHED_COMPILATION, _UNSIGNED_INDEX, number("float frequency")
_NEW_MEMORY, _NEW_EVENT = created(Memory, "memory"), created(Event, "event")
_NEW_COMPILATION = created(Compilation, "compilation")

# Devices and their texts last as long as the process.
_device_handle = cache(abi.new_handle)
_kept_bytes = cache(os.fsencode)


def _text(name: str) -> Out:
    return Out(f"const char **{name}", ctypes.c_char_p, _kept_bytes)


def _free(kind: type, call: Callable[[int | None], object] = abi.release) -> Function:
    return Function(call, number(f"{PREFIX}{kind.__name__} *object"), returns="void")


def _free_event(event: int | None) -> None:
    # The caller may release the execution's buffers next.
    if isinstance(freed := abi.release(event), Event):
        freed.join()


def _device(index: int) -> Device:
    if index >= len(devices()):
        raise bad_data(f"there is no device {index}: there are {len(devices())}")
    return devices()[index]


def _add_operand(model: Model, type: OperandType) -> None:
    model.add_operand(type.code, type.dimensions, type.scale, type.zero_point)


def _store(ctype: Any, address: int, values: Sequence[int]) -> None:
    (ctype * len(values)).from_address(address)[:] = values


def _supported_operations(model: Model, chosen: Sequence[Device], flags: int) -> None:
    _store(ctypes.c_bool, flags, model.supported_operations(chosen))


def _output_rank(execution: Execution, index: int, rank: int) -> None:
    _store(ctypes.c_uint32, rank, [len(execution.output_shape(index))])
    execution.require_room(index)


def _output_dimensions(execution: Execution, index: int, dimensions: int) -> None:
    if not (shape := execution.output_shape(index)):
        raise bad_data(f"output {index} is a scalar and has no dimensions")
    _store(ctypes.c_uint32, dimensions, shape)
    execution.require_room(index)


def _argument(set: Callable[..., None], *source: Parameter) -> Function:
    """In C the type comes before the data, and in Python after it."""
    return Function(
        lambda execution, index, type, *data: set(execution, index, *data, type),
        *(_EXECUTION, _INDEX, _OPTIONAL_TYPE, *source),
    )


def _preference(query: Callable[..., int], role: str, name: str) -> Function:
    return Function(
        lambda compilation, index: query(compilation, role, index),
        *(_FINISHED_COMPILATION, _UNSIGNED_INDEX),
        result=out(f"uint32_t *{name}"),
    )


def _no_hardware_buffers(buffer: int) -> NoReturn:
    raise NnapiError(ResultCode.UNMAPPABLE, "hardware buffers exist only on Android", "create the memory from a file")


def _no_sync_fences(subject: object) -> NoReturn:
    raise bad_data("sync fences exist only on Android", "wait on the event, or pass it as a dependency")


FUNCTIONS = {
    "_getRuntimeFeatureLevel": Function(lambda: FEATURE_LEVEL, returns="int64_t"),
    "_getDefaultLoopTimeout": Function(lambda: DEFAULT_LOOP_TIMEOUT, returns="uint64_t"),
    "_getMaximumLoopTimeout": Function(lambda: MAXIMUM_LOOP_TIMEOUT, returns="uint64_t"),
    "_getDeviceCount": Function(lambda: len(devices()), result=out("uint32_t *numDevices")),
    "_getDevice": Function(_device, number("uint32_t devIndex"), result=created(Device, "device", _device_handle)),
    "Device_getName": Function(attrgetter("name"), _DEVICE, result=_text("name")),
    "Device_getVersion": Function(attrgetter("version"), _DEVICE, result=_text("version")),
    "Device_getType": Function(attrgetter("type"), _DEVICE, result=out("int32_t *type")),
    "Device_getFeatureLevel": Function(attrgetter("feature_level"), _DEVICE, result=out("int64_t *featureLevel")),
    "Device_wait": Function(Device.wait, _DEVICE),

    "MemoryDesc_create": Function(MemoryDesc, result=created(MemoryDesc, "desc")),
    "MemoryDesc_free": _free(MemoryDesc),
    "MemoryDesc_addInputRole": Function(MemoryDesc.add_input_role, *_ROLE),
    "MemoryDesc_addOutputRole": Function(MemoryDesc.add_output_role, *_ROLE),
    "MemoryDesc_setDimensions": Function(MemoryDesc.set_dimensions, _DESC, abi.indices("rank", "dimensions")),
    "MemoryDesc_finish": Function(MemoryDesc.finish, _DESC),
    "Memory_createFromDesc": Function(Memory.from_desc, handle(MemoryDesc, "desc", "const "), result=_NEW_MEMORY),
    "Memory_createFromFd": Function(
        Memory.from_fd, *map(number, ("size_t size", "int protect", "int fd", "size_t offset")), result=_NEW_MEMORY
    ),
    "Memory_createFromAHardwareBuffer": Function(
        _no_hardware_buffers, pointer("const AHardwareBuffer *ahwb"), result=_NEW_MEMORY
    ),
    "Memory_copy": Function(
        lambda source, destination: destination.copy_from(source),
        handle(Memory, "src", "const "),
        handle(Memory, "dst", "const "),
    ),
    "Memory_free": _free(Memory),

    "Model_create": Function(Model, result=created(Model, "model")),
    "Model_free": _free(Model),
    "Model_addOperand": Function(_add_operand, _MODEL, pointer(_TYPE, abi.read_operand_type)),
    "Model_setOperandValue": Function(Model.set_operand_value, _MODEL, _INDEX, abi.buffer(writable=False)),
    "Model_setOperandValueFromMemory": Function(Model.set_operand_value_from_memory, _MODEL, _INDEX, *_REGION),
    "Model_setOperandValueFromModel": Function(
        Model.set_operand_value_from_model, _MODEL, _INDEX, handle(Model, "value", "const ")
    ),
    "Model_setOperandSymmPerChannelQuantParams": Function(
        lambda model, index, given: model.set_operand_symm_per_channel_quant_params(index, *given),
        _MODEL,
        _INDEX,
        pointer(f"const {PREFIX}SymmPerChannelQuantParams *channelQuant", abi.read_channel_quantization),
    ),
    "Model_addOperation": Function(Model.add_operation, _MODEL, number("int32_t type"), *_OPERAND_LISTS),
    "Model_addOperationEx": Function(Model.add_operation_ex, _MODEL, number("int32_t type"), *_OPERAND_LISTS),
    "Model_identifyInputsAndOutputs": Function(Model.identify_inputs_and_outputs, _MODEL, *_OPERAND_LISTS),
    "Model_relaxComputationFloat32toFloat16": Function(
        Model.relax_computation_float32_to_float16, _MODEL, number("bool allow")
    ),
    "Model_finish": Function(Model.finish, _MODEL),
    "Model_getSupportedOperationsForDevices": Function(
        _supported_operations, handle(Model, "model", "const "), _DEVICES, pointer("bool *supportedOps")
    ),

    "Compilation_create": Function(Compilation, _MODEL, result=_NEW_COMPILATION),
    "Compilation_createForDevices": Function(Compilation, _MODEL, _DEVICES, result=_NEW_COMPILATION),
    "Compilation_free": _free(Compilation),
    "Compilation_setPreference": Function(Compilation.set_preference, _COMPILATION, number("int32_t preference")),
    "Compilation_setPriority": Function(Compilation.set_priority, _COMPILATION, number("int priority")),
    "Compilation_setTimeout": Function(Compilation.set_timeout, _COMPILATION, _DURATION),
    "Compilation_setCaching": Function(
        Compilation.set_caching,
        _COMPILATION,
        pointer("const char *cacheDir", lambda address: os.fsdecode(ctypes.string_at(address))),
        pointer("const uint8_t *token", lambda address: ctypes.string_at(address, BYTE_SIZE_OF_CACHE_TOKEN)),
    ),
    "Compilation_finish": Function(Compilation.finish, _COMPILATION),
    "Compilation_getPreferredMemoryAlignmentForInput": _preference(Compilation.alignment, "input", "alignment"),
    "Compilation_getPreferredMemoryAlignmentForOutput": _preference(Compilation.alignment, "output", "alignment"),
    "Compilation_getPreferredMemoryPaddingForInput": _preference(Compilation.padding, "input", "padding"),
    "Compilation_getPreferredMemoryPaddingForOutput": _preference(Compilation.padding, "output", "padding"),

    "Execution_create": Function(Execution, _COMPILATION, result=created(Execution, "execution")),
    "Execution_free": _free(Execution),
    "Execution_setInput": _argument(Execution.set_input, abi.buffer(writable=False)),
    "Execution_setOutput": _argument(Execution.set_output, abi.buffer(writable=True)),
    "Execution_setInputFromMemory": _argument(Execution.set_input_from_memory, *_REGION),
    "Execution_setOutputFromMemory": _argument(Execution.set_output_from_memory, *_REGION),
    "Execution_enableInputAndOutputPadding": Function(
        Execution.enable_input_and_output_padding, _EXECUTION, number("bool enable")
    ),
    "Execution_setReusable": Function(Execution.set_reusable, _EXECUTION, number("bool reusable")),
    "Execution_setMeasureTiming": Function(Execution.set_measure_timing, _EXECUTION, number("bool measure")),
    "Execution_setTimeout": Function(Execution.set_timeout, _EXECUTION, _DURATION),
    "Execution_setLoopTimeout": Function(Execution.set_loop_timeout, _EXECUTION, _DURATION),
    "Execution_compute": Function(Execution.compute, _EXECUTION),
    "Execution_burstCompute": Function(Execution.burst_compute, _EXECUTION, handle(Burst, "burst")),
    "Execution_startCompute": Function(Execution.start_compute, _EXECUTION, result=_NEW_EVENT),
    "Execution_startComputeWithDependencies": Function(
        Execution.start_compute_with_dependencies,
        _EXECUTION,
        abi.handles(Event, "dependencies", "numDependencies"),
        _DURATION,
        result=_NEW_EVENT,
    ),
    "Execution_getOutputOperandRank": Function(_output_rank, _EXECUTION, _INDEX, pointer("uint32_t *rank")),
    "Execution_getOutputOperandDimensions": Function(
        _output_dimensions, _EXECUTION, _INDEX, pointer("uint32_t *dimensions")
    ),
    "Execution_getDuration": Function(
        Execution.duration,
        handle(Execution, "execution", "const "),
        number("int32_t durationCode"),
        result=out("uint64_t *duration", failed=-1),
    ),

    "Burst_create": Function(Burst, _COMPILATION, result=created(Burst, "burst")),
    "Burst_free": _free(Burst),
    "Event_wait": Function(Event.wait, handle(Event, "event")),
    "Event_free": _free(Event, _free_event),
    "Event_createFromSyncFenceFd": Function(_no_sync_fences, number("int syncFenceFd"), result=_NEW_EVENT),
    "Event_getSyncFenceFd": Function(_no_sync_fences, _EVENT, result=out("int *syncFenceFd", failed=-1)),
}  # fmt: skip

# Made once, under the import lock, and kept: C holds pointers to them.
_CALLBACKS = {name: function.callback(PREFIX + name) for name, function in FUNCTIONS.items()}


def address(name: str) -> int | None:
    """The shim calls this to fill its table."""
    return ctypes.cast(_CALLBACKS[name], ctypes.c_void_p).value
