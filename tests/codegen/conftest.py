import ctypes

import pytest

from hloom.codegen import native
from hloom.codegen.kernel import Code
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER
from hloom.hlo import DType


@pytest.fixture(scope="session")
def run_kernel():
    """Emit `body(k, *buffers)` and run it on arrays. Return the function's IR."""

    def run(body, *arrays, target=None):
        code = Code()
        with code.function("kernel", [POINTER] * len(arrays), exported=True) as k:
            buffers = [
                Buffer(pointer, DType.from_numpy(a.dtype), a.size, readonly=not a.flags.writeable)
                for pointer, a in zip(k.arguments, arrays, strict=True)
            ]
            body(k, *buffers)
        library = native.Library(native.compile_object(code, target or native.host()))
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))
        function(library.address("kernel"))(*[a.ctypes.data for a in arrays])
        return str(k.function)

    return run
