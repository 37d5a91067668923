import re

import pytest

import hloom

PASS = """
import hloom
@hloom.hookimpl
def hloom_add_passes(passes):
    passes.add({})
"""


def test_a_file_is_loaded_again_once_it_is_edited(tmp_path):
    file = tmp_path / "mine.py"
    for name in "ab":
        file.write_text(PASS.format(f"'{name}', lambda module: None"))
        passes = hloom.Session(plugins=[file]).plugins.passes
        assert [p.name for p in passes if p.owner == str(file)] == [name]
    assert "b" not in hloom.Session().plugins.passes


def test_a_module_is_loaded_by_name_and_only_once(tmp_path, monkeypatch):
    (tmp_path / "a_test_plugin.py").write_text(PASS.format("'a', lambda module: None"))
    monkeypatch.syspath_prepend(tmp_path)
    plugins = ["a_test_plugin", "a_test_plugin", "hloom_plugins.passes.dce"]
    assert hloom.Session(plugins=plugins).plugins.passes["a"].owner == "a_test_plugin"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nothing_of_the_kind", " raised ModuleNotFoundError: No module named 'nothing_of"),
        ("def f(:", " raised SyntaxError"),
        (PASS.replace("add_passes", "add_pases"), "unknown hook 'hloom_add_pases'; did you mean 'hloom_add_passes'?"),
        (PASS.replace("@hloom.hookimpl", ""), "hloom_add_passes lacks the decorator"),
        (PASS.replace("(passes)", "(registry)"), "registry"),
        (PASS.format("'dce', lambda module: None"), "pass 'dce' is taken by plugin 'dce'"),
        (PASS.format("'a,b', lambda module: None"), "use only letters"),
        (PASS.format("'a', lambda: None"), "must take the module"),
        (PASS.format("'a', lambda module, flag: None"), "needs a default; did you mean 'flags'?"),
        (PASS.format("lambda module: None, 'a'"), "takes a name, then a function"),
        (PASS.format("'a', lambda module: (yield)"), "pass 'a' would never run"),
        (PASS.format("1 / 0"), "mine.py:5)"),
        (PASS.replace("passes", "flags").format("'vlog', default=0, help=''"), "flag 'vlog' is taken by plugin 'hloom'"),
        (PASS.replace("passes", "flags").format("'a', default=None, help=''"), "the default None is no bool"),
    ],
)  # fmt: skip
def test_a_misbehaving_plugin_is_named(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(hloom.HloomError, match=f"^plugin '[^']*mine.py'.*{re.escape(message)}"):
        hloom.Session(plugins=[tmp_path / "mine.py"])


@pytest.mark.parametrize("name", ["gone.py", "no_such_module"])
def test_a_missing_plugin_is_named(name):
    with pytest.raises(hloom.PluginError, match=f"plugin '{name}': there is no such"):
        hloom.Session(plugins=[name])


def test_a_built_in_pass_can_be_swapped_out(make_plugin, redundant):
    plugins = ["no:dce", make_plugin(passes={"dce": lambda module: None})]
    assert "sine" in str(hloom.optimize(redundant, ["dce"], plugins=plugins))
    with pytest.raises(hloom.HloomError, match="did you mean 'dce'"):
        hloom.Session(plugins=["no:dcee"])


def test_plugins_offer_things_to_one_another_through_their_own_hooks(make_plugin, redundant):
    class Specs:
        @staticmethod
        @hloom.hookspec
        def hloom_widths(backend): ...

    offers = []

    def ask(module, flags, hooks):
        offers.append(hooks.hloom_widths(backend=flags.backend))

    plugins = [
        make_plugin("giver", hloom_widths=lambda backend: {"cpu": 16}.get(backend)),
        make_plugin(
            passes={"ask": ask}, hloom_add_hookspecs=lambda hookspecs: hookspecs.add(Specs)
        ),
    ]
    for backend in "cpu", "interpreter":
        hloom.optimize(redundant, ["ask"], backend=backend, plugins=plugins)
    assert offers == [[16], []]


def test_a_front_end_gets_the_files_that_it_accepts(make_plugin, redundant, tmp_path):
    def read(path, flags, *, size=0):
        return path.name, flags.vlog, size

    def add(frontends):
        frontends.add("mine", read, accepts=lambda path: path.suffix == ".mine")

    plugins = [make_plugin(hloom_add_frontends=add)]
    assert hloom.load("a.mine", plugins=plugins, flags={"vlog": 0}, size=2) == ("a.mine", "0", 2)
    (tmp_path / "a.txt").write_bytes(str(redundant).replace("\n", "\r\n").encode("utf-8-sig"))
    assert str(hloom.load(tmp_path / "a.txt", plugins=plugins)) == str(redundant)
    with pytest.raises(hloom.HloomError, match="front end 'hlo-text'.*'size'"):
        hloom.load(tmp_path / "a.txt", size=2)


def test_jit_goes_through_a_hook_and_works_as_a_decorator(make_plugin):
    plugins = [make_plugin(hloom_jit=lambda function, options: (function, options))]
    function, options = hloom.jit(backend="interpreter", static_argnums=0, plugins=plugins)(abs)
    assert (function, options["backend"], options["static_argnums"]) == (abs, "interpreter", 0)


def test_every_public_name_resolves():
    assert all(getattr(hloom, name) for name in hloom.__all__)
