import numpy as np
import pytest

import hloom
from hloom import hlo


@pytest.fixture
def apply():
    """Evaluate one instruction, written as `SHAPE opcode, attributes`, on arrays."""

    def evaluate(instruction, *arguments, computations=""):
        shape, rest = instruction.split(") " if instruction[0] == "(" else " ", 1)
        opcode, comma, attributes = rest.partition(",")
        lines = [
            f"p{i} = {hlo.DType.from_numpy(x.dtype)}{list(np.shape(x))} parameter({i})"
            for i, x in enumerate(arguments)
        ]
        operands = ", ".join(f"p{i}" for i in range(len(arguments)))
        shape += ")" * (shape[0] == "(")
        lines.append(f"ROOT result = {shape} {opcode}({operands}){comma}{attributes}")
        module = hloom.parse(computations + "\nENTRY main {\n" + "\n".join(lines) + "\n}")
        return hloom.evaluate(module, *arguments)

    return evaluate
