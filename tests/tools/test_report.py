"""The report's data. test_report_page.py opens the page in a browser."""

import itertools
import json
import random
import re
from pathlib import Path

import pytest

import hloom
from hloom import fuzzing, hlo
from hloom_plugins.tools.diagnosis import diffs
from hloom_plugins.tools.report import layout, memory
from hloom_plugins.tools.report.graph import Graph

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.hlo"


def data_of(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(path).read_text())[1])


def test_each_pass_has_its_time_and_diff(cli):
    cli("report", "redundant.hlo", "--passes=dce,dce,cse", "--seconds=0")
    first, idle, last = data_of("redundant.report.html")["passes"]
    assert [line for line in first["diff"] if line[0] in "+-"] == ["-unused = f32[4]{0} sine(x)"]
    assert (idle["changed"], idle["diff"]) == (False, [])
    assert "+ROOT product = f32[4]{0} multiply(a, a)" in last["diff"]
    assert (last["added"], last["removed"], last["instructions"]) == (1, 2, 4)
    assert min(first["seconds"], idle["seconds"]) > 0


def test_a_diff_sees_new_values_in_a_large_constant_but_not_a_clone():
    root = hlo.reduce(hlo.constant([1.0] * 99), hlo.constant(0.0), [0], "add")
    module = hlo.Module("m", hlo.Computation("main", root))
    before = diffs.snapshot(module)
    assert diffs.diff(before, diffs.snapshot(module.clone())) == []
    root.operands[0].set_attrs(literal=[2.0] * 99)
    assert [mark for mark, _ in diffs.diff(before, diffs.snapshot(module, before))] == [*"@-+"]


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--xla_cpu_autotune_level=0", "estimated"),
        ("--xla_cpu_autotune_level=1", "timed"),
        ("--conv_algorithm=loops", "asked for by conv_algorithm"),
    ],
)
def test_convolutions_list_what_was_tried_and_chosen(cli, flag, reason):
    cli("report", DIGITS, flag, "--seconds=0", "-o", "out.html")
    data = data_of("out.html")
    assert len(data["convolutions"]) == 2
    for choice in data["convolutions"]:
        assert choice["reason"] == reason
        assert len(choice["offered"]) > 1
        assert all(bool(each["seconds"]) == (reason == "timed") for each in choice["offered"])
        ((computation, position),) = choice["places"]
        kernel = data["graphs"][0]["computations"][computation]["nodes"][position]
        assert f"conv 3x3 {choice['chosen']}" in kernel["lines"][1]


@pytest.mark.parametrize("backend", ["interpreter", "gpu-emulator"])
def test_other_back_ends_report_what_they_have(faulty, backend):
    faulty("report", "loop.hlo", "--backend", backend, "--seconds=0.01")
    assert bool(data_of("loop.report.html")["memory"]) == (backend != "interpreter")


@pytest.mark.parametrize("seed", range(12))
def test_buffers_that_are_alive_together_never_overlap(seed):
    plan = hloom.compile(fuzzing.generate(seed, largest=60).module).plan
    lifetimes = memory.timeline(plan).lifetimes
    assert set(lifetimes) == {b for b in plan.buffers if b.kind == "temporary" and b.size}
    for (a, (a0, a1)), (b, (b0, b1)) in itertools.combinations(lifetimes.items(), 2):
        if a0 <= b1 and b0 <= a1:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


@pytest.mark.parametrize("seed", range(5))
def test_boxes_never_overlap_and_arrows_go_down(seed):
    rng = random.Random(seed)
    inputs = [rng.sample(range(n), min(n, rng.randint(0, 3))) for n in range(60)]
    sizes = [(rng.randint(20, 300), rng.randint(20, 90)) for _ in inputs]
    drawing = layout.draw(inputs, layout.layers_of(inputs), sizes)
    boxes = [(x, y, x + w, y + h) for (x, y), (w, h) in zip(drawing.corners, sizes, strict=True)]
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    assert len(drawing.arrows) == sum(map(len, inputs))
    for (source, target), points in drawing.arrows.items():
        assert boxes[source][3] == points[0][1] < points[-1][1] == boxes[target][1]


def test_far_operands_are_named_so_that_a_drawing_grows_linearly():
    forward = [hlo.parameter(0, hlo.parse_shape("f32[2]"))]
    for _ in range(1500):
        forward.append(hlo.tanh(forward[-1]))
    total = forward[-1]
    for x in forward[-2::-1]:
        total = hlo.add(total, x)
    (drawn,) = Graph(hlo.Module("m", hlo.Computation("main", total))).data("")["computations"]
    assert drawn["nodes"][drawn["root"]]["lines"][-1] == "1: ↑ p0"
    assert sum(len(points) for *_, points in drawn["arrows"]) < 5 * len(drawn["nodes"])


@pytest.mark.parametrize("name", ["choke", "widen", "loop"])
def test_an_error_leaves_the_old_page_unless_a_partial_one_is_wanted(faulty, name):
    page = Path("mixed.report.html")
    page.write_text("old")
    before = set(Path().iterdir())
    words = "report", "mixed.hlo", f"--passes=cse,{name}"
    assert f"pass '{name}'" in faulty(*words, exit_code=1)
    assert (page.read_text(), set(Path().iterdir())) == ("old", before)
    faulty(*words, "--partial", exit_code=1)
    data = data_of(page)
    assert f"pass '{name}'" in data["error"]
    assert data["passes"][0]["name"] == "cse"
