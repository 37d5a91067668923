import pytest

import hloom
from hloom_plugins.convolution import ConvCall

HEURISTIC = "--xla_backend_extra_options=xla_gpu_experimental_conv_use_layout_heuristic"


@pytest.fixture(autouse=True, params=["default-rule", "layout-heuristic"])
def layout_rule(request, monkeypatch):
    """Run the whole suite under both of the GPU's layout rules."""
    monkeypatch.setenv("HLOOM_FLAGS", HEURISTIC if request.param == "layout-heuristic" else "")
    return request.param


@pytest.fixture
def calls_in():
    return lambda module: [call for inst in module.post_order() if (call := ConvCall.of(inst))]


@pytest.fixture
def check(check_pass):
    """`check_pass` for the instructions of an entry, the last being the root."""

    def check(passes, before, after=None, backend="gpu", **settings):
        before, after = (body and f"ENTRY main {{\n{body}\n}}" for body in (before, after))
        return check_pass(passes, before, after, backend=backend, **settings)

    return check


@pytest.fixture
def rewritten(check):
    """Run passes on the instructions of an entry, and check only that the values stay."""

    def rewritten(passes, body, backend="gpu", flags=None, **settings):
        module = hloom.parse(f"ENTRY main {{\n{body}\n}}")
        result = hloom.optimize(module, passes, backend=backend, flags=flags)
        after = str(result).partition("ENTRY main {")[2].rpartition("}")[0]
        return check(passes, body, after, backend, flags=flags, **settings)

    return rewritten
