import re
import subprocess
import sys

import pytest

import hloom
from hloom import fuzzing, hlo

FAULTS = """
import os
import hloom
from hloom import hlo

@hloom.hookimpl
def hloom_add_passes(passes):
    passes.add("wrong", wrong)
    passes.add("crash", crash)

def crash(module):
    if module.name == "random_1":
        os.kill(os.getpid(), 9)

def wrong(module):
    for inst in module.post_order():
        if inst.opcode == "subtract":
            inst.replace_with(hlo.subtract(*inst.operands[::-1]))
"""


def test_a_seed_decides_the_module_and_its_arguments():
    a, b, other = map(fuzzing.generate, [7, 7, 8])
    assert str(a.module) == str(b.module) != str(other.module)
    assert [x.tobytes() for x in a.arguments] == [x.tobytes() for x in b.arguments]


@pytest.mark.parametrize("seed", range(2000, 2040))
def test_modules_read_back_and_each_pass_alone_keeps_their_results(seed):
    case = fuzzing.generate(seed, largest=300)
    assert case.check(hloom.compile(hlo.parse(str(case.module)), "interpreter")) is None
    assert case.check_passes(hloom.Session(["cpu", "gpu"][seed % 2])) is None


def test_a_program_that_writes_an_argument_fails_the_check():
    cases = (fuzzing.generate(seed, largest=60, portable=True) for seed in range(9))
    case = next(case for case in cases if case.arguments and case.arguments[0].any())

    def scribble(first, *_):
        first[...] = 0
        return case.expected

    assert case.check(scribble) == "argument 0 was overwritten"


@pytest.fixture
def failing(tmp_path):
    """Run a command that must fail. This process has JAX's threads, so it should not fork."""
    (tmp_path / "faults.py").write_text(FAULTS)

    def run(*words):
        command = [
            sys.executable,
            "-m",
            "hloom",
            *words,
            "-p",
            "faults.py",
            "--backend=interpreter",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 1
        return done.stdout + done.stderr

    return run


def test_the_command_finds_a_wrong_pass_and_saves_the_module(failing):
    output = failing(
        "fuzz", "--passes=wrong", "--count=20", "--largest=60", "--each-pass", "--save=."
    )
    seed = re.match(r"seed (\d+): after wrong alone: ", output)[1]
    again = failing("run", f"{seed}.hlo", f"--inputs={seed}.npz", "--check", "--passes=wrong")
    assert "differ from the interpreter's" in again


def test_the_command_goes_on_after_a_crash(failing):
    output = failing("fuzz", "--passes=crash", "--count=3")
    assert "seed 1: the process died with status -9" in output
    assert "1 of 3 modules failed" in output
