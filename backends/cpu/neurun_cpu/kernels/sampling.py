import math
import secrets

import numpy as np

from neurun import ops
from neurun.plugin import Array, Node
from neurun_cpu.fingerprint import fingerprints
from neurun_cpu.staging import kernel

_WORD = 0xFFFFFFFF


@kernel
def fingerprint(op: ops.Fingerprint, node: Node, x: Array) -> Array:
    rows = np.ascontiguousarray(x).view(np.uint8).reshape(math.prod(x.shape[:-1]), x.shape[-1] * x.itemsize)
    return fingerprints(rows).view(np.int64).reshape(x.shape[:-1])


@kernel
def random_words(op: ops.RandomWords, node: Node, state: Array, trigger: Array | None = None) -> Array:
    key, start, stream = state.view(np.uint64).tolist()
    if trigger is not None and not state.any():
        key = secrets.randbits(64)
    # Words are held in uint64, so that a product keeps its high half.
    counters = np.arange(-(-op.count // 4), dtype=np.uint64) + np.uint64(start)
    streams = np.full_like(counters, stream)
    a, b, c, d = counters & _WORD, counters >> 32, streams & _WORD, streams >> 32
    low_key, high_key = key & _WORD, key >> 32
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ low_key, second & _WORD, first >> 32 ^ d ^ high_key, first & _WORD
        low_key, high_key = (low_key + 0x9E3779B9) & _WORD, (high_key + 0xBB67AE85) & _WORD
    return np.stack([a, b, c, d], 1).ravel()[: op.count]
