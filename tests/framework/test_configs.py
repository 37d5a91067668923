import re
import textwrap

import pytest

import hloom

BASE = """
backend: interpreter
passes:
  - dce
  - pipeline: loop
    fixed-point: true
    passes: [cse, dce]
  - algsimp: {layout_sensitive: yes}
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "base.yaml").write_text(BASE)

    def read(text, **settings):
        (tmp_path / "mine.yaml").write_bytes(textwrap.dedent(text).encode())
        return hloom.Session(config=tmp_path / "mine.yaml", **settings)

    return read


def outline(session):
    return " ".join(path.removeprefix("/main/") for path, _ in session.config.pipeline.walk())


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("", "dce loop loop/cse loop/dce algsimp"),
        ("remove: dce", "loop loop/cse algsimp"),
        ("remove: [main/dce, algsimp]", "loop loop/cse loop/dce"),
        ("remove: [loop]", "dce algsimp"),
        ("insert-before: {dce: fusion}", "fusion dce loop loop/cse loop/dce algsimp"),
        ("insert-after: {dce: fusion}", "dce loop loop/cse loop/dce loop/fusion algsimp"),
        (
            "insert-after: {main/dce: [fusion, cse]}",
            "dce fusion cse loop loop/cse loop/dce algsimp",
        ),
        ("insert-before: {loop: fusion}\nremove: loop", "dce fusion algsimp"),
        ("passes: [cse]", "cse"),
    ],
)
def test_edits_to_an_extended_config(read, edit, expected):
    session = read(f"extends: base.yaml\n{edit}")
    assert outline(session) == expected
    assert session.flags.backend == "interpreter"


def test_options_are_typed_by_their_defaults(read):
    assert read(BASE).pipeline.steps[-1].options == {"layout_sensitive": True}


def test_text_stays_text(read):
    assert read("flags: {xla_dump_to: 010}").flags.xla_dump_to == "010"
    assert read("flags: {xla_dump_to: no}").flags.xla_dump_to == "no"


def test_a_config_without_passes_extends_its_back_ends(read):
    assert outline(read("flags: {vlog: 0}")) == outline(hloom.Session("cpu"))
    assert outline(read("backend: interpreter")) == ""


def test_an_explicit_back_end_runs_another_ones_pipeline():
    session = hloom.Session("interpreter", config="cpu")
    assert (session.flags.backend, outline(session)) == ("interpreter", outline(hloom.Session()))


def test_a_dict_is_a_config_too():
    config = {"backend": "interpreter", "passes": ["cse", {"algsimp": {"layout_sensitive": True}}]}
    assert outline(hloom.Session(config=config)) == "cse algsimp"


def test_an_edited_file_is_read_again(read):
    assert outline(read("passes: [cse]")) == "cse"
    assert outline(read("passes: [dce]")) == "dce"


def test_a_file_as_windows_saves_it(read):
    assert outline(read("\ufeff" + BASE.replace("\n", " \t\r\n"))) == outline(read(BASE))


def test_a_stored_version_1_config_opens(read):
    session = read("""
        version: 1
        extends: base.yaml
        backend: interpreter
        flags:
          xla_disable_hlo_passes: [cse]
          xla_backend_extra_options: {a: 1}
        checkers: [verifier]
        insert-before:
          algsimp:
            - pipeline: more
              fixed-point: true
              max-rounds: 3
              checkers: [verifier]
              passes:
                - algsimp:
                    layout_sensitive: false
        insert-after: {more: dce}
        remove: [loop]
    """)
    assert outline(session) == "dce more more/algsimp dce algsimp"
    assert session.pipeline.steps[1].max_rounds == 3
    assert session.flags.xla_backend_extra_options == {"a": "1"}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("backend: cpu\npases: []", ":2: unknown key 'pases'; did you mean 'passes'?"),
        ("passes:\n- dce\n- algsmp", ":3: unknown pass 'algsmp'; did you mean 'algsimp'?"),
        ("flags:\n  xla_dump_too: x", ":2: unknown flag 'xla_dump_too'; did you mean 'xla_dump_to'?"),
        ("flags:\n  time_passes: 2", ":2: flag 'time_passes': expected true or false"),
        ("backend: cpy", ":1: unknown back end 'cpy'; did you mean 'cpu'?"),
        ("backend: CPU", ":1: unknown back end 'CPU'; did you mean 'cpu'?"),
        ("extends: cpuu", ":1: unknown config 'cpuu'; did you mean 'cpu'?"),
        ("extends: gone.yaml", ":1: there is no config file"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: cpu\nremove: [fusoin]", ":2: the extended config has no 'fusoin'; did you mean 'fusion'?"),
        ("passes:\n- algsimp:\n    layout_sensitiv: true", ":3: unknown algsimp option 'layout_sensitiv'; did you"),
        ("passes:\n- algsimp:\n  layout_sensitive: true", ":3: 'layout_sensitive' is a second pass in one"),
        ("passes:\n- pipeline: a\n  fixed_point: true", ":3: unknown key 'fixed_point'; did you mean 'fixed-point'?"),
        ("passes:\n- pipeline: a", ":2: a nested pipeline needs both"),
        ("passes:\n- {pipeline: a, passes: [], max-rounds: 2}", ":2: max-rounds is 1 or more, with"),
        ("passes: [dce]\npasses: [cse]", ":2: 'passes' is given twice"),
        ("version: 2\nnew-key: 1", ":1: this config is in format version 2"),
        ("- dce", ":1: expected lines of the form"),
        ("# nothing", "the config is empty"),
        ("passes:\n\t- dce", "indent with spaces, not tabs"),
        ("passes: [\0]", ":1: bad YAML"),
        ("passes: !!python/name:os.getcwd ''", ":1: a config takes no tags"),
        ("passes: &a [*a]", "aliases included"),
        pytest.param(LAUGHS, "aliases included", id="expansion"),
        pytest.param("[" * 50_000, "nested more than 40 deep", id="nesting"),
        pytest.param("#" * 200_000, "at most 100,000 characters", id="size"),
    ],
)  # fmt: skip
def test_mistakes_name_the_file_and_line(read, text, message):
    with pytest.raises(hloom.HloomError, match=f"mine.yaml.*{re.escape(message)}"):
        read(text)


@pytest.mark.parametrize("backend", [["cpu"], {}, 0])
def test_a_back_end_is_given_by_name(backend):
    with pytest.raises(hloom.HloomError, match="a back end is given by its name, not as"):
        hloom.Session(backend)
