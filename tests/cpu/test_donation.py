"""With `input_output_alias`, a result takes over an argument's memory."""

import numpy as np
import pytest

import hloom
from hloom import runtime


def compiled(alias, root="tuple(sum, flipped)"):
    return hloom.compile(
        hloom.parse(f"""HloModule m, input_output_alias={{ {alias} }}
        ENTRY main {{
          x = f32[100] parameter(0)
          y = f32[100] parameter(1)
          sum = add(x, y)
          flipped = reverse(y), dimensions={{0}}
          ROOT both = {root}
        }}""")
    )


def arrays():
    return np.arange(100, dtype=np.float32), np.arange(100, dtype=np.float32) ** 2


def test_a_donated_argument_is_updated_in_place():
    program, (x, y), (old_x, old_y) = compiled("{0}: (0, {}, may-alias)"), arrays(), arrays()
    total, flipped = program(x, y)
    assert np.shares_memory(total, x)
    np.testing.assert_equal([total, flipped, y], [old_x + old_y, old_y[::-1], old_y])
    assert not any(isinstance(step, runtime.Copy) for step in program.plan.steps)


def test_two_donated_arguments_may_change_places():
    program = compiled("{0}: (0, {}, must-alias), {1}: (1, {})", "tuple(y, x)")
    np.testing.assert_equal(program(*arrays()), arrays()[::-1])


def test_a_read_only_argument_is_copied():
    x, y = arrays()
    x.flags.writeable = False
    np.testing.assert_equal(compiled("{0}: (0, {})")(x, y)[0], sum(arrays()))
    np.testing.assert_equal(x, arrays()[0])


@pytest.mark.parametrize("shift", [0, 3])
def test_memory_that_another_argument_shares_is_copied(shift):
    memory = np.arange(103, dtype=np.float32)
    x, y = memory[shift : shift + 100], memory[:100]
    np.testing.assert_equal(compiled("{0}: (0, {})")(x, y), (x + y, y[::-1]))
    np.testing.assert_equal(memory, np.arange(103))


@pytest.mark.parametrize(
    "alias", ["{2}: (0, {})", "{0}: (5, {})", "{}: (0, {})", "{0}: (0, {}), {1}: (0, {})", "what"]
)
def test_an_alias_that_names_no_pair_of_arrays_is_refused(alias):
    with pytest.raises(hloom.InvalidHloError, match="input_output_alias"):
        compiled(alias)


def test_run_checks_against_the_arguments_as_they_were(cli, tmp_path):
    (tmp_path / "donating.hlo").write_text(str(compiled("{0}: (0, {})").module))
    assert "check passed" in cli("run", "donating.hlo", "--check").output
