import ast
import configparser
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


def test_the_wheel_holds_every_module_and_both_commands(wheel):
    expected = {
        f"shardline/{path.relative_to(ROOT).as_posix()}"
        for folder in MAY_IMPORT
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".typed", ".txt", ".html", ".css", ".js")
    }
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        entry_points = configparser.ConfigParser()
        entry_points.read_string(
            archive.read(next(n for n in names if "entry_points" in n)).decode()
        )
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
