import pytest

import hloom
from hloom import fuzzing, hlo


class Counter(hloom.Observer):
    def __init__(self):
        self.rewrites = []

    def after_pass(self, run):
        self.rewrites += run.rewrites


def rewrites_of(module, **settings):
    counter = Counter()
    with hloom.Compilation.watching(lambda _: counter):
        result = hloom.optimize(module, **settings)
    return result, counter.rewrites


@pytest.mark.parametrize("seed", range(6))
def test_the_cpu_pipeline_can_be_stopped_anywhere(seed):
    case = fuzzing.generate(seed, largest=60)
    whole, rewrites = rewrites_of(case.module, flags={"fuel": 10**9})
    assert str(whole) == str(hloom.optimize(case.module))
    assert rewrites
    for fuel in range(0, len(rewrites), 3):
        module, done = rewrites_of(case.module, flags={"fuel": fuel})
        assert len(done) >= fuel
        assert done == rewrites[: len(done)]
        assert case.check(lambda *arguments, m=module: hloom.evaluate(m, *arguments)) is None


@pytest.mark.parametrize(("fuel", "left"), [(0, 6), (1, 5), (2, 4), (-1, 4)])
def test_fuel_is_shared_by_the_passes(redundant, fuel, left):
    assert len(hloom.optimize(redundant, "dce,cse", flags={"fuel": fuel}).entry) == left


def test_a_pass_goes_on_until_the_module_is_valid(redundant, make_plugin):
    def widen(module):
        for inst in module.post_order():
            inst.shape = inst.shape.with_dtype(hlo.DType.F64)
        module.entry.root = hlo.negate(module.entry.root)

    plugin = make_plugin(passes={"widen": widen})
    root = hloom.optimize(redundant, "widen", flags={"fuel": 1}, plugins=[plugin]).entry.root
    assert (root.opcode, root.dtype) == ("multiply", hlo.DType.F64)


def test_edits_of_many_instructions_and_edits_of_none_are_counted_right(redundant, make_plugin):
    def work(module):
        a, b = module.entry.root.operands
        a.set_operands(a.operands)
        a.shape = a.shape
        hlo.negate(a).set_operand(0, b)
        hlo.inline(hlo.fuse([a, b, module.entry.root]))

    def rename(module):
        module.attrs["note"] = "1"

    plugin = make_plugin(passes={"work": work, "rename": rename})
    _, rewrites = rewrites_of(redundant, passes="work,rename", flags={"fuel": 9}, plugins=[plugin])
    assert [each.action for each in rewrites] == ["fuse", "inline", "the whole pass"]


def test_a_compilation_inside_a_pass_has_its_own_fuel_and_observers(redundant, make_plugin):
    sizes = []
    nested = {"nested": lambda module: sizes.append(len(hloom.optimize(module, "dce,cse").entry))}
    settings = {"passes": "nested", "flags": {"fuel": 1}, "plugins": [make_plugin(passes=nested)]}
    assert rewrites_of(redundant, **settings)[1] == []
    assert sizes == [4]
