import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom_plugins.backends.cpu import machine
from hloom_plugins.tools.cache import sources, store

X = np.arange(4, dtype=np.float32)

PLUGIN = """
import hloom
from hloom import hlo

@hloom.hookimpl
def hloom_add_passes(passes):
    passes.add("scale", scale)

def scale(module):
    import scale_helper

    root = module.entry.root
    module.entry.root = hlo.multiply(root, hlo.full_like(root, 2 * scale_helper.FACTOR))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    # hloom's own files may be edited while its tests run.
    monkeypatch.setattr(hloom, "IMPORTED_AT_NS", time.time_ns() + 10**9)
    return tmp_path / "caches" / "hloom"


def adding(constant=X, name="sum"):
    constant = hlo.constant(constant)
    root = hlo.add(hlo.parameter(0, constant.shape), constant)
    return hlo.Module(name, hlo.Computation("main", root))


def hits(module=None, **options):
    program = hloom.compile(module or adding(), **options)
    if module is None:
        np.testing.assert_array_equal(program(X), 2 * X)
    return program.is_reused


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)  # noqa: PLW1510


def test_the_second_compilation_runs_no_pass(folder, monkeypatch):
    assert not hits()
    monkeypatch.delattr("hloom.framework.pipeline.Runner")
    assert hits()
    (entry,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry)] == [0o700, 0o600]


def test_a_reused_program_is_like_a_fresh_one():
    fresh, reused = (hloom.compile(adding(), flags={"xla_cpu_embed_ir": True}) for _ in range(2))
    assert reused.is_reused
    assert (str(reused.module), reused.ir) == (str(fresh.module), fresh.ir)
    assert len(reused.plan.buffers) == len(fresh.plan.buffers)
    with pytest.raises(hloom.HloomError, match=r"must be f32\[4\]"):
        reused(X[:2])


def test_custom_calls_are_bound_again_in_another_process():
    code = """
import numpy, hloom
hloom.IMPORTED_AT_NS += 10**10
program = hloom.compile(hloom.parse("main { x = f32[1,1] parameter(0)  y = cholesky(x) }"))
print(program.is_reused, program(numpy.float32([[9]])))"""
    assert [python(code).stdout for _ in range(2)] == ["False [[3.]]\n", "True [[3.]]\n"]


def test_layouts_and_folded_and_packed_constants_survive():
    rng = np.random.default_rng(0)
    x, kept = rng.standard_normal((2, 70, 70), np.float32)
    halves = hlo.constant(rng.standard_normal((70, 70)).astype(ml_dtypes.bfloat16))
    product = hlo.make(
        "dot",
        hlo.parameter(0, hlo.Shape.array(hlo.DType.F32, x.shape, [0, 1])),
        hlo.transpose(hlo.constant(kept), dimensions=[1, 0]),
        lhs_contracting_dims=[1],
        rhs_contracting_dims=[0],
    )
    root = hlo.tuple(product, hlo.negate(halves), halves, hlo.constant(np.zeros(0, np.int8)))
    module = hlo.Module("m", hlo.Computation("main", root))
    module.entry_layout = module.entry.signature
    fresh, reused = hloom.compile(module), hloom.compile(module)
    assert reused.is_reused
    for got, want in zip(reused(x), fresh(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_allclose(reused(x)[0], x @ kept.T, atol=1e-4)


def test_a_large_constant_counts_in_the_key_but_is_not_stored(folder):
    weights = np.arange(1 << 20, dtype=np.float32)
    assert not hits(adding(weights))
    assert next(folder.iterdir()).stat().st_size < weights.nbytes / 20
    reused = hloom.compile(adding(weights))
    assert reused.is_reused
    np.testing.assert_array_equal(reused(weights), 2 * weights)
    weights[12345] = -1
    assert not hits(adding(weights))


@pytest.mark.parametrize(
    "options",
    [
        {"flags": {"xla_cpu_ftz": False}},
        {"flags": {"xla_disable_hlo_passes": ["cse"]}},
        {"config": {"version": 1, "backend": "cpu", "passes": ["dce"]}},
        {"plugins": ["no:timing"]},
    ],
)
def test_other_settings_are_another_entry(options):
    assert [hits(), hits(**options), hits(**options), hits()] == [False, False, True, True]


def test_another_machine_or_library_version_is_another_entry(monkeypatch):
    assert not hits()
    monkeypatch.setattr(machine, "available_cores", lambda: 77)
    assert not hits()
    monkeypatch.setattr(sources, "versions", lambda: ["llvmlite-99.dist-info"])
    assert not hits()


def test_op_names_count_but_source_lines_do_not():
    def named(**fields):
        module = adding()
        module.entry.root.metadata = hlo.Metadata.of(**fields)
        return module

    assert not hits(named(op_name="a", source_line=1))
    assert hits(named(op_name="a", source_line=2))
    assert not hits(named(op_name="b", source_line=1))


def test_editing_a_pass_or_what_it_imports_never_gives_a_stale_result(cli, tmp_path):
    plugin, helper = tmp_path / "scaling.py", tmp_path / "scale_helper.py"
    plugin.write_text(PLUGIN)
    helper.write_text("FACTOR = 1")
    code = """if True:
        import time, hloom, numpy as np
        hloom.IMPORTED_AT_NS = time.time_ns() + 10**9
        config = {"version": 1, "backend": "cpu", "passes": ["scale"]}
        program = hloom.compile(hloom.load("redundant.hlo"), config=config, plugins=["scaling.py"])
        print(program(*np.ones((2, 4), np.float32))[0], program.is_reused)
    """

    def outcome():
        return python(code, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}).stdout.split()

    def edit_in_secret(path, old, new):
        before = path.stat()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert [outcome(), outcome()] == [["8.0", "False"], ["8.0", "True"]]
    edit_in_secret(plugin, "2 *", "3 *")
    assert outcome() == ["12.0", "False"]
    edit_in_secret(helper, "1", "5")
    assert outcome() == ["60.0", "False"]


def test_code_edited_after_it_may_have_been_imported_stores_nothing(folder, tmp_path, monkeypatch):
    (plugin := tmp_path / "late.py").write_text("")
    monkeypatch.setattr(hloom, "IMPORTED_AT_NS", plugin.stat().st_ctime_ns)
    assert not hits(plugins=[plugin])
    assert not folder.exists()


def test_a_plugin_object_may_have_state_and_so_is_never_cached(make_plugin):
    plugin = make_plugin()
    assert [hits(plugins=[plugin]), hits(plugins=[plugin])] == [False, False]


@pytest.mark.parametrize(
    "flag", ["xla_dump_to", "xla_cpu_dump_debug_json_to", "xla_cpu_dump_autotune_results_to"]
)
@pytest.mark.filterwarnings("ignore:there are no results")
def test_a_hit_never_swallows_a_dump(flag, tmp_path):
    module = hloom.parse("""ENTRY main {
      x = f32[1,8,8,16] parameter(0)
      w = f32[3,3,16,16] parameter(1)
      ROOT y = f32[1,6,6,16] convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f
    }""")
    for attempt in range(2):
        assert not hits(module, flags={flag: str(tmp_path / "dump")})
        (tmp_path / "dump").rename(tmp_path / f"dump{attempt}")


def test_a_hit_never_swallows_a_log_or_timings(cli):
    assert "compiled for" in cli("run", "redundant.hlo").stderr
    assert "Found redundant" in cli("run", "redundant.hlo", "--vlog=cache=1").stderr
    assert "loaded from the cache" in cli("run", "redundant.hlo").stderr
    assert "Ran simplify/cse" in cli("run", "redundant.hlo", "--vlog=1").stderr
    assert "simplify/cse" in cli("run", "redundant.hlo", "--time_passes").stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: bytes(len(data)),
        lambda data: data[:700] + bytes([data[700] ^ 1]) + data[701:],
    ],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    hits()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [hits(), hits()] == [False, True]


def test_an_entry_under_another_name_is_not_loaded(folder):
    hits()
    (entry,) = folder.iterdir()
    hits(adding(X + 1))
    (other,) = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert not hits()


def test_nothing_that_another_user_can_write_is_loaded(folder, monkeypatch):
    hits()
    next(folder.iterdir()).chmod(0o606)
    assert [hits(), hits()] == [False, True]
    folder.chmod(0o770)
    with pytest.warns(RuntimeWarning, match="another user"):
        assert not hits()
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(RuntimeWarning, match="another user"):
        assert not hits()


def test_a_read_only_disk_serves_what_it_has(folder, monkeypatch):
    hits()
    real_open = os.open

    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    def open_to_read(path, mode, *args, **kwargs):
        return (refuse if mode & os.O_CREAT else real_open)(path, mode, *args, **kwargs)

    for name, function in {"open": open_to_read, "utime": refuse, "unlink": refuse}.items():
        monkeypatch.setattr(os, name, function)
    assert hits()
    assert [hits(adding(X + 1)), hits(adding(X + 1))] == [False, False]


def test_a_kill_in_mid_write_leaves_no_entry_and_its_remains_are_swept_up(folder):
    done = python(f"""if True:
        import os, pathlib
        from hloom_plugins.tools.cache.store import Store
        def chunks():
            yield bytes(1 << 20)
            os.kill(os.getpid(), {int(signal.SIGKILL)})
        Store(pathlib.Path({str(folder)!r})).write(bytes(32), chunks())
    """)
    assert done.returncode == -signal.SIGKILL
    (remains,) = folder.iterdir()
    assert remains.suffix == ".partial"
    os.utime(remains, (0, 0))
    assert [hits(), hits()] == [False, True]
    assert not remains.exists()


def test_readers_see_only_whole_entries_among_concurrent_writers(folder):
    def write_and_read(number):
        with store.Store(folder) as cache:
            cache.write(bytes(32), [bytes([number]) * 50_000] * 4)
            cache.trim(1 << 30)
            with cache.open(bytes(32)) as file:
                data = file.read()
        return len(data), len(set(data))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, range(64))) == {(200_000, 1)}
    assert len(list(folder.iterdir())) == 1


def test_the_entries_used_longest_ago_go_first(folder):
    def folded(number, size=100_000):
        root = hlo.negate(hlo.constant(np.arange(size, dtype=np.float32) + number))
        return hits(hlo.Module("m", hlo.Computation("main", root)), flags={"cache_size_mb": 1})

    folder.mkdir(0o700, parents=True)
    (folder / "notes.txt").write_text("Not the cache's own.")
    assert [folded(1), folded(2)] == [False, False]
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    assert [folded(1), folded(3), folded(4, size=300_000)] == [True, False, False]
    assert [folded(1), folded(3), folded(2)] == [True, True, False]
    assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 1 << 20
    assert (folder / "notes.txt").exists()


def test_flags_and_the_environment_choose_the_folder(folder, tmp_path, monkeypatch):
    assert [hits(flags={"cache": False}), hits(flags={"cache": False})] == [False, False]
    hits(flags={"cache_dir": str(tmp_path / "mine")})
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    hits()
    assert not folder.exists()
    assert {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.program")} == {
        "mine",
        "home",
    }


def test_the_command_shows_and_clears(cli, folder):
    hits()
    assert f"{folder}: 1 program, " in cli("cache").stdout
    assert "0 programs" in cli("cache", "--clear").stdout
    assert "cannot use the cache" in cli("cache", "--cache_dir=redundant.hlo", exit_code=1).stderr


def test_a_new_process_reuses_a_jitted_function_without_importing_a_code_generator():
    pytest.importorskip("jax")
    code = """if True:
        import sys, time, hloom, jax.numpy as jnp, numpy as np
        hloom.IMPORTED_AT_NS = time.time_ns() + 10**9
        weights = np.arange(90_000, dtype=np.float32).reshape(300, 300) % 7
        print(hloom.jit(lambda x: (x @ weights).max())(np.ones((300, 300), np.float32)))
        print("hloom_plugins.backends.cpu.compiler" in sys.modules)
    """
    assert [python(code).stdout.split() for _ in range(2)] == [
        ["903.0", "True"],
        ["903.0", "False"],
    ]


def test_a_warning_is_given_each_time(tmp_path):
    scale = "def scale(module): hloom.warn('look out')"
    (tmp_path / "warning.py").write_text(PLUGIN.partition("def scale")[0] + scale)
    options = {"config": {"passes": ["scale"]}, "plugins": [tmp_path / "warning.py"]}
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="look out"):
            assert not hits(**options)
    assert [hits(), hits()] == [False, True]
