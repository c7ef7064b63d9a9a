"""The names that `neurun_nnapi` offers."""

from neurun_nnapi.codes import (
    DeviceTypeCode,
    DurationCode,
    FeatureLevelCode,
    FuseCode,
    OperandCode,
    OperationCode,
    OperationCodeEx,
    PaddingCode,
    PreferenceCode,
    PriorityCode,
    ResultCode,
)
from neurun_nnapi.compilation import Compilation
from neurun_nnapi.device import Device, devices
from neurun_nnapi.errors import NnapiError
from neurun_nnapi.event import Event
from neurun_nnapi.execution import Burst, Execution
from neurun_nnapi.memory import Memory, MemoryDesc
from neurun_nnapi.model import Model
from neurun_nnapi.operands import OperandType

__all__ = [
    "Burst", "Compilation", "Device", "DeviceTypeCode", "DurationCode", "Event", "Execution", "FeatureLevelCode",
    "FuseCode", "Memory", "MemoryDesc", "Model", "NnapiError", "OperandCode", "OperandType", "OperationCode",
    "OperationCodeEx", "PaddingCode", "PreferenceCode", "PriorityCode", "ResultCode", "devices",
]  # fmt: skip
