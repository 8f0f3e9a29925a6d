import json
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from shardline.pipeline import Dataset, Loader, ShardlineError
from shardline.pipeline.dataset import view_of
from shardline.pipeline.loader import plan_of
from shardline.pipeline.loading.downloads import start_downloads
from shardline.pipeline.remote import retries, services
from shardline.pipeline.remote.urls import Url
from shardline.training.base.holdout import holdout_in_few_shards
from tests.support import BACKENDS, cli, cli_json, picture, wait_until, words, write

SHARDS, EACH = 32, 12
SHARD_BYTES = EACH * 4608 + 1024


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    samples = [{"image": picture(n, 20, 48), "number": n} for n in range(SHARDS * EACH)]
    return write(tmp_path_factory.mktemp("remote") / "d", samples, shard_size=SHARD_BYTES)


@pytest.fixture
def url(packed, web):
    shutil.copytree(packed, web.folder / "d")
    return f"{web.url}/d"


def numbers(loader):
    return [number for batch in loader for number in batch["number"][batch["index"] >= 0].tolist()]


def cached_bytes(cache):
    sizes = 0
    for path in cache.glob("files-*/*"):
        try:
            sizes += path.stat().st_size * path.is_file()
        except FileNotFoundError:
            continue
    return sizes


def quarter(packed):
    return view_of(Dataset(packed)).store.manifest.size // 4


def test_info_reads_only_the_manifest(url, web, packed):
    assert cli_json("info", url)["shards"] == SHARDS
    assert Dataset(url).fingerprint == Dataset(packed).fingerprint
    assert set(web.requests) == {"d/manifest.json"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_epoch_has_each_sample_once_and_the_next_job_downloads_nothing(url, web, backend):
    found = list(Loader(Dataset(url), 16, backend=backend))
    assert np.array_equal(found[3]["image"][5], picture(found[3]["number"][5].item(), 20, 48))
    assert numbers(found) != sorted(numbers(found)) == list(range(SHARDS * EACH))
    assert numbers(Loader(Dataset(url), 16)) == numbers(found)
    assert list(web.downloads().values()) == [1] * SHARDS


def test_views_read_only_the_indexes(url, web):
    assert len(Dataset(url).where("number < 30").holdout(0.5)[0]) > 0
    assert not web.downloads()
    assert sorted(numbers(Loader(Dataset(url).where("number % 100 = 0"), 3))) == [0, 100, 200, 300]
    assert len(web.downloads()) == 4


def test_batches_come_before_the_download_ends_and_a_break_leaves_nothing(url, web, cache):
    loader = Loader(Dataset(url), 4)
    last = plan_of(loader).samples(0, SHARDS * EACH - 4)[0] // EACH
    web.faults[f"d/shard-{last:06d}.tar"] = [0.3]
    for batch in loader:
        assert len(batch["index"]) == 4
        assert not (
            cache / "files-v1" / view_of(loader.data).store.manifest.shards[last].files["data"].hash
        ).exists()
        break
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("shardline")]
    assert not list(cache.rglob("*.partial"))


def test_a_download_that_is_answered_late_does_not_bring_back_its_file(url, web, tmp_path):
    web.faults["d/shard-000000.tar"], path = ["stall"], tmp_path / "download"
    with ThreadPoolExecutor() as threads:
        download = threads.submit(Url(f"{url}/shard-000000.tar").download, path)
        wait_until(lambda: web.requests["d/shard-000000.tar"])
        path.unlink(missing_ok=True)
        web.released.set()
    assert isinstance(download.exception(), FileNotFoundError)
    assert not path.exists()


def test_three_epochs_stay_within_a_quarter_and_fetch_each_shard_about_once(
    url, web, cache, packed
):
    data, most = Dataset(url, cache_size=quarter(packed)), 0
    loader = Loader(data, 4)
    for _ in range(3):
        seen = []
        for batch in loader:
            seen += batch["number"].tolist()
            with view_of(data).store.cache._locked(
                "room"
            ):  # Or a file and its successor might both count.
                most = max(most, cached_bytes(cache))
            with view_of(data).store._lock:
                assert view_of(data).store._is_mapped.sum() <= SHARDS // 4
        assert sorted(seen) == list(range(SHARDS * EACH))
    assert quarter(packed) / 2 < most <= quarter(packed)
    assert sum(web.downloads().values()) <= 3 * SHARDS * 1.2


def test_each_machine_fetches_little_more_than_its_share(url, web, tmp_path):
    seen = []
    for rank in range(4):
        web.replies.clear()
        data = Dataset(url, cache_dir=tmp_path / f"cache-{rank}")
        seen += numbers(Loader(data, 4, rank=rank, world_size=4))
        assert sum(web.downloads().values()) <= SHARDS // 4 + 1
    assert sorted(seen) == list(range(SHARDS * EACH))


def test_a_state_keeps_its_order_on_other_ranks_caches_and_places(url, packed):
    pair = [Loader(Dataset(url), 4, rank=rank, world_size=2) for rank in range(2)]
    for loader in pair:
        next(iter(loader))
    state = json.loads(json.dumps(pair[0].state_dict()))
    expected = [
        torch.stack([a["index"], b["index"]], 1).flatten().tolist()
        for a, b in zip(*pair, strict=True)
    ]
    for data in (Dataset(packed), Dataset(url, cache_size="1MB")):
        resumed = Loader(data, 8)
        resumed.load_state_dict(state)
        assert [batch["index"].tolist() for batch in resumed] == expected
    with pytest.raises(ShardlineError, match="blocks"):
        Loader(Dataset(packed), 8, blocks=()).load_state_dict(state)


def test_a_cache_that_is_too_small_says_so_at_once(url, web, packed):
    with pytest.raises(ShardlineError, match="SHARDLINE_CACHE_SIZE"):
        Dataset(url, cache_size="20kB", fetch="shards")[0]
    with pytest.raises(ShardlineError, match="32 whole shards at a time"):
        list(Loader(Dataset(url, cache_size=quarter(packed), fetch="shards"), 4, blocks=()))
    assert not web.downloads()
    assert len(numbers(Loader(Dataset(url, cache_size="70kB"), 4))) == SHARDS * EACH


def test_jobs_share_a_cache_and_evict_only_its_own_files(url, cache, packed):
    (cache / "files-v1").mkdir(parents=True)
    others = [cache / ("a" * 32), cache / "files-v1" / "notes.txt"]
    for path in others:
        path.write_text("mine")

    def epoch(seed):
        return sorted(numbers(Loader(Dataset(url, cache_size=quarter(packed)), 8, seed=seed)))

    with ThreadPoolExecutor(3) as jobs:
        assert list(jobs.map(epoch, range(3))) == [list(range(SHARDS * EACH))] * 3
    assert [path.read_text() for path in others] == ["mine"] * 2
    assert cached_bytes(cache) <= quarter(packed) + 4


def test_two_shards_with_one_name_are_kept_apart(web):
    for name in "ab":
        write(web.folder / name, [{"text": name}])
    assert [Dataset(f"{web.url}/{name}")[0]["text"] for name in "ab"] == ["a", "b"]


@pytest.mark.parametrize("fault", ["cut", "corrupt", 503, 429, 5.0])
@pytest.mark.parametrize("name", ["shard-000001.tar", "shard-000001.meta", "manifest.json"])
@pytest.mark.parametrize("fetch", ["ranges", "shards"])
def test_a_passing_fault_is_retried(url, web, cache, monkeypatch, name, fault, fetch):
    monkeypatch.setattr(retries, "SILENCE", 0.3 if fault == 5.0 else 60)
    web.faults[f"d/{name}"] = [fault]
    assert np.array_equal(Dataset(url, fetch=fetch)[EACH]["image"], picture(EACH, 20, 48))
    assert web.requests[f"d/{name}"] >= 2
    assert not list(cache.rglob("*.partial"))


@pytest.mark.parametrize(
    ("fault", "cause", "requests"),
    [
        ("cut", "Payload", range(2, 99)),
        ("corrupt", "checksum is wrong", range(3, 7)),
        (500, "500", range(2, 99)),
        (403, "403", [1]),
        (404, "missing", [1]),
    ],
)
@pytest.mark.parametrize("fetch", ["ranges", "shards"])
def test_a_lasting_fault_names_the_url_and_no_credential(
    url, web, cache, caplog, fault, cause, requests, fetch
):
    web.faults["d/shard-000000.tar"] = [fault] * 99
    options = {"fetch": fetch, "patience": 0.1}
    data = Dataset(url.replace("//", "//me:hunter2@") + "?signature=hunter3", **options)
    with caplog.at_level(logging.WARNING), pytest.raises(ShardlineError, match=cause) as raised:
        data[0]
    assert f"{url}/shard-000000.tar" in str(raised.value)
    told = [repr(data), caplog.text, *traceback.format_exception(raised.value)]
    assert not any("hunter" in text for text in told)
    assert web.requests["d/shard-000000.tar"] in requests
    assert all(path.endswith("?signature=hunter3") and login for path, login in web.seen)
    assert cached_bytes(cache) < SHARD_BYTES / 2


@pytest.mark.parametrize(
    "name", ["s3://KEY:a/hunter@b/d", "https://me:a?hunter@127.0.0.1/d", "s3://KEY:hunter@b/d"]
)
def test_a_key_in_a_url_is_refused_and_not_shown(name):
    assert "hunter" not in cli("info", name, status=1).output


def test_no_file_of_a_run_holds_a_credential(web, tmp_path, monkeypatch):
    write(tmp_path / "d", words(9))
    secret = web.url.replace("//", "//me:hunter2@") + "/d?signature=hunter3"
    command = ["train", "ocr", f"--data={secret}", "--val", secret, "--steps", "1", "--run"]
    monkeypatch.setattr(sys, "argv", ["shardline", *command])
    cli(*command, tmp_path / "run", "--set=channels=4", "--set=threads=1")
    assert not any(b"hunter" in path.read_bytes() for path in (tmp_path / "run").rglob("*.*"))
    refusal = cli(*command, secret, status=1).output
    assert ("cannot hold a run" in refusal, "hunter" in refusal) == (True, False)
    with pytest.raises(ShardlineError, match="must be a local path"):
        write("s3://bucket/d", words(1))


@pytest.mark.parametrize("weights", [None, [9, 1]])
def test_local_data_mixes_with_more_remote_data_than_the_cache_holds(url, web, packed, weights):
    parts = [Dataset(url, cache_size=quarter(packed)), Dataset(packed).take(range(40))]
    assert len(numbers(Loader(Dataset.mix(parts, weights), 8))) == SHARDS * EACH + 40
    assert sum(web.downloads().values()) <= SHARDS * 1.3


def test_no_shard_is_fetched_early_in_place_of_one_that_is_in_use(url, packed, monkeypatch):
    parts = [Dataset(url, cache_size=quarter(packed)), Dataset(packed).take(range(40))]
    plan = plan_of(Loader(Dataset.mix(parts, [9, 1]), 8))
    monkeypatch.setattr(plan.view.store, "download", lambda *_: None)
    shards = plan.view.shards(plan.order.samples(0, np.arange(len(plan.view))))
    with closing(start_downloads(plan, 0, plan.starts(), check=False)) as downloads:
        for start in plan.starts():
            downloads.advance(range(start, start + 1))
            unfinished = set(shards[max(0, start - 8) :].tolist()) & set(range(SHARDS))
            assert len(downloads._asked & unfinished) <= SHARDS // 4
    assert len(downloads._asked) == SHARDS


def test_a_holdout_of_remote_data_is_in_few_shards_and_nowhere_in_the_rest(url):
    data = Dataset(url)
    rest, held = holdout_in_few_shards(Dataset.mix([data, data.where("number > 99")]), 0.05)
    numbers = [set(side.column("number").to_pylist()) for side in (rest, held)]
    assert not numbers[0] & numbers[1]
    assert 4 <= len({number // EACH for number in numbers[1]}) <= 8


def test_a_killed_download_blocks_nobody(url, web, cache):
    web.faults["d/shard-000000.tar"] = ["hold"]
    script = f"from shardline.pipeline import Dataset; Dataset({url!r}, fetch='shards')[0]"
    job = subprocess.Popen([sys.executable, "-c", script])
    wait_until(lambda: web.requests["d/shard-000000.tar"], job)
    with ThreadPoolExecutor(1) as other:
        waiting = other.submit(lambda: Dataset(url, cache_size="70kB", fetch="shards")[EACH])
        time.sleep(0.3)
        assert not waiting.done()  # There is room for only one.
        job.kill()
        job.wait()
        assert waiting.result()["number"] == EACH
    assert Dataset(url, fetch="shards")[0]["number"] == 0
    assert not list(cache.rglob("*.partial"))


def test_commands_take_a_url(url, web, tmp_path):
    assert cli_json("head", url)[0]["number"] == 0
    assert cli_json("stats", url, "--against", url)["samples"] == SHARDS * EACH
    assert cli_json("rejects", url) == []
    cli("show", url, "--out", tmp_path / "sheet.png")
    assert cli_json("verify", url)["ok"]
    web.faults["d/shard-000002.tar"] = ["corrupt"]
    assert cli_json("verify", url, status=1)["damage"][0]["file"] == "shard-000002.tar"
    assert "is not a dataset" in cli("info", f"{url}/nothing", status=1).output
    assert "nor an s3" in cli("info", "ftp://127.0.0.1/d", status=1).output


@pytest.mark.skipif(sys.platform == "win32", reason="has no such limit")
def test_thousands_of_shards_work_with_few_open_files(web, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # Writing them is not the point.
    write(web.folder / "d", [{"n": n} for n in range(1500)], shard_size=1, format="arrow")
    script = f"""
import resource
from shardline.pipeline import Dataset, Loader
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
for data, count in [(Dataset({str(web.folder / "d")!r}), 1500), (Dataset("{web.url}/d"), 150)]:
    batches = list(Loader(data.take(range(count)).where("n >= 0"), 500))
    assert sorted(n for batch in batches for n in batch["n"].tolist()) == list(range(count))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setattr(services, "_services", {})
    monkeypatch.setattr(services, "find_spec", lambda name: None)
    for scheme, package in {"s3": "s3fs", "gs": "gcsfs", "hf": "hub", "https": "aiohttp"}.items():
        with pytest.raises(ShardlineError, match=f"pip install .*{package}"):
            Dataset(f"{scheme}://127.0.0.1/d")


def test_a_remote_manifest_cannot_name_local_files(packed, web):
    cli("pack", "webdataset", packed / "shard-000000.tar", "--in-place", "--out", web.folder / "i")
    with pytest.raises(ShardlineError, match="leads outside"):
        Dataset(f"{web.url}/i")


@pytest.mark.skipif(sys.platform == "win32", reason="there is no madvise")
def test_data_larger_than_memory_is_announced_to_the_disk(packed, monkeypatch):
    from shardline.pipeline.loading import readers
    from shardline.pipeline.store import paging

    announced = Counter()

    def announce(addresses, sizes):
        paging.announce(addresses, sizes)
        announced.update(sizes.tolist())

    expected = numbers(Loader(Dataset(packed), 16))
    monkeypatch.setattr(readers, "announce", announce)
    monkeypatch.setattr(paging, "_memory", lambda: 1 << 20)
    assert numbers(Loader(Dataset(packed), 16, workers=0)) == expected
    assert announced == {20 * 48 * 3: SHARDS * EACH}


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no huge pages"
)
@pytest.mark.parametrize(("memory", "is_advised"), [(1 << 40, True), (1 << 20, False)])
def test_only_data_that_fits_in_memory_is_read_in_large_pieces(
    packed, tmp_path, monkeypatch, memory, is_advised
):
    monkeypatch.setattr("shardline.pipeline.store.paging._memory", lambda: memory)
    data = Dataset(shutil.copytree(packed, tmp_path / "own"))
    data[0]
    mapping = Path("/proc/self/smaps").read_text().split(f"{tmp_path}/own/shard-000000.tar")[1]
    assert ("hg" in mapping.split("VmFlags:")[1].splitlines()[0].split()) == is_advised


def test_a_shard_that_was_fetched_ahead_outlasts_those_that_are_mapped(url, web, packed):
    data = Dataset(url, cache_size=quarter(packed), fetch="shards")
    store = view_of(data).store
    store.download(0)
    for number in range(1, 8):
        data[number * EACH]
    for number in range(8):
        store.keep_cached(number)
    for number in range(8, 12):
        store.download(number)
    data[0]
    assert web.downloads()["d/shard-000000.tar"] == 1
