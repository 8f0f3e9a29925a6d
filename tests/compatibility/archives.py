"""Find the releases' archives, and compare what they give with what was recorded."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

_FOLDER = Path(os.environ.get("STORED_ARCHIVES") or Path(__file__).parent).resolve()
ARCHIVES = sorted(_FOLDER.glob("*.tar.xz"))


def since(*release):
    """By name, so that an archive which lacks something fails its test."""
    return [path for path in ARCHIVES if tuple(map(int, path.name.split(".")[:2])) >= release]


def needs(module, extra):
    return pytest.mark.skipif(not find_spec(module), reason=f"the extra {extra} is not installed")


def assert_same(found, stored, where=""):
    """Floats may differ as they do between CPUs, and a dict may have gained keys."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert_same(found[name], value, f"{where}/{name}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), where
        for number, value in enumerate(stored):
            assert_same(found[number], value, f"{where}/{number}")
    elif isinstance(stored, float):
        assert found == pytest.approx(stored, rel=1e-3, abs=1e-5, nan_ok=True), where
    else:
        assert found == stored, where
