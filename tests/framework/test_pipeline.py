import numpy as np
import pytest

import hloom
from hloom import hlo

NESTED = """
sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
other {
  ROOT d = f32[4] parameter(0)
}
ENTRY main {
  x = f32[4] parameter(0)
  y = f32[4] call(x), to_apply=other
  zero = f32[] constant(0)
  ROOT z = f32[] reduce(y, zero), dimensions={0}, to_apply=sum
}"""

TREE = {"passes": ["a", {"pipeline": "inner", "passes": ["b", "c"]}, "b"]}


def negate(module):
    module.entry.root = hlo.negate(module.entry.root)


def opcodes(module):
    return sorted(inst.opcode for inst in module.post_order() if inst.opcode != "parameter")


def fixed_point(*passes, **keys):
    return {"pipeline": "loop", "fixed-point": True, "passes": list(passes), **keys}


@pytest.fixture
def trace(make_plugin, redundant):
    """Run a config over passes a, b and c, and return the order in which they ran."""

    def trace(config, **flags):
        ran = []
        passes = {name: lambda module, *, name=name: ran.append(name) for name in "abc"}
        hloom.optimize(redundant, config=config, flags=flags, plugins=[make_plugin(passes=passes)])
        return "".join(ran)

    return trace


def test_optimize_leaves_its_argument_as_it_was(redundant):
    before = str(redundant)
    assert opcodes(hloom.optimize(redundant, passes=["cse", "dce"])) == ["add", "multiply"]
    assert str(redundant) == before


def test_text_in_place_of_a_module_gets_advice(redundant):
    with pytest.raises(hloom.HloomError, match="hloom.parse"):
        hloom.compile(str(redundant))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, "abcb"),
        ({"xla_disable_hlo_passes": "b"}, "ac"),
        ({"xla_disable_hlo_passes": "inner"}, "ab"),
        ({"xla_disable_hlo_passes": "main"}, ""),
        ({"xla_enable_hlo_passes_only": "a,c"}, "ac"),
        ({"xla_enable_hlo_passes_only": "inner"}, "bc"),
        ({"xla_disable_all_hlo_passes": True}, ""),
    ],
)
def test_flags_choose_the_passes(trace, flags, expected):
    assert trace(TREE, **flags) == expected


def test_both_filters_at_once_are_refused(trace):
    with pytest.raises(hloom.HloomError, match="only one of"):
        trace(TREE, xla_disable_hlo_passes="a", xla_enable_hlo_passes_only="b")


def test_unknown_pass_names_are_passed_over_only_in_xla_flags(trace, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_disable_hlo_passes=b,one-of-xlas-own")
    assert trace(TREE) == "ac"
    with pytest.raises(hloom.HloomError, match="unknown pass 'iner'; did you mean 'inner'"):
        trace(TREE, xla_disable_hlo_passes="iner")


def test_a_fixed_point_stops_once_every_pass_has_seen_the_result(make_plugin, redundant):
    ran = []

    def grow(module):
        ran.append("grow")
        if opcodes(module).count("negate") < 2:
            negate(module)

    plugin = make_plugin(passes={"grow": grow, "idle": lambda module: ran.append("idle")})
    hloom.optimize(redundant, [fixed_point("grow", "idle")], plugins=[plugin])
    assert ran == ["grow", "idle", "grow", "idle", "grow"]


def test_a_fixed_point_that_does_not_settle_is_reported(make_plugin, redundant):
    plugins = [make_plugin(passes={"negate": negate})]
    passes = [fixed_point(fixed_point("negate", "verifier", **{"max-rounds": 4}))]
    message = "'loop' did not settle in 4 rounds; still changing the module: negate$"
    with pytest.warns(RuntimeWarning, match=message):
        assert opcodes(hloom.optimize(redundant, passes, plugins=plugins)).count("negate") == 4
    strict = {"xla_unsupported_crash_on_hlo_pass_fix_max_iterations": True}
    with pytest.raises(hloom.HloomError, match=message):
        hloom.optimize(redundant, passes, plugins=plugins, flags=strict)


def break_shape(module):
    module.entry["a"].shape = hlo.Shape.array(hlo.DType.F32, [5])


def test_the_pass_that_breaks_the_module_is_named(make_plugin, redundant):
    plugins = [make_plugin(passes={"vandal": break_shape})]
    with pytest.raises(hloom.InvalidHloError, match="pass 'vandal' of plugin 'mine' left a module"):
        hloom.optimize(redundant, ["dce", {"pipeline": "p", "passes": ["vandal"]}], plugins=plugins)


def test_a_broken_module_never_gets_in_or_out(make_plugin, redundant):
    plugins = [make_plugin(passes={"vandal": break_shape})]
    with pytest.raises(hloom.InvalidHloError, match="after the last pass"):
        hloom.optimize(redundant, config={"checkers": [], "passes": ["vandal"]}, plugins=plugins)
    break_shape(redundant)
    with pytest.raises(hloom.InvalidHloError, match="^module redundant"):
        hloom.optimize(redundant, config={"checkers": [], "passes": []})


def test_checkers_see_only_what_changed_and_its_callers(make_plugin):
    seen = []

    def swap(module):
        (root,) = (c.root for c in module.computations if c.name == "sum")
        root.set_operands(root.operands[::-1])

    def watch(module, changed):
        seen.append(sorted(c.name for c in changed))

    plugin = make_plugin(passes={"swap": swap, "idle": lambda module: None, "watch": watch})
    config = {"checkers": ["watch"], "passes": ["idle", "swap", "idle"]}
    hloom.optimize(hloom.parse(NESTED), config=config, plugins=[plugin])
    assert seen == [["main", "other", "sum"], ["main", "sum"]]


def test_a_checker_must_not_edit(make_plugin, redundant):
    plugin = make_plugin(passes={"negate": negate})
    with pytest.raises(hloom.PluginError, match="'negate' of plugin 'mine' changed the module"):
        hloom.optimize(redundant, config={"checkers": ["negate"], "passes": []}, plugins=[plugin])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda module: 1 / 0, r" raised ZeroDivisionError: .*test_pipeline.py:\d+\)"),
        (lambda module: module.clone(), ": it returned a new module"),
        (lambda module, flags: flags.missing, ": no plugin defines the flag 'missing'"),
    ],
)
def test_a_failing_pass_is_named(make_plugin, redundant, function, message):
    with pytest.raises(hloom.HloomError, match=f"^pass 'bad' of plugin 'mine'{message}"):
        hloom.optimize(redundant, ["bad"], plugins=[make_plugin(passes={"bad": function})])


def test_a_back_end_gets_the_passes_that_it_needs_or_says_so(make_plugin, redundant):
    def add(backends):
        backends.add(
            "picky", lambda compilation: compilation.module, config="cpu", requires=["dce"]
        )

    plugins = [make_plugin(hloom_add_backends=add)]
    assert "sine" not in opcodes(hloom.compile(redundant, "picky", plugins=plugins))
    with pytest.raises(hloom.HloomError, match="needs the pass 'dce', but the config leaves"):
        hloom.compile(redundant, "picky", config={"remove": "dce"}, plugins=plugins)
    with pytest.raises(hloom.HloomError, match="needs the pass 'dce', but a flag switches"):
        hloom.compile(redundant, "picky", flags={"xla_disable_hlo_passes": "dce"}, plugins=plugins)


def test_custom_calls_reach_the_evaluator_inside_passes(make_plugin):
    module = hloom.parse("""
        ENTRY main {
          x = f32[2] constant({1, 2})
          ROOT y = f32[2] custom-call(x), custom_call_target="triple"
        }""")

    def fold(module):
        module.entry.root.replace_with(hlo.constant(hloom.evaluate(module.entry.root)))

    plugin = make_plugin(
        passes={"fold": fold},
        hloom_add_custom_calls=lambda calls: calls.add("triple", lambda inst, x: 3 * x),
    )
    folded = hloom.optimize(module, ["fold"], plugins=[plugin])
    np.testing.assert_array_equal(hloom.evaluate(folded), [3, 6])
    assert not hloom.evaluator.can_evaluate(module)


def test_observers_follow_a_compilation(make_plugin, redundant):
    events = []

    class Recorder(hloom.Observer):
        def after_pass(self, run):
            events.append((run.name, run.changed))

        def artifact(self, suffix, text):
            events.append((suffix, text))

        def compiled(self, executable):
            events.append(executable)

    def build(compilation):
        compilation.emit("asm", "nop")
        return compilation.wants_artifacts

    backend = make_plugin(
        "b", hloom_add_backends=lambda backends: backends.add("b", build, config="cpu")
    )
    observer = make_plugin(hloom_observe=lambda: Recorder())
    hloom.compile(redundant, "b", {"passes": ["dce", "dce"]}, plugins=[backend, observer])
    assert events == [("dce", True), ("dce", False), ("asm", "nop"), True]
    assert hloom.compile(redundant, "b", plugins=[backend]) is False


def test_an_observer_that_raises_is_named_with_its_plugin(redundant, make_plugin):
    class Watcher(hloom.Observer):
        def after_passes(self):
            raise KeyError("oops")

    with pytest.raises(
        hloom.PluginError, match="observer Watcher of plugin 'mine' raised KeyError"
    ):
        hloom.optimize(redundant, [], plugins=[make_plugin(hloom_observe=lambda: Watcher())])
