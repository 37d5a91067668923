import pytest

COMBINERS = {
    "sum": "ROOT c = f32[] add(a, b)",
    "plus": "ROOT c = f32[] add(a, b)",
    "largest": "ROOT c = f32[] maximum(a, b)",
    "overwrite": "",
    "twice": "c = f32[] add(a, b)\n ROOT d = f32[] add(c, c)",
}


def module_text(body):
    """Wrap an entry's instructions, the last being the root, and define the combiners they use."""
    if body is None or "ENTRY" in body:
        return body
    combiners = [
        f"{name} {{\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n {root}\n}}\n"
        for name, root in COMBINERS.items()
        if f"to_apply={name}" in body
    ]
    return f"{''.join(combiners)}ENTRY main {{\n{body}\n}}"


@pytest.fixture
def check(check_pass):
    def check(name, before, after=None, **settings):
        return check_pass(name, before=module_text(before), after=module_text(after), **settings)

    return check


@pytest.fixture
def simplifies(check):
    return lambda before, after, **settings: check("algsimp", before, after, **settings)


@pytest.fixture
def stays(check):
    return lambda before, **settings: check("algsimp", before, **settings)
