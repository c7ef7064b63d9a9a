"""Each backend that works on this machine is a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

from neurun.errors import BackendError
from neurun.plugin import HOST, installed, open_backend
from neurun_nnapi.codes import DeviceTypeCode, FeatureLevelCode
from neurun_nnapi.errors import bad_data

FEATURE_LEVEL = FeatureLevelCode.FEATURE_LEVEL_7


@dataclass(frozen=True)
class Device:
    name: str
    type: DeviceTypeCode
    version: str
    feature_level: FeatureLevelCode = FEATURE_LEVEL

    def wait(self) -> None:
        """Returns once the device is live, which a backend always is."""


@cache
def devices() -> tuple[Device, ...]:
    found = []
    for name in installed().backends:
        try:
            backend = open_backend(name, {}, 1, installed())
        except BackendError:
            continue
        type = DeviceTypeCode.DEVICE_CPU if backend.memory is HOST else DeviceTypeCode.DEVICE_GPU
        found.append(Device(name, type, version("neurun")))
        backend.close()
    return tuple(found)


def backend_names(chosen: Sequence[Device | str]) -> list[str]:
    """The chosen backends in the order given, but with the reference last, since it would take every node."""
    names = [device if isinstance(device, str) else device.name for device in chosen]
    if not names or len(set(names)) < len(names):
        raise bad_data(f"expected one or more distinct devices, got {names}")
    return sorted(names, key=lambda name: name == "cpu")
