"""The archive's datasets, saved views and loader states, written into the working folder."""

import io
import tarfile
import tomllib
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.pipeline import Dataset, Field
from shardline.pipeline.domains.disparity import encode_pfm
from shardline.preprocess import pack
from shardline.preprocess.synth.settings import PRESETS, as_toml, cleaned
from tests.compatibility import contents
from tests.compatibility.contents import (
    CUSTOM_FIELDS,
    DOCUMENTS,
    SAMPLES,
    SAMPLES_0_2,
    film,
    plain,
    two_loops,
    two_whole_loops,
)
from tests.support import CONTAINERS, cli, image_file, write


def store_data():
    """Gives what later releases must make of it."""
    _write_sources()
    _pack()
    _write_sources_0_2()
    for container in CONTAINERS:
        _pack_0_2(container)
    cli("pack", "webdataset", "uneven-tars", "--in-place", "--out", "uneven-in-place")
    cli("pack", "synth-stereo", "--count", 1, "--size", "32x64", "--out", "generated")
    _interrupt_an_overwrite()
    views = {name: _save_view(name, view) for name, view in contents.views(Path()).items()}
    return {
        "views": views,
        "loaders": {
            name: _break_off(loader, two_loops) for name, loader in contents.loaders(Path()).items()
        },
        "loaders_0_2": {
            name: _break_off(build(), two_whole_loops)
            for name, build in contents.loaders_0_2(Path()).items()
        },
        "generated": plain({name: x[::4, ::4] for name, x in Dataset("generated")[0].items()}),
        "synth_settings": {preset: _synth_settings(preset) for preset in ("street", "lines")},
        "fingerprints": {
            path.parent.name: Dataset(path.parent).fingerprint
            for path in sorted(Path().glob("*/manifest.json"))
        },
    }


def write_table(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    files = [image_file(row["jpeg"], "JPEG", quality=98, subsampling=0) for row in rows]
    rows = [plain(row) | {"jpeg": file} for row, file in zip(rows, files, strict=True)]
    pq.write_table(pa.Table.from_pylist(rows), path)


def _save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def _save_tar(name, samples):
    Path(name).parent.mkdir()
    with tarfile.open(name, "w") as tar:
        for number, members in enumerate(samples):
            for extension, content in members.items():
                entry = tarfile.TarInfo(f"{number}.{extension}")
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))


def _write_sources():
    for number, sample in enumerate(SAMPLES["words"]):
        day = "monday" if number < 6 else "tuesday"
        _save(f"sources/{day}/{number}.png", image_file(sample["image"]))
        _save(f"sources/{day}/{number}.txt", sample["text"].encode())
    _save("sources/monday/empty.png", b"")
    _save("sources/monday/empty.txt", b"lost")
    for number, sample in enumerate(SAMPLES["stereo"]):
        for side in ("left", "right"):
            _save(f"sources/stereo/{side}/{number}.png", image_file(sample[side]))
        _save(f"sources/stereo/disp/{number}.pfm", encode_pfm(sample["disparity"]))
    Path("sources/episodes").mkdir()
    for number, sample in enumerate(SAMPLES["episodes"]):
        np.savez(f"sources/episodes/{number}.npz", **sample)
    for number, text in enumerate(DOCUMENTS):
        _save(f"sources/corpus/{number}.txt", text.encode())
    for number, sample in enumerate(SAMPLES["images"]):
        name = ["cat", "dog"][sample["label"]]
        _save(f"sources/images/{name}/{number}.png", image_file(sample["image"]))
    _save_tar("tars/foreign.tar", map(_tar_members, SAMPLES["webdataset"]))


def _tar_members(sample):
    np.save(array := io.BytesIO(), sample["npy"])
    members = {"png": image_file(sample["png"]), "cls": b"%d" % sample["cls"]}
    return members | {"npy": array.getvalue(), "json": sample["json"].encode()}


def _pack():
    words = ["--size", "8x16", "--max-rejects", 1, "--shard-size", "5kB"]
    for container in CONTAINERS:
        for kind, *arguments in [
            ["words", "sources/monday", *words],
            ["words", "sources/tuesday", *words, "--append"],
            *([kind, f"sources/{kind}"] for kind in ("stereo", "episodes", "corpus", "images")),
            ["webdataset", "tars"],
        ]:
            out = f"{kind}-{container}"
            cli("pack", kind, *arguments, "--format", container, "--workers", 0, "--out", out)
        write(f"custom-{container}", SAMPLES["custom"], CUSTOM_FIELDS, format=container)
    cli("pack", "webdataset", "tars", "--in-place", "--out", "webdataset-in-place")


def _write_sources_0_2():
    from tests.videos import write_video  # The tests import this module, and may lack PyAV.

    write_table("sources/table/train.parquet", SAMPLES_0_2["table"][:2])
    write_table("sources/table/test.parquet", SAMPLES_0_2["table"][2:])
    members = [
        {"png": image_file(each["png"])} | ({"txt": each["txt"].encode()} if each["txt"] else {})
        for each in SAMPLES_0_2["uneven"]
    ]
    _save_tar("uneven-tars/foreign.tar", members)
    for number, sample in enumerate(SAMPLES_0_2["lines"]):
        _save(f"sources/lines/{number}.png", image_file(sample["image"]))
        _save(f"sources/lines/{number}.txt", sample["text"].encode())
    Path("sources/robot").mkdir()
    for number, sample in enumerate(SAMPLES_0_2["robot"]):
        np.savez(f"sources/robot/{number}.npz", **sample)

    groups = "keyint=4:min-keyint=4:bframes=3:b-adapt=0:scenecut=0:open-gop=1"
    codec = ("mp4", "libx264", {"qp": "4", "x264-params": groups})
    _, reordered, upright = (sample["video"] for sample in SAMPLES_0_2["video"])
    write_video(Path("sources/reordered"), codec, reordered)
    write_video(Path("sources/turned"), codec, np.rot90(upright, -1, (1, 2)).copy(), turn=(90,))
    log = [f"{n / 10},{n // 6},{n / 8},{-n / 4}\n" for n in range(12)]
    _save("sources/drive/run.csv", "".join(["time,episode,action_x,action_y\n", *log]).encode())
    write_video(Path("sources/drive/run"), codec, film(range(12)))


def _pack_0_2(container):
    def by_writer(name, samples, fields, **options):
        write(f"{name}-{container}", samples, fields, format=container, **options)

    by_writer("gaps", SAMPLES_0_2["gaps"], contents.GAP_FIELDS)
    by_writer("exact", SAMPLES_0_2["exact"], contents.EXACT_FIELDS)
    by_writer("grown", SAMPLES_0_2["grown"][:2], {"label": Field("number", names=("a", "b"))})
    wider = {"label": Field("number", names=("a", "b", "c")), "text": Field("text", optional=True)}
    by_writer("grown", SAMPLES_0_2["grown"][2:], wider, append=True)
    files = [{"video": f"sources/{name}.mp4"} for name in ("reordered", "turned")]
    video = {"video": Field("sequence", encoding="video")}
    by_writer("video", [SAMPLES_0_2["video"][0], *files], video)
    inputs = contents.CALLS[:5]
    pack(contents.call, inputs, f"function-{container}", 0, format=container, max_rejects=1)
    for name, *arguments in [
        ["table", "table", "sources/table/train.parquet"],
        ["table", "table", "sources/table/test.parquet", "--append"],
        ["uneven", "webdataset", "uneven-tars"],
        ["lines", "words", "sources/lines", "--size", 16],
        ["robot", "episodes", "sources/robot"],
        ["drive", "episodes", "sources/drive", "--rate", 5],
    ]:
        out = f"{name}-{container}"
        cli("pack", *arguments, "--format", container, "--workers", 0, "--out", out)


def _interrupt_an_overwrite():
    """Between its two manifests, where the new shards still have their interim names."""
    write("swapped", SAMPLES_0_2["grown"][:1])
    with (
        mock.patch("shardline.pipeline.format.staging.finish_swap", side_effect=SystemExit),
        suppress(SystemExit),
    ):
        write("swapped", SAMPLES_0_2["grown"][:2], overwrite=True)


def _save_view(name, view):
    view.save(f"views/{name}")
    return {"fingerprint": view.fingerprint, "length": len(view), "samples": contents.some_of(view)}


def _break_off(loader, go_on):
    list(loader)
    next(iter(loader))
    return {"state": loader.state_dict(), "batches": go_on(loader)}


def _synth_settings(preset):
    """Unlike the preset's own, so that ignoring the file would show."""
    text = as_toml(cleaned(PRESETS[preset]))
    _save(f"settings/{preset}.toml", text.encode())
    return tomllib.loads(text)
