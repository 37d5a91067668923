import numpy as np
import pytest

import hloom

COLLATZ = """
    n = Placeholder() dtype=s32 shape=[]
    zero = Const() value=0
    unit = Const() value=1
    one = Enter(unit) frame_name=loop is_constant=true
    n/enter = Enter(n) frame_name=loop
    n/merge = Merge(n/enter, n/next)
    steps/enter = Enter(zero) frame_name=loop
    steps/merge = Merge(steps/enter, steps/next)
    goes_on = Greater(n/merge, one)
    test = LoopCond(goes_on)
    n/switch = Switch(n/merge, test)
    steps/switch = Switch(steps/merge, test)
    low_bit = BitwiseAnd(n/switch:1, one)
    is_odd = Equal(low_bit, one)
    parity = Switch(n/switch:1, is_odd)
    half = RightShift(parity, one)
    raised = triple(parity:1, one)
    joined = Merge(half, raised)
    n/next = NextIteration(joined)
    counted = Add(steps/switch:1, one)
    steps/next = NextIteration(counted)
    n/exit = Exit(n/switch)
    steps/exit = Exit(steps/switch)
    y = Identity(steps/exit)
    def triple(v, extra) -> sum:sum:0
    sum = AddN(v, v, v, extra)
"""


def steps(path, **options):
    program = hloom.compile(hloom.load(path, **options))
    return [program(np.int32(n)) for n in (1, 6, 27)]


def test_a_conditional_in_a_loop(graph_file):
    assert steps(graph_file(COLLATZ)) == [0, 8, 111]


def test_the_log_says_which_library_had_a_function(graph_file, log):
    hloom.load(graph_file(COLLATZ), flags={"vlog": "library=4"})
    assert "Found function loop/body in the local library" in log
    assert "Found function triple in the graph's library" in log


def test_both_dumps_hold_the_whole_program(graph_file, tmp_path):
    hloom.load(graph_file(COLLATZ), flags={"tf_dump_graph_to": tmp_path / "dumps"})
    after, before = sorted((tmp_path / "dumps").iterdir())
    assert before.name == "hloom_graph.graph.before_functionalization.pbtxt"
    for op in "Switch", "Merge", "Enter", "While", "If":
        holder, other = (after, before) if op in ("While", "If") else (before, after)
        assert f'op: "{op}"' in holder.read_text()
        assert f'op: "{op}"' not in other.read_text()
    assert steps(before) == steps(after) == [0, 8, 111]


def test_dumps_leave_out_large_constants_unless_asked(graph_file, tmp_path):
    path = graph_file("w = Const() value=np.arange(5000.)\ny = Neg(w)")
    dump = tmp_path / "hloom_graph.graph.after_functionalization.pbtxt"
    module = hloom.load(path, flags={"tf_dump_graph_to": tmp_path})
    assert hloom.evaluate(module)[-1] == -4999
    assert dump.stat().st_size < 1000
    with pytest.raises(hloom.HloomError, match="node 'w'.*xla_dump_large_constants"):
        hloom.load(dump)
    hloom.load(path, flags={"tf_dump_graph_to": tmp_path, "xla_dump_large_constants": True})
    assert hloom.evaluate(hloom.load(dump))[-1] == -4999


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("LoopCond(goes_on)", "Identity(goes_on)", "loop 'loop': it needs one LoopCond.* has 0"),
        ("Switch(steps/merge, test)", "Switch(steps/merge, t)\nt = LoopCond(goes_on)", "has 2"),
        (
            "Merge(n/enter, n/next)",
            "Merge(n/enter)",
            "'n/merge' .* must join one Enter and one NextIteration",
        ),
        (
            "Switch(n/merge, test)",
            "Switch(goes_on, test)",
            "'n/switch' .* must read a loop variable's Merge",
        ),
        ("Switch(n/merge, test)", "Switch(n/merge)", "'n/switch' .* has 1 inputs, not 2"),
        ("Exit(steps/switch)", "Exit(counted)", "'steps/exit' .* must read output 0"),
        (
            "Add(steps/switch:1, one)",
            "Add(steps/switch:1, unit)",
            "'counted' .* different loop frames",
        ),
        (
            "Add(steps/switch:1, one)",
            "Add(steps/switch, one)",
            "body may not read output 0 of node 'steps/switch'",
        ),
        ("Enter(zero) frame_name=loop", "Enter(zero)", "'steps/enter' .* 'frame_name' is missing"),
        (" is_constant=true", "", "may not read output 0 of node 'one'"),
        ("Enter(n) ", "Enter(n/exit) ", "cycle"),
        ("Identity(steps/exit)", "Identity(counted)", "'y' .* lies inside loop 'loop'"),
        ("Identity(steps/exit)", "Exit(steps/exit)", "'y' .* lies in no loop"),
        ("Merge(half, raised)", "Identity(half)", "runs only for one value of 'is_odd'"),
        ("Merge(half, raised)", "Merge(half, low_bit)", "'joined' .* no Switch keeps apart"),
        ("Identity(steps/exit)", "Merge()", "'y' .* has no inputs"),
    ],
)
def test_broken_control_flow_is_explained(graph_file, old, new, message):
    with pytest.raises(hloom.HloomError, match=message):
        hloom.load(graph_file(COLLATZ.replace(old, new)), outputs=["y"])


def test_a_fixed_predicate_leaves_one_branch(graph_file):
    path = graph_file("""
        x = Placeholder() dtype=f32 shape=[2]
        training = Placeholder() dtype=pred shape=[]
        switch = Switch(x, training)
        size = L2Loss(switch:1)
        y = Merge(switch, size)
    """)
    x = np.array([2, 4], np.float32)
    results = [
        hloom.evaluate(hloom.load(path, flags={"tf_constants": f"training={on}"}), x)
        for on in ("true", "False")
    ]
    assert [y.tolist() for y in results] == [10, [2, 4]]
