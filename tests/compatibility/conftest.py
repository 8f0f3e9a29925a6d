import json
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.compatibility.archives")

from tests.compatibility.archives import ARCHIVES, since  # noqa: E402


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """Each archive is unpacked once, since copying is several times faster."""

    @cache
    def unpacked(path):
        with tarfile.open(path) as archive:
            archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
        return folder

    return unpacked


def _enter_copy(folder, copy, monkeypatch):
    shutil.copytree(folder, copy, copy_function=shutil.copyfile, dirs_exist_ok=True)
    monkeypatch.chdir(copy)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture(params=[pytest.param(path, id=path.name) for path in ARCHIVES])
def expected(request, unpacked, tmp_path, monkeypatch):
    """Puts a release's files into the working folder. Gives what that release made of them."""
    return _enter_copy(unpacked(request.param), tmp_path, monkeypatch)


@pytest.fixture(params=[pytest.param(path, id=path.name) for path in since(0, 2)])
def expected_0_2(request, unpacked, tmp_path, monkeypatch):
    """Likewise, for the releases from 0.2 on."""
    return _enter_copy(unpacked(request.param), tmp_path, monkeypatch)
