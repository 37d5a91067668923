import re

import pytest

import hloom
from hloom.framework.flag_syntax import split

DEFAULTS = {"level": 1, "on": False, "ratio": 0.5, "word": "", "names": ("d",), "table": {}}


@pytest.fixture
def resolve(make_plugin):
    plugin = make_plugin(flags=DEFAULTS)
    return lambda **settings: hloom.Session(plugins=[plugin], **settings).flags


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("--a\t--b=1\r\n--c", ["--a", "--b=1", "--c"]),
        (r"--a='x \ y' --b", [r"--a=x \ y", "--b"]),
        (r'--a="x \" \n y"', ['--a=x " n y']),
        ("--a=x'y z'", ["--a=x'y", "z'"]),
        ("--a='never closed --b", ["--a=never closed --b"]),
        ("--a=''", ["--a="]),
    ],
)
def test_text_splits_as_in_xla(text, words):
    assert list(split(text)) == words


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("--on", True),
        ("--on=TRUE", True),
        ("--on=0", False),
        ("--level=-3", -3),
        ("--ratio=1e-3", 0.001),
        ("--word=a=b", "a=b"),
        ("--names=a,b", ("a", "b")),
        ("--names=", ()),
        ("--table=a,b=1,c=x=y", {"a": "", "b": "1", "c": "x=y"}),
    ],
)
def test_a_value_takes_the_type_of_the_default(resolve, word, value):
    got = getattr(resolve(flags=[word]), re.match(r"--(\w+)", word)[1])
    assert got == value
    assert isinstance(value, dict) or type(got) is type(value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--level=3x"], "command line: flag 'level': expected a whole number, not '3x'"),
        (["--level"], "needs a value, as in --level=VALUE"),
        (["--on=maybe"], "expected true or false"),
        (["level=3"], "'level=3' is no flag"),
        ({"level": 1.5}, "expected a whole number"),
        ({"level": True}, "expected a whole number"),
        ({"word": ["a"]}, "expected text"),
        ({"on": None}, "is None"),
        ({"levle": 3}, "flags=: unknown flag 'levle'; did you mean 'level'?"),
        ({"xla_dump_hlo_pass_re": "("}, "flag 'xla_dump_hlo_pass_re': bad value '('"),
        ({"vlog": "graph=high"}, "'graph=high' is no log level"),
    ],
)
def test_bad_flags_are_named(resolve, flags, message):
    with pytest.raises(hloom.HloomError, match=re.escape(message)):
        resolve(flags=flags)


def test_choices_and_bounds_are_enforced(make_plugin):
    def add(flags):
        flags.add("mode", default="a", choices=["a", "b"], help="")
        flags.add("count", default=1, minimum=0, maximum=3, help="")

    plugins = [make_plugin(hloom_add_flags=add)]
    assert hloom.Session(flags={"mode": "b", "count": 3}, plugins=plugins).flags.count == 3
    for word, message in [
        ("--mode=c", "one of a, b"),
        ("--count=-1", "at least 0"),
        ("--count=4", "at most 3"),
    ]:
        with pytest.raises(hloom.HloomError, match=message):
            hloom.Session(flags=[word], plugins=plugins)


def test_each_source_beats_those_before_it(resolve, monkeypatch, tmp_path):
    def winner(**settings):
        flag = resolve(**settings)["level"]
        return flag.value, flag.source

    config = tmp_path / "mine.yaml"
    config.write_text("extends: cpu\nflags:\n  level: 2\n")
    assert winner() == (1, "default")
    assert winner(config=config) == (2, f"{config}:3")
    monkeypatch.setenv("XLA_FLAGS", "--level=3")
    assert winner(config=config) == (3, "XLA_FLAGS")
    monkeypatch.setenv("HLOOM_FLAGS", "--level=4")
    assert winner(config=config) == (4, "HLOOM_FLAGS")
    assert winner(config=config, flags={"level": 5}) == (5, "flags=")


def test_lists_add_up_within_a_source_and_maps_merge_across_all(resolve, monkeypatch):
    monkeypatch.setenv("HLOOM_FLAGS", "--names=a --names=b --level=2 --level=3 --table=a=1,b=1")
    assert (resolve().names, resolve().level) == (("a", "b"), 3)
    flags = resolve(flags={"names": ["c"], "table": {"b": 2}})
    assert (flags.names, flags.table) == (("c",), {"a": "1", "b": "2"})


def test_unknown_names_are_passed_over_only_in_xla_flags(resolve, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_something_else=1 --on")
    assert resolve().on
    monkeypatch.setenv("HLOOM_FLAGS", "--xla_dump_too=x")
    with pytest.raises(hloom.HloomError, match="HLOOM_FLAGS: .*did you mean 'xla_dump_to'"):
        resolve()


def test_a_variable_may_name_a_file(resolve, monkeypatch, tmp_path):
    monkeypatch.setenv("HLOOM_FLAGS", str(tmp_path / "flags"))
    with pytest.raises(hloom.HloomError, match="HLOOM_FLAGS .* names a file: cannot read"):
        resolve()
    (tmp_path / "flags").write_bytes(b"\xef\xbb\xbf--level=7\r\n--on\r\n")
    assert (resolve().level, resolve().on) == (7, True)


def test_text_that_xla_would_drop_is_reported(resolve, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--on junk --level=2")
    with pytest.raises(hloom.HloomError, match="XLA_FLAGS: 'junk' is no flag"):
        resolve()


def test_flags_do_not_outlive_their_compilation():
    assert hloom.Session(flags={"vlog": "1"}).flags.vlog == "1"
    assert hloom.Session().flags.vlog == ""


def test_reading_an_undefined_flag_suggests_one(resolve):
    with pytest.raises(hloom.HloomError, match="did you mean 'level'"):
        _ = resolve().levels
    assert getattr(resolve(), "levels", None) is None
