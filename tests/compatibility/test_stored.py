"""The datasets, views and loader states that a release has stored mean the same in later ones."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from shardline.pipeline import Dataset, Loader
from shardline.preprocess import pack
from shardline.preprocess.synth.settings import PRESETS, as_toml, read_settings
from tests.compatibility import contents
from tests.compatibility.archives import ARCHIVES, assert_same, needs
from tests.compatibility.contents import (
    DOCUMENTS,
    SAMPLES,
    SAMPLES_0_2,
    loaders,
    loaders_0_2,
    plain,
    two_loops,
    two_whole_loops,
)
from tests.compatibility.make_data import write_table
from tests.support import CONTAINERS, cli, cli_json, write

DATASETS = [(kind, container) for kind in SAMPLES for container in CONTAINERS]
VIDEOS = {"video": "video", "drive": "frames"}  # Each dataset's video field.
KINDS_0_2 = [
    pytest.param(kind, marks=[needs("av", "video")] * (kind in VIDEOS)) for kind in SAMPLES_0_2
]


def test_there_is_an_archive():
    assert ARCHIVES


@pytest.mark.parametrize(("kind", "container"), [*DATASETS, ("webdataset", "in-place")])
def test_a_dataset_has_its_values(expected, kind, container):
    name = f"{kind}-{container}"
    data, summary = Dataset(name), cli_json("info", name)
    assert (summary["kind"], summary["format"]) == (kind, container)
    assert data.fingerprint == expected["fingerprints"][name]
    assert cli_json("verify", name)["ok"]
    (batch,) = Loader(data, len(data), shuffle=False)
    for row, (found, sample) in enumerate(zip(data, SAMPLES[kind], strict=True)):
        assert found.keys() == sample.keys()
        for field, value in sample.items():
            for read in (found[field], batch[field][row]):
                if field == "jpeg":
                    np.testing.assert_allclose(np.asarray(read, int), value, atol=3)
                else:
                    np.testing.assert_array_equal(read, value)


@pytest.mark.parametrize("container", CONTAINERS)
def test_names_columns_rejects_and_commits(expected, container):
    assert Dataset(f"images-{container}").fields["label"].names == ("cat", "dog")
    corpus = Dataset(f"corpus-{container}")
    assert "".join(corpus.fields["tokens"].names[n] for n in corpus[1]["tokens"]) == DOCUMENTS[1]
    assert [s["cls"] for s in Dataset(f"webdataset-{container}").where("width >= 10")] == [1, 2]
    name = f"words-{container}"
    assert Dataset(name).column("_source").to_pylist()[5:7] == ["5.png", "../tuesday/6.png"]
    assert cli_json("info", name)["commits"] == 2
    assert "empty.png" in cli("rejects", name).stdout


def test_loader_states_continue_with_the_same_batches(expected):
    built = loaders(Path())
    for name, stored in expected["loaders"].items():
        built[name].load_state_dict(stored["state"])
        assert two_loops(built[name]) == stored["batches"], name


def assert_value(found, value, is_lossy=False):
    if not isinstance(value, np.ndarray):
        assert plain(found) == value
        return
    found = np.asarray(found)
    assert found.shape == value.shape
    if value.dtype.kind != "f":
        assert found.dtype == value.dtype
    np.testing.assert_allclose(found.astype(float), value, rtol=0, atol=6 if is_lossy else 0)


def assert_samples(name, samples, lossy="jpeg"):
    """One at a time, and in a batch."""
    assert cli_json("verify", name)["ok"]
    (batch,) = Loader(data := Dataset(name), len(data), shuffle=False)
    for row, (found, sample) in enumerate(zip(data, samples, strict=True)):
        assert found.keys() == sample.keys()
        for field, value in sample.items():
            assert_value(found[field], value, field == lossy)
            has_value = batch.get(f"_has_{field}")
            if has_value is not None:
                assert has_value[row] == (value is not None)
            if has_value is None or value is not None:
                assert_value(batch[field][row], value, field == lossy)


@pytest.mark.parametrize("kind", KINDS_0_2)
def test_a_dataset_of_a_later_kind_has_its_values(expected_0_2, kind):
    for container in [*CONTAINERS, *["in-place"] * (kind == "uneven")]:
        name = f"{kind}-{container}"
        assert cli_json("info", name)["format"] == container
        assert Dataset(name).fingerprint == expected_0_2["fingerprints"][name]
        assert_samples(name, SAMPLES_0_2[kind], VIDEOS.get(kind, "jpeg"))


@needs("av", "video")
@pytest.mark.parametrize(("kind", "field"), VIDEOS.items())
def test_each_frame_of_a_video_is_found_through_the_index(expected_0_2, kind, field):
    frames = np.concatenate([sample[field] for sample in SAMPLES_0_2[kind]])
    for container in CONTAINERS:
        steps = Dataset(f"{kind}-{container}").windows(offsets={field: [0]})
        for step, frame in zip(steps, frames, strict=True):
            assert_value(step[field], frame[None], is_lossy=True)


def test_generated_pairs_have_their_values(expected_0_2):
    (sample,) = Dataset("generated")
    assert_same(plain({name: x[::4, ::4] for name, x in sample.items()}), expected_0_2["generated"])
    assert cli_json("verify", "generated")["ok"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_later_names_conditions_and_rejects(expected_0_2, container):
    def sources(kind, condition):
        return Dataset(f"{kind}-{container}").where(condition).column("_source").to_pylist()

    assert sources("gaps", "depth IS NULL") == ["item 1", "item 3"]
    assert sources("gaps", "(meta->>'city') = 'two'") == ["item 2"]
    assert sources("grown", "text IS NULL") == ["item 0"]
    assert Dataset(f"grown-{container}").fields["label"].names == ("a", "b", "c")
    assert [s["caption"] for s in Dataset(f"table-{container}").split("test")] == ["two"]
    assert "unreadable" in cli("rejects", f"function-{container}").stdout


@pytest.mark.parametrize("container", CONTAINERS)
def test_writer_appends(expected_0_2, container):
    for kind, make in {"gaps": contents.with_gaps, "exact": contents.exact}.items():
        write(name := f"{kind}-{container}", [make(5)], append=True)
        assert_samples(name, [*SAMPLES_0_2[kind], make(5)])


@needs("av", "video")
def test_writer_appends_video(expected_0_2):
    write("video-arrow", [new := {"video": contents.film([7, 2])}], append=True)
    assert_samples("video-arrow", [*SAMPLES_0_2["video"], new], "video")


@pytest.mark.parametrize("container", CONTAINERS)
def test_pack_appends_only_the_inputs_that_are_new(expected_0_2, container):
    pack(
        contents.call, contents.CALLS, name := f"function-{container}", 0, None, True, max_rejects=1
    )
    assert_samples(name, [*SAMPLES_0_2["function"], *contents.call(contents.CALLS[5])])


def test_a_table_is_appended(expected_0_2):
    write_table("more/val.parquet", [row := contents.table_row(3)])
    cli("pack", "table", "more", "--append", "--workers", 0, "--out", name := "table-webdataset")
    assert_samples(name, [*SAMPLES_0_2["table"], row])


def test_an_interrupted_overwrite_opens_and_is_finished_by_an_append(expected_0_2):
    assert list(Path("swapped").glob("shardline-swap-*"))
    assert_samples("swapped", SAMPLES_0_2["grown"][:2])
    write("swapped", [new := contents.grown(3)], append=True)
    assert_samples("swapped", [*SAMPLES_0_2["grown"][:2], new])
    assert not list(Path("swapped").glob("shardline-swap-*"))


def test_saved_views_have_their_samples_even_after_an_append(expected_0_2):
    built = contents.views(Path())
    write("grown-arrow", [contents.grown(3)], append=True)
    for name, stored in expected_0_2["views"].items():
        view = Dataset(f"views/{name}")
        assert view.fingerprint == built[name].fingerprint == stored["fingerprint"], name
        assert len(view) == stored["length"], name
        assert contents.some_of(view) == stored["samples"], name


def test_later_loader_states_continue_with_the_same_batches(expected_0_2):
    builders = loaders_0_2(Path())
    for name, stored in expected_0_2["loaders_0_2"].items():
        (loader := builders[name]()).load_state_dict(stored["state"])
        assert_same(two_whole_loops(loader), stored["batches"], name)


def test_a_generators_settings_are_read(expected_0_2):
    for preset, stored in expected_0_2["synth_settings"].items():
        settings = read_settings(Path(f"settings/{preset}.toml"), PRESETS[preset])
        assert settings != PRESETS[preset]
        found = tomllib.loads(as_toml(settings))
        assert_same(found, {table: stored[table] for table in ("text", "look")}, preset)
