from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

X, Y = np.arange(4, dtype=np.float32), np.ones(4, np.float32)

SWAP = """
import hloom
@hloom.hookimpl
def hloom_add_passes(passes):
    passes.add("wrong", lambda module: module.entry["a"].replace_with(module.entry["x"]))
"""


@pytest.fixture
def run(cli):
    return lambda *words, **keys: cli("run", "--backend", "interpreter", *words, **keys)


def write_identity(shape):
    Path("identity.hlo").write_text(f"ENTRY main {{ ROOT x.1 = {shape} parameter(0) }}")


@pytest.mark.parametrize(
    "arrays", [{"y": Y, "x": X}, {"arr_0": X, "arr_1": Y}, {"x": X, "arr_1": Y}]
)
def test_inputs_go_by_name_or_number(run, arrays):
    np.savez("in.npz", **arrays)
    result = run("redundant.hlo", "--inputs", "in.npz", "--output", "out.npz", "--check")
    assert result.stdout.splitlines()[0] == "arr_0: f32[4] = [1 4 9 16]"
    assert "check passed" in result.stdout
    with np.load("out.npz") as out:
        assert out.files == ["arr_0"]
        np.testing.assert_array_equal(out["arr_0"], (X + Y) ** 2, strict=True)


def test_inputs_may_come_from_several_files(run):
    np.savez("x.npz", x=X)
    np.savez("y.npz", y=Y)
    assert "[1 4 9 16]" in run("redundant.hlo", "--inputs", "x.npz", "--inputs", "y.npz").stdout


def test_tuples_are_flattened(run):
    write_identity("(f32[4], (token[], s32[]))")
    np.savez("in.npz", **{"arr_0": X, "x/1/1": np.int32(7)})
    result = run("identity.hlo", "--inputs", "in.npz")
    assert result.stdout == "arr_0: f32[4] = [0 1 2 3]\narr_1: s32[] = 7\n"


def test_random_inputs_follow_the_seed(run):
    first, again, other = (run("redundant.hlo", f"--seed={n}").stdout for n in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f8e5m2", ml_dtypes.float8_e5m2)]
)
def test_narrow_floats_survive_npz(run, name, dtype):
    write_identity(f"{name}[4]")
    first = run("identity.hlo", "--output", "out.npz").stdout
    assert run("identity.hlo", "--inputs", "out.npz").stdout == first
    with np.load("out.npz") as out:
        assert " ".join(f"{x:.6g}" for x in out["arr_0"].view(dtype).tolist()) in first


def test_a_large_result_is_summarized(run):
    write_identity("f32[20]")
    np.savez("in.npz", x=np.array([np.nan, np.inf, *range(18)], np.float32))
    assert run("identity.hlo", "--inputs", "in.npz").stdout == (
        "arr_0: f32[20] = [nan inf 0 1 2 3 ...]  min 0, max 17, mean 8.5  1 NaN  1 infinite\n"
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "in.npz: no array for y (f32[4])"),
        ({"x": X, "yy": Y}, "'yy' is no parameter of redundant; did you mean 'y'?"),
        ({"x": X, "arr_0": X}, "gives parameter x a second time"),
        ({"x": X, "y": np.ones(4)}, "in.npz: 'y' must be f32[4], not f64[4]"),
        ({"x": X, "y": np.array([{}])}, "cannot read in.npz: Object arrays"),
    ],
)
def test_bad_inputs_are_named(run, arrays, message):
    np.savez("in.npz", **arrays)
    assert message in run("redundant.hlo", "--inputs", "in.npz", exit_code=1).stderr


def test_a_file_that_is_no_npz_is_refused(run):
    assert "is no .npz file" in run("redundant.hlo", "--inputs=redundant.hlo", exit_code=1).stderr


def test_check_catches_a_wrong_pass_and_nothing_is_written(run):
    Path("wrong.py").write_text(SWAP)
    words = ["redundant.hlo", "-p", "wrong.py", "--passes", "wrong", "--check", "-o", "out.npz"]
    assert "error: the results differ from the interpreter's" in run(*words, exit_code=1).stderr
    assert not Path("out.npz").exists()


def test_a_failed_write_leaves_the_old_file(run, monkeypatch):
    def run_out_of_space(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", run_out_of_space)
    Path("out.npz").write_text("old")
    result = run("redundant.hlo", "-o", "out.npz", exit_code=1)
    assert "error: cannot write out.npz: No space left" in result.stderr
    assert Path("out.npz").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["out.npz", "redundant.hlo"]
