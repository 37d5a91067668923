import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "core/hloom": "hloom",
    "plugins/hloom_plugins": "hloom_plugins",
    "configs": "hloom_configs",
}
CLUTTER = shutil.ignore_patterns("__pycache__", "*.egg-info", "build")


def build_wheel(folder):
    code = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, capture_output=True)
    (wheel,) = (folder / "dist").glob("*.whl")
    return zipfile.ZipFile(wheel)


def test_the_wheel_holds_every_source_file_and_nothing_else(tmp_path):
    for folder in (*PACKAGES, "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=CLUTTER)
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(file, tmp_path)
    expected = {
        f"{package}/{file.relative_to(tmp_path / folder)}"
        for folder, package in PACKAGES.items()
        for file in (tmp_path / folder).rglob("*")
        if file.is_file()
    }
    with build_wheel(tmp_path) as wheel:
        names = wheel.namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert {"hloom/py.typed", "hloom_configs/cpu.yaml"} <= expected
    assert any(name.endswith("licenses/LICENSE") for name in names)


def test_the_example_plugin_is_found_once_installed(tmp_path):
    package = shutil.copytree(ROOT / "examples/reciprocal_plugin", tmp_path / "p", ignore=CLUTTER)
    with build_wheel(package) as wheel:
        wheel.extractall(tmp_path / "site")
    done = subprocess.run(
        [sys.executable, "-m", "hloom", "flags", "reciprocal", "--config", "p/reciprocal.yaml"],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert (
        "--reciprocal_min_reuse=8  (int; owner: reciprocal; source: p/reciprocal.yaml:7)"
        in done.stdout
    )


def test_starting_up_imports_no_heavy_library():
    code = "import sys, hloom.cli; hloom.Session(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"jax", "llvmlite", "loguru", "numpy"} & set(done.stdout.split())
