import json

import pytest

import hloom

TEXT = """HloModule m
ENTRY main {
  x = f32[8,8]{1,0} parameter(0)
  w = f32[8,8]{0,1} parameter(1)
  first = f32[8,8]{1,0} dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}, metadata={op_name="layer" source_line=7}, backend_config={"tile":4}
  second = f32[8,8]{1,0} dot(first, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  low = f32[] constant(-inf)
  ROOT padded = f32[8,11]{1,0} pad(second, low), padding=0_0x1_2
}"""


@pytest.fixture
def proto(tmp_path):
    flags = {"xla_cpu_dump_debug_json_to": tmp_path}
    hloom.compile(hloom.parse(TEXT), "cpu", {"passes": []}, flags)
    (file,) = tmp_path.iterdir()
    return json.loads(file.read_text())


@pytest.fixture
def entry(proto):
    module = proto["hlo_module"]
    (entry,) = (c for c in module["computations"] if c["id"] == module["entry_computation_id"])
    return entry


@pytest.fixture
def named(entry):
    return {inst["name"]: inst for inst in entry["instructions"]}


def test_the_graph(entry, named):
    first = named["first"]
    assert entry["root_id"] == named["padded"]["id"]
    assert first["operand_ids"] == [named["x"]["id"], named["w"]["id"]]
    assert first["metadata"] == {"op_name": "layer", "source_line": 7}
    assert json.loads(first["backend_config"]) == {"tile": 4}
    assert first["dot_dimension_numbers"]["lhs_contracting_dimensions"] == [1]
    assert named["w"]["parameter_number"] == 1
    assert named["w"]["shape"] == {
        "element_type": "F32",
        "dimensions": [8, 8],
        "layout": {"minor_to_major": [0, 1]},
    }
    assert named["low"]["literal"]["f32s"] == ["-Infinity"]
    assert named["padded"]["padding_config"]["dimensions"][1]["edge_padding_high"] == 2


def test_the_schedule_puts_operands_first(proto, entry):
    order = proto["hlo_module"]["schedule"]["sequences"][str(entry["id"])]["instruction_ids"]
    assert sorted(order) == sorted(inst["id"] for inst in entry["instructions"])
    for inst in entry["instructions"]:
        assert all(order.index(x) < order.index(inst["id"]) for x in inst["operand_ids"])


def test_each_value_has_its_place(proto, named):
    assignment = proto["buffer_assignment"]
    buffers = {
        b["defined_at"]["instruction_id"]: b["id"]
        for b in assignment["logical_buffers"]
        if "defined_at" in b
    }

    def place(name):
        ((allocation, part),) = (
            (allocation, part)
            for allocation in assignment["buffer_allocations"]
            for part in allocation["assigned"]
            if part["logical_buffer_id"] == buffers[named[name]["id"]]
        )
        assert part["offset"] + part["size"] <= allocation["size"]
        return allocation, part

    assert place("w")[0]["parameter_number"] == 1
    assert place("padded")[0]["maybe_live_out"]
    (arena, first), (same_arena, second) = place("first"), place("second")
    assert arena is same_arena
    assert abs(first["offset"] - second["offset"]) >= first["size"] == 256


def test_other_back_ends_write_nothing(tmp_path):
    hloom.compile(hloom.parse(TEXT), "interpreter", flags={"xla_cpu_dump_debug_json_to": tmp_path})
    assert not list(tmp_path.iterdir())
