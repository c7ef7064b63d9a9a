"""Quantities as people read them."""

from __future__ import annotations


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{_three_digits(seconds * scale)} {unit}"


def size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 3)
    return f"{_three_digits(nbytes / 1024**power)} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _three_digits(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"
