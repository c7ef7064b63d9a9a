"""The generated transcendental functions against float64 libraries, over the whole range of float32."""

import numpy as np
import pytest
from scipy import special

from neurun import Graph, Session, ops, placeholder

EXACT = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sigmoid": special.expit, "erf": special.erf}


@pytest.mark.parametrize(
    ("function", "floor"), [("exp", 1e-44), ("log", 0), ("tanh", 0), ("sigmoid", 1e-37), ("erf", 3e-7)]
)
def test_error_is_a_few_units_in_the_last_place(function, floor):
    magnitudes = np.concatenate([np.geomspace(1e-45, 3e38, 20_000), np.linspace(0, 110, 50_000), [np.inf, np.nan]])
    values = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    x = placeholder("x", values.shape)
    (got,) = Session(Graph([x], ops.Unary(function=function)(x)), ["acl_neon"]).run(values).values()
    with np.errstate(all="ignore"):
        wanted = EXACT[function](values.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(got, wanted, rtol=6e-7, atol=floor)
