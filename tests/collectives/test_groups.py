"""The spellings of replica groups, and the ranks that they stand for."""

import pytest

import hloom
from hloom import hlo


def module_of(op, header=""):
    return hloom.parse(f"""HloModule m{header}
        add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
        ENTRY main {{ x = f32[4] parameter(0)  ROOT culprit = {op} }}""")


def all_reduce(groups, header=""):
    return module_of(f"f32[4] all-reduce(x), replica_groups={groups}, to_apply=add", header)


@pytest.mark.parametrize(
    ("spelling", "groups"),
    [
        ("{}", []),
        ("{{3,0},{1},{2}}", [[3, 0], [1], [2]]),
        ("[2,3]<=[6]", [[0, 1, 2], [3, 4, 5]]),
        ("[3,2]<=[2,3]T(1,0)", [[0, 3], [1, 4], [2, 5]]),
        ("[2,4]<=[2,2,2]T(2,0,1)", [[0, 2, 4, 6], [1, 3, 5, 7]]),
        ("mesh['x'=2,'y'=3] {'x'}", [[0, 3], [1, 4], [2, 5]]),
        ("mesh['x'=2,'y'=3] {'y','x'}", [[0, 3, 1, 4, 2, 5]]),
        ("mesh[x=2,y=1,z=2] {y,z}", [[0, 1], [2, 3]]),
        ("mesh['x'=2] {}", [[0], [1]]),
        ("mesh['x'=8] {'x':(2)2}", [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ("mesh['x'=8] {'x':(4)2,'x':(1)2}", [[0, 4, 1, 5], [2, 6, 3, 7]]),
        ("mesh['x'=2,'y'=2], device_ids=(2,0,3,1) {'x'}", [[2, 3], [0, 1]]),
        ("mesh['x'=2,'y'=3], device_ids=([3,2]T(1,0)) {'y'}", [[0, 2, 4], [1, 3, 5]]),
    ],
)
def test_a_spelling_is_read_and_printed_back(spelling, groups):
    module = all_reduce(spelling)
    assert list(map(list, module.entry.root.attr("replica_groups"))) == groups
    assert f"replica_groups={spelling}, to_apply=add" in str(module.clone())


@pytest.mark.parametrize(
    "spelling",
    [
        "{0,1}",
        "{{0,-1}}",
        "[2,2]<=[6]",
        "[0,0]<=[0]",
        "[2,2]<=[2,2]T(0,0)",
        "[1,999999999]<=[999999999]",
        "mesh['x'=999999999] {'x'}",
        "mesh['x'=2] {'y'}",
        "mesh['x'=2] {'x','x'}",
        "mesh['x'=4] {'x':(1)3}",
        "mesh['x'=4] {'x':(0)2}",
        "mesh['x'=4] {'x','x':(1)2}",
        "mesh['x'=2], device_ids=(0,1,2) {'x'}",
    ],
)
def test_a_bad_spelling_is_refused(spelling):
    with pytest.raises(hlo.ParseError, match=":3:.*replica_groups must be groups of devices"):
        all_reduce(spelling)


@pytest.mark.parametrize(
    ("op", "header", "devices"),
    [
        ("u32[] replica-id()", ", num_partitions=2, replica_count=3", (3, 2)),
        ("u32[] replica-id()", "", (5, 1)),
        ("u32[] partition-id()", "", (1, 5)),
        ("f32[4] all-reduce(x), replica_groups={{0,2},{1}}, to_apply=add", "", (3, 1)),
        ("f32[4] collective-permute(x), channel_id=1, source_target_pairs={{0,7}}", "", (1, 8)),
    ],
)
def test_the_devices_come_from_the_header_or_the_groups_or_the_job(op, header, devices):
    assert hlo.Devices.of(module_of(op, header), 5) == devices


@pytest.mark.parametrize(
    ("op", "problem"),
    [
        ("f32[4] all-reduce(x), replica_groups={{0,1}}, to_apply=add", "each of .* 4 replicas"),
        ("f32[4] all-reduce(x), replica_groups={{0,1},{1,2,3}}, to_apply=add", "4 replicas once"),
        ("f32[8] all-gather(x), dimensions={0}", "do not fit a group of 4"),
        ("f32[2] reduce-scatter(x), dimensions={0}, to_apply=add", "do not fit a group of 4"),
        ("f32[4] all-to-all(x), replica_groups={{0},{1,2,3}}, dimensions={0}", "a group of 3"),
        ("(f32[4]) all-to-all(x)", "do not fit a group of 4"),
        ("f32[4] collective-permute(x), source_target_pairs={{0,4}}", "has 4, but .* 4 replicas"),
        ("f32[4] collective-permute(x), source_target_pairs={{0,1},{2,1}}", "target of two"),
        ("f32[4] collective-permute(x), source_target_pairs={{0,1,2}}", "must hold pairs"),
    ],
)
def test_groups_that_do_not_fit_are_refused(op, problem):
    with pytest.raises(hloom.InvalidHloError, match=f"culprit: .*{problem}"):
        hloom.optimize(module_of(op, ", replica_count=4"))


@pytest.mark.parametrize("count", ["0", "two", "999999999"])
def test_a_bad_device_count_is_refused(count):
    with pytest.raises(hloom.InvalidHloError, match="positive number|more than 1048576 devices"):
        hloom.optimize(all_reduce("{}", f", replica_count={count}"))
