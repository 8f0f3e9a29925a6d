import shlex
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from shardline.pipeline.base.extras import install_command, missing_extra
from tests.support import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"dev"}))
def test_the_command_installs_an_extra_without_a_clone(extra):
    pip, install, *packages = shlex.split(install_command(extra).strip("`"))
    assert (pip, install) == ("pip", "install")
    declared = {Requirement(line.partition(";")[0]) for line in EXTRAS[extra]}
    assert set(map(Requirement, packages)) == declared


def test_a_clone_that_is_not_installed_installs_from_its_folder(monkeypatch):
    def requires(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", requires)
    said = str(missing_extra("Video needs PyAV", "video"))
    assert said == 'Video needs PyAV. Run `pip install ".[video]"` in Shardline\'s folder.'
