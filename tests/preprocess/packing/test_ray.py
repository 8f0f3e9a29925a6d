import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import pytest

from shardline.pipeline import Dataset, ShardlineError
from shardline.preprocess.packing import ray_engine
from tests.servers import isolated
from tests.support import ROOT, cli, folder_bytes, image_file, picture

# Two nodes. Then each command is run with the cluster's address, and its output reported.
CLUSTER = """
import json, os, sys
from pathlib import Path
from click.testing import CliRunner
from ray.cluster_utils import Cluster
from shardline.preprocess.packing.packer import PackOptions, pack
from shardline import preprocess
from shardline.tools.cli import main
from tests.preprocess.packing.gpu_counts import GpuCounts

cluster = Cluster()
options = dict(num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=80 << 20)
options["include_log_monitor"] = False
cluster.add_node(include_dashboard=False, no_monitor=True, **options)
cluster.add_node(num_gpus=1, **options)  # Ray takes our word for it.
os.environ["RAY_ADDRESS"] = cluster.address
results = [CliRunner().invoke(main, c, catch_exceptions=False) for c in json.loads(sys.argv[1])]
for device in ("cpu", "auto"):
    job = GpuCounts(range(2), {"layout": "counts"}, device)
    pack(job, Path(os.environ["HOME"]) / device, PackOptions(engine="ray"))
for engine in ("ray", "local"):
    out = Path.home() / f"{engine}-function"
    preprocess.pack(lambda n: {"n": n}, range(9), out, workers=1, engine=engine)
print(json.dumps([[(r.exit_code, r.stderr) for r in results], len(cluster.list_all_nodes())]))
cluster.shutdown()
"""


def test_without_ray_the_message_has_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_engine, "find_spec", lambda name: None)
    command = ["pack", "synth-stereo", "--count", 1, "--size", "16x32", "--out", tmp_path / "d"]
    assert 'pip install "ray' in cli(*command, "--engine", "ray", status=1).output


def test_a_task_asks_for_a_gpu_only_if_it_would_use_one(caplog):
    gpus = ray_engine._gpus_of_a_task
    assert [gpus(device, 8) for device in ("cpu", "auto", "cuda")] == [0, 1, 1]
    assert not caplog.text
    assert [gpus(device, 0) for device in ("cpu", "auto", "cuda")] == [0, 0, 1]
    assert "wait until one joins" in caplog.text
    with pytest.raises(ShardlineError, match="--device cuda, not cuda:1"):
        gpus("cuda:1", 8)


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
def test_two_nodes_give_the_bytes_of_one_process(tmp_path):
    for number in range(60):
        (folder := tmp_path / "in" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(image_file(picture(number)) if number != 7 else b"")
    options = ["pack", "images", tmp_path / "in", "--shard-size", "20kB"]
    on_ray = [*options, "--engine", "ray", "--out"]
    commands = [[*on_ray, tmp_path / "ray"], [*on_ray, tmp_path / "strict", "--max-rejects", 0]]
    # Ray calls cloud metadata and statistics hosts whatever it is told, so it gets no network.
    command = isolated(
        [sys.executable, "-c", CLUSTER, json.dumps([list(map(str, c)) for c in commands])]
    )
    if command is None:
        pytest.skip("a network with nothing but loopback cannot be had here")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path.
        environment = os.environ | {
            "HOME": str(tmp_path),
            "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ["PYTHONPATH"], *sys.path]),
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=400
        )
    assert result.returncode == 0, result.stderr + result.stdout
    (packed, strict), nodes = json.loads(result.stdout.splitlines()[-1])
    assert (packed[0], nodes) == (0, 2), packed[1]
    assert (strict[0], "b/7.png" in strict[1]) == (1, True), strict[1]
    assert [Dataset(tmp_path / device)[0]["gpus"] for device in ("cpu", "auto")] == [0, 1]
    cli(*options, "--out", tmp_path / "local", "--workers", 1)
    assert folder_bytes(tmp_path / "ray") == folder_bytes(tmp_path / "local")
    assert folder_bytes(tmp_path / "ray-function") == folder_bytes(tmp_path / "local-function")
