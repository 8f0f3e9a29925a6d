import json
import subprocess
import sys

import pytest

from tests.servers import isolated
from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and mounts a small disk")


def crash(command):
    result = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


def test_every_rerun_after_a_kill_ends_as_a_clean_run(tmp_path, bucket):
    counts = crash(
        [sys.executable, "-m", "tests.crashes", tmp_path, "--kills", 3, "--bucket", bucket]
    )
    assert list(counts.values()) == [3] * 5


def test_every_rerun_after_a_full_disk_ends_as_a_clean_run(tmp_path):
    command = isolated([sys.executable, "-m", "tests.crashes", tmp_path, "--full-disks", 2])
    if command is None:
        pytest.skip("a namespace cannot be had here")
    assert list(crash(command).values()) == [2] * 4
