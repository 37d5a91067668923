import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hloom_plugins.tools.bisect.search import wrong_spells


def chain(*opcodes):
    lines = [
        f"v{n + 1} = f32[4] {op}(v{n}{', y' * (op != 'negate')})" for n, op in enumerate(opcodes)
    ]
    text = "\n".join(["v0 = f32[4] parameter(0)", "y = f32[4] parameter(1)", *lines])
    Path("chain.hlo").write_text(f"ENTRY main {{\n{text}\n}}")
    return "chain.hlo"


def test_a_sound_pipeline_is_cleared(faulty):
    assert "No pass changes the values, and back end 'cpu' agrees" in faulty("bisect", "loop.hlo")


def test_the_pass_and_the_rewrite_are_named_and_replayed(faulty, replay):
    output = faulty("bisect", "mixed.hlo", "--passes=cse,commute,dce", "--seed=7", exit_code=1)
    assert re.search(r"pass 'commute' of plugin .* is the first to change the values", output)
    assert re.search(r"rewrite 3 of 4 is at fault: set_operand on c, at .*faulty.py:\d+", output)
    assert "- c = f32[4,6]{1,0} subtract(b, a)\n  + c = f32[4,6]{1,0} subtract(a, b)" in output
    assert output.splitlines()[1].strip() in replay(output)
    assert "(--fuel=3 stops just before)" in output
    assert "check passed" in replay(output, "--fuel=3", exit_code=0)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("swallow", "rewrite 4 of 5 is at fault: replace_with on c"),
        ("rebuild", "rewrite 2 of 2 is at fault: setting the entry"),
        ("widen", "rewrite 3 of 3 is at fault: setting the shape on c"),
        ("rules", "rewrite 1 of 1 is at fault: rule commute_subtraction on c"),
        ("loop", "depends on itself"),
    ],
)
def test_fuel_needs_no_help_from_the_pass(faulty, replay, name, verdict):
    output = faulty("bisect", "mixed.hlo", "--passes", name, exit_code=1)
    assert verdict in output
    replay(output)


def test_one_rewrite_is_found_among_many(faulty):
    file = chain(*["add"] * 70, "subtract", *["add"] * 40, "subtract")
    assert "rewrite 71 of 112" in faulty("bisect", file, "--passes=swallow", exit_code=1)


def test_the_first_is_blamed_although_the_second_undoes_it(faulty):
    output = faulty("bisect", chain(*["negate"] * 3), "--passes=drop", exit_code=1)
    assert "rewrite 1 of 3" in output
    assert "right again after rewrite 2, and stay wrong from rewrite 3" in output


def test_steps_of_one_change_are_not_blamed(faulty):
    Path("steps.py").write_text("""
import hloom
@hloom.hookimpl
def hloom_add_passes(passes):
    passes.add("steps", steps)
def steps(module):
    x, y, a, b, c = (module.entry[name] for name in ("v0", "y", "v1", "v2", "v3"))
    a.set_operand(0, y)
    b.set_operand(1, x)  # Now (y + y) + x, the same sum again.
    c.set_operand(1, x)
""")
    output = faulty("bisect", chain(*["add"] * 3), "-p", "steps.py", "--passes=steps", exit_code=1)
    assert "rewrite 3 of 3" in output


@pytest.mark.parametrize("start", [1, 2, 57, 99, 100])
def test_the_search_finds_where_values_stay_wrong(start):
    assert list(wrong_spells(lambda fuel: fuel >= start, 0, 100)) == [(start, None)]


def test_a_rewrite_that_makes_a_loop_endless_is_found(faulty):
    output = faulty("bisect", "loop.hlo", "--passes=stall", "--timeout=2", exit_code=1)
    assert "no answer within 2 s" in output
    assert "replace_with on next" in output


@pytest.mark.parametrize(
    ("name", "problem"),
    [("choke", "ValueError: cannot take d"), ("crash", "status -9"), ("spin", "no answer within")],
)
def test_a_pass_that_fails_is_named(faulty, name, problem):
    output = faulty("bisect", "mixed.hlo", f"--passes=cse,{name}", "--timeout=2", exit_code=1)
    assert f"The values are right until the pass '{name}'" in output
    assert problem in output


def test_the_back_end_and_its_kernel_are_blamed_when_the_passes_are_innocent(faulty, replay):
    output = faulty("bisect", "mixed.hlo", "--backend=sloppy", exit_code=1)
    assert "The passes are innocent" in output
    assert "back end 'sloppy' that computes other values" in output
    assert re.search(r"first kernel that is wrong alone.*\n.* fusion\((.*\n)+.* tanh\(c\)", output)
    assert "results differ" in replay(output)
    replay(output, "--interpret", exit_code=0)


def test_a_kernel_whose_error_does_not_reach_the_results_is_passed_over(faulty):
    Path("two.hlo").write_text("""ENTRY main {
      x = f32[9] parameter(0)
      harmless = f32[9] tanh(x)
      nothing = f32[9] subtract(harmless, harmless)
      same = f32[9] add(x, nothing)
      ROOT harmful = f32[9] tanh(same)
    }""")
    output = faulty("bisect", "two.hlo", "--backend=sloppy", "--passes=dce", exit_code=1)
    assert "\n  harmful = " in output


def test_a_module_that_magnifies_rounding_gets_a_warning(faulty):
    Path("wild.hlo").write_text("""ENTRY main {
      x = f32[64] parameter(0)
      big = f32[] constant(1e6)
      spread = f32[64] broadcast(big), dimensions={}
      far = f32[64] multiply(x, spread)
      wave = f32[64] cosine(far)
      ROOT t = f32[64] tanh(wave)
    }""")
    assert "mere rounding" in faulty("bisect", "wild.hlo", "--backend=sloppy", exit_code=1)
    assert "mere rounding" not in faulty("bisect", "mixed.hlo", "--backend=sloppy", exit_code=1)


def test_the_cpus_flushed_denormals_are_its_own_doing(cli):
    Path("tiny.hlo").write_text("""ENTRY main {
      x = f32[4] parameter(0)
      y = f32[4] parameter(1)
      ROOT more = pred[4] compare(x, y), direction=GT
    }""")
    np.savez("in.npz", x=np.full(4, 1e-40, np.float32), y=np.zeros(4, np.float32))
    words = "bisect", "tiny.hlo", "--inputs=in.npz"
    assert re.search(r"back end 'cpu' that(.*\n)+  more = ", cli(*words, exit_code=1).output)
    cli(*words, "--xla_cpu_ftz=false")


def test_a_tolerance_excuses_small_differences_in_the_replay_too(faulty, replay):
    output = faulty("bisect", "mixed.hlo", "--backend=sloppy", "--tolerance=0.01", exit_code=1)
    assert output.splitlines()[2].strip() in replay(output)
    faulty("bisect", "mixed.hlo", "--backend=sloppy", "--tolerance=100")


def test_a_shell_runs_the_command_whatever_the_names(faulty, monkeypatch):
    file, config = Path("-it's $(a) b.hlo"), Path("a;b `c`.yaml")
    file.write_text(Path("mixed.hlo").read_text())
    config.write_text("passes: [cse, commute]")
    with monkeypatch.context() as patch:
        patch.setenv("HLOOM_FLAGS", "--xla_disable_hlo_passes='cse'")
        output = faulty(
            "bisect",
            f"./{file}",
            "--config",
            config,
            "--xla_backend_extra_options=a b",
            exit_code=1,
        )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        output.splitlines()[-1],
        shell=True,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert output.splitlines()[1].strip() in done.stderr


def test_random_results_cannot_be_judged(cli):
    Path("rng.hlo").write_text("""ENTRY main {
      low = f32[] constant(0)
      high = f32[] constant(1)
      ROOT r = f32[9] rng(low, high), distribution=rng_uniform
    }""")
    assert "differ from one run to the next" in cli("bisect", "rng.hlo", exit_code=1).stderr


def test_a_back_end_that_needs_its_passes_refuses_half_of_them(faulty):
    words = "run", "redundant.hlo", "--backend=needy", "--fuel=1", "--check"
    assert "fuel needs --interpret" in faulty(*words, exit_code=1)
    faulty(*words, "--interpret")


@pytest.mark.parametrize("command", ["bench", "bisect", "reduce", "report"])
def test_several_ranks_are_refused(cli, monkeypatch, command):
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "works on one rank" in cli(command, "redundant.hlo", exit_code=1).stderr


@pytest.mark.parametrize(("command", "exit_code"), [("bisect", 1), ("reduce", 0)])
def test_the_manuals_examples_print_what_it_shows(cli, command, exit_code):
    root = Path(__file__).parents[2]
    page = (root / "docs/debugging.md").read_text()
    Path("examples").symlink_to(root / "examples")
    Path("commute.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    line, shown = re.search(rf"\$ hloom ({command} .*?)\n(.*?)```", page, re.DOTALL).groups()
    printed = cli(*shlex.split(line), exit_code=exit_code).stdout
    values = re.compile(r"elements differ.*")  # Their last digits depend on the machine.
    assert values.sub("", printed) == values.sub("", shown)
