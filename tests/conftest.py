import shutil
import subprocess
import sys

import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session")
def crops(tmp_path_factory):
    """300 clean generated words."""
    from tests.support import cli

    out = tmp_path_factory.mktemp("crops") / "data"
    cli("pack", "synth-words", "--count", 300, "--clean", "--max-length", 5, "--out", out)
    return out


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from a copy, since building leaves files behind."""
    from tests.support import ROOT

    source = tmp_path_factory.mktemp("wheel") / "source"
    for folder in ("pipeline", "preprocess", "training", "tools"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    return next(source.parent.glob("*.whl"))
