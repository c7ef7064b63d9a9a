"""FarmHash's Fingerprint64, of many byte strings of one length at once.

The packages that offer it lack wheels for musl and for new versions of Python. Arithmetic is on arrays of uint64,
which wrap as the algorithm requires.
"""

from __future__ import annotations

import numpy as np

from neurun.plugin import Array

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_BLOCK = 64


def fingerprints(rows: Array) -> Array:
    """A uint64 for each row of a matrix of bytes."""
    count, length = rows.shape
    if length == 0:
        return np.full(count, _K2, np.uint64)
    if length < 4:
        first, middle, last = rows[:, [0, length // 2, -1]].astype(np.uint64).T
        return _fold((first + (middle << 8)) * _K2 ^ (length + (last << 2)) * _K0) * _K2
    return _of_blocks(rows) if length > _BLOCK else _of_one_block(rows)


def _of_one_block(rows: Array) -> Array:
    length = rows.shape[1]
    factor = _K2 + 2 * length
    if length < 8:
        return _mix(length + (_word(rows, 0, 4) << 3), _word(rows, length - 4, 4), factor)
    first, last = _word(rows, 0), _word(rows, length - 8)
    if length <= 16:
        first += _K2
        return _mix(_rotate(last, 37) * factor + first, (_rotate(first, 25) + last) * factor, factor)

    def mix_four(a: Array, b: Array, c: Array, d: Array, salt: Array | int) -> tuple[Array, Array]:
        partial = _rotate(a + b, 43) + _rotate(c, 30) + d
        return partial, _mix(partial, a + _rotate(b + salt, 18) + c, factor)

    first *= _K1 if length <= 32 else _K2
    partial, outer = mix_four(first, _word(rows, 8), last * factor, _word(rows, length - 16) * _K2, _K2)
    if length <= 32:
        return outer
    inner = (partial + _word(rows, length - 32)) * factor, (outer + _word(rows, length - 24)) * factor
    return mix_four(_word(rows, 16) * factor, _word(rows, 24), *inner, first)[1]


def _of_blocks(rows: Array) -> Array:
    """Whole blocks in turn, and then the last 64 bytes, which may overlap them, with other factors."""
    count, length = rows.shape
    seed, zero = np.full(count, 81, np.uint64), np.zeros(count, np.uint64)
    x, y = seed * _K2 + _word(rows, 0), seed * _K1 + 113
    z, v, w = _fold(y * _K2 + 113) * _K2, (zero, zero), (zero, zero)
    factor, weight = zero + _K1, 1
    for start in [*range(0, length - _BLOCK, _BLOCK), length - _BLOCK]:
        if start == length - _BLOCK:
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            w_low = w[0] + (length - 1) % _BLOCK
            v = v[0] + w_low, v[1]
            w = w_low + v[0], w[1]
        words = [_word(rows, start + offset) for offset in range(0, _BLOCK, 8)]
        x = _rotate(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * factor
        v, w = _absorb(words[:4], v[1] * factor, x + w[0]), _absorb(words[4:], z + w[1], y + words[2])
        x, z = z, x
    return _mix(_mix(v[0], w[0], factor) + _fold(y) * _K0 + z, _mix(v[1], w[1], factor) + x, factor)


def _absorb(words: list[Array], low: Array, high: Array) -> tuple[Array, Array]:
    start = low + words[0]
    total = start + words[1] + words[2]
    return total + words[3], _rotate(high + start + words[3], 21) + _rotate(total, 44) + start


def _word(rows: Array, start: int, size: int = 8) -> Array:
    return rows[:, start : start + size].copy().view(f"<u{size}")[:, 0].astype(np.uint64)


def _rotate(x: Array, bits: int) -> Array:
    return x >> bits | x << 64 - bits


def _fold(x: Array) -> Array:
    return np.asarray(x ^ x >> 47)


def _mix(u: Array, v: Array, factor: Array | int) -> Array:
    return _fold((v ^ _fold((u ^ v) * factor)) * factor) * factor
