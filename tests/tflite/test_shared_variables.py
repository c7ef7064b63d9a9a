import pytest

from neurun import Session
from neurun_tflite import Interpreter
from tests.tflite.building import Op, Subgraph, Tensor, build, const, options
from tests.tflite.programs import VECTOR, call_once, handle, initializing, vector


def history():
    """`append` lengthens a variable, and `forget` gives it its first value again."""
    (variable, make), x = handle("history"), vector("x")
    before, after = Tensor(shape=(1,), signature=(-1,)), Tensor(shape=(1,), signature=(-1,), name="y")
    steps = [
        Op("READ_VARIABLE", [variable], [before]),
        Op("CONCATENATION", [before, x], [after], options("Concatenation")),
        Op("ASSIGN_VARIABLE", [variable, after], []),
    ]
    append = Subgraph([call_once(2), make, *steps], [x], [after], "append")
    y = Tensor(shape=(1,), name="y")
    steps = [Op("ASSIGN_VARIABLE", [variable, const([5.0])], []), Op("READ_VARIABLE", [variable], [y])]
    return build(append, Subgraph([call_once(2), make, *steps], [], [y], "forget"), initializing("history", [5.0]))


@pytest.mark.parametrize("kind", ["Session", "Interpreter"])
def test_one_signature_may_reshape_a_variable_that_another_keeps_fixed(kind):
    session, interpreter = Session(history()), Interpreter(model_content=history())

    def call(key, **inputs):
        if kind == "Session":
            return session.run(inputs, signature=key)["y_alias"].tolist()
        return interpreter.get_signature_runner(key)(**inputs)["y_alias"].tolist()

    for _ in range(2):
        assert call("append", x_alias=VECTOR) == [5, 1, -2, 3]
        assert call("append", x_alias=VECTOR) == [5, 1, -2, 3, 1, -2, 3]
        assert call("forget") == [5]
