"""These join the suite of every backend."""

from collections.abc import Iterator

import numpy as np

from neurun.conformance import Case, Draw, family, given
from neurun_scipy.median import MedianFilter


@family
def median(draw: Draw) -> Iterator[Case]:
    speckled = np.reshape([1, 2, 3, 4, 255, 6, 7, 8, 9], (1, 3, 3, 1))
    cleaned = np.reshape([2, 3, 3, 4, 6, 6, 7, 8, 9], (1, 3, 3, 1))
    yield Case("speck", MedianFilter()(given(speckled, "uint8")), [cleaned])
    for kind in ("quint8", "qint8"):
        yield Case("batch", MedianFilter(size=5)(draw.input((2, 9, 6, 3), kind)))
