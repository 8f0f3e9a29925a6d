import ast
import configparser
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT

MAY_IMPORT = {
    "pipeline": set(),
    "preprocess": {"pipeline"},
    "training": {"pipeline"},
    "tools": {"pipeline", "preprocess", "training"},
}


def test_the_wheel_holds_every_module_and_both_commands(tmp_path):
    source = tmp_path / "source"
    for folder in MAY_IMPORT:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"shardline/{path.relative_to(source).as_posix()}"
        for path in source.glob("*/**/*")
        if path.suffix in (".py", ".typed", ".txt")
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        entry_points = configparser.ConfigParser()
        entry_points.read_string(wheel.read(next(n for n in names if "entry_points" in n)).decode())
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert set(entry_points["console_scripts"]) == {"shardline", "pack-shards"}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_one_way(folder):
    imported = {
        node.module.split(".")[0]
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.level == len(path.relative_to(ROOT).parts)
    }
    assert imported == MAY_IMPORT[folder]


def test_the_native_loader_needs_neither_dali_nor_webdataset(crops):
    script = f"""
import sys
sys.modules.update(nvidia=None, webdataset=None, duckdb=None)
from shardline.pipeline import Dataset, Loader
assert len(list(Loader(Dataset({str(crops)!r}), 100))) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
