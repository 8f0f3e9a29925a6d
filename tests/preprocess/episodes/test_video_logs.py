import json
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from shardline.pipeline import Dataset
from shardline.pipeline.domains.actions import dimension_names, frame_rate
from tests.preprocess.episodes.support import film, frame_numbers, manifest_of, save_video
from tests.preprocess.trees import put
from tests.support import cli
from tests.videos import write_video


def record(path, frames=10, **columns):
    """A log, and its video of 10 frames a second."""
    columns = {
        name: np.asarray(x).tolist() if isinstance(x, np.ndarray | range) else x
        for name, x in columns.items()
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if path.suffix == ".jsonl":
        put(path, "\n".join(map(json.dumps, rows)))
    elif path.suffix == ".csv":
        cells = (["" if x is None else f'"{x}"' for x in row.values()] for row in rows)
        put(path, "\n".join(map(",".join, [columns, *cells])))
    else:
        (pq.write_table if path.suffix == ".parquet" else pa.feather.write_feather)(
            pa.table(columns), path
        )
    return save_video(path.with_suffix(".mp4"), frames) if frames else None


def by_name(result, number=0):
    names = dimension_names(manifest_of(result), "actions")
    return dict(zip(names, result.data[number]["actions"].T.tolist(), strict=True))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".arrow"])
def test_a_row_for_each_frame(tree, packed, suffix):
    columns = {
        "steer": [0.5, -1, 0],
        "gas": [1, 1, 0],
        "reward": [0, 0, 2],
        "state": [[1, 2.5]] * 3,
    }
    frames = record(tree / f"a{suffix}", 3, time=[0, 0.11, 0.19], **columns)
    result = packed("episodes", tree)
    np.testing.assert_equal(result.data[0]["frames"], frames)
    assert by_name(result) == {"gas": [1, 1, 0], "steer": [0.5, -1, 0]}
    assert (result.values("reward"), result.values("state")) == ([[0, 0, 2]], [[[1, 2.5]] * 3])
    assert (frame_rate(manifest_of(result)), result.summary["unused_files"]) == (10, [])


def test_frames_are_counted_against_rows(tree, packed):
    for name, frames in {"same": 4, "spare": 5, "long": 6, "short": 3, "lost": 0}.items():
        record(tree / f"{name}.csv", frames, action=["up", "left", "up", "up"])
    put(tree / "scores.csv", "name,score\nsame,3")
    save_video(tree / "alone.mp4", 2)
    result = packed("episodes", tree, "--max-rejects", 3)
    assert result.values("actions") == [[1, 0, 1, 1]] * 2
    assert "(spare.csv), there is one frame more" in result.said
    assert "Unused recordings: alone.mp4" in result.said
    assert "long.mp4 has 6 frames, for 4 rows" in result.rejects["long.csv"]
    assert "short.mp4 has 3 frames, for 4 rows" in result.rejects["short.csv"]
    assert "a video is missing: lost.mp4" in result.rejects["lost.csv"]
    assert packed("episodes", tree / "same.mp4").column("steps") == [4]
    assert "a log is missing" in packed("episodes", tree / "alone.mp4", status=1).said


def test_drifting_times_are_refused_until_the_user_chooses(tree, packed):
    record(tree / "a.csv", time=np.arange(10) * 0.125, action=range(10))
    assert "step 3 is 0.075 s from its frame in a.mp4" in packed("episodes", tree, status=1).said
    assert packed("episodes", tree, "--time-key", "none").values("actions") == [list(range(10))]
    assert packed("episodes", tree, "--rate", 10).values("actions") == [
        [0, 1, 2, 2, 3, 4, 5, 6, 6, 7]
    ]


@pytest.mark.parametrize(
    ("name", "clock"),
    [
        ("time", lambda t: t),
        ("time_ms", lambda t: 1000 * t),
        ("timestamp", lambda t: t + 1.7e9),
        ("timestamp", lambda t: int((t + 1.7e9) * 1e9)),
        ("Time", lambda t: datetime.fromtimestamp(t + 1.7e9, UTC).isoformat()),
    ],
)
def test_a_faster_log_at_a_chosen_rate(tree, packed, name, clock):
    times = [clock(n / 50) for n in range(52)]
    record(tree / "a.jsonl", **{name: times}, x=range(52), dx=[1] * 52)
    assert by_name(packed("episodes", tree))["x"] == list(range(0, 50, 5))
    result = packed("episodes", tree, "--rate", 5)
    assert by_name(result) == {"dx": [10, 10, 10, 10, 12], "x": [0, 10, 20, 30, 40]}
    assert (frame_numbers(result.data[0]["frames"]), frame_rate(manifest_of(result))) == (
        [0, 2, 4, 6, 8],
        5,
    )


def test_times_of_a_type_of_their_own(tree, packed):
    times = pa.array(np.arange(20) * 50_000_001 + 17 * 10**17, pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"t": times, "action": range(20)}), tree / "a.parquet")
    save_video(tree / "a.mp4", 10)
    assert packed("episodes", tree).values("actions") == [list(range(0, 20, 2))]


def test_a_log_of_changes_holds_each_row(tree, packed):
    record(tree / "a.csv", time=[0.2, 0.3, 0.72], action=[0, 1, 2])
    result = packed("episodes", tree)
    assert result.values("actions") == [[0, 1, 1, 1, 1, 1, 2, 2]]
    assert (frame_numbers(result.data[0]["frames"])[0], "left out" in result.said) == (2, True)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.arange(100) / 50, "differ in length"),
        (np.arange(10 + 5) / 50, "differ in length"),
        (np.arange(7) / 10, "10 frames, for 7 rows"),
        (np.arange(50) * 20, "unless the column's name ends with ms"),
        ([0, 0.5, 0.4], "the times go back: see row 3"),
        ([0, None, 0.4], "a time is not a number"),
    ],
)
def test_times_that_do_not_fit_the_video(tree, packed, times, message):
    record(tree / "a.csv", time=times, action=[1] * len(times))
    assert message in packed("episodes", tree, status=1).said


def test_frame_numbers_and_flags(tree, packed):
    record(tree / "a.csv", frame=[2, 4, 5, 9], action=[3, 2, 1, 0], done=[None, 1, None, None])
    result = packed("episodes", tree)
    assert [frame_numbers(x["frames"]) for x in result.data] == [[2, 4], [5, 9]]
    assert result.values("actions") == [[3, 2], [1, 0]]


@pytest.mark.parametrize("first", [0, 1, 500])
def test_a_lost_row_shifts_no_action(tree, packed, first):
    kept = [0, 1, 3, 4]
    record(tree / "a.csv", 5, img_idx=np.add(kept, first), move=kept)
    result = packed("episodes", tree)
    assert [frame_numbers(result.data[0]["frames"])] == result.values("actions") == [kept]


def test_frame_numbers_that_may_count_from_0_or_1_get_a_note(tree, packed):
    record(tree / "a.csv", 4, frame=[1, 2, 3], action=[0, 1, 2])
    record(tree / "b.csv", 9, frame=[1, 2, 4], action=[0, 1, 2])
    said = packed("episodes", tree).said
    assert "(a.csv), the log's frame numbers start at 1" in said
    assert "(b.csv), the log's frame numbers pick" in said


def test_picked_frames_have_their_own_rate(tree, packed):
    record(tree / "a.csv", frame=range(0, 10, 2), action=range(5))
    assert frame_rate(manifest_of(packed("episodes", tree))) == 5
    result = packed("episodes", tree, "--rate", 2.5)
    assert frame_numbers(result.data[0]["frames"]) == [0, 4, 8]
    assert result.values("actions") == [[0, 2, 4]]


@pytest.mark.parametrize(
    "mark",
    [
        {"episode": [0] * 3 + [1] * 7},
        {"done": [None, None, 1] + [None] * 7},
        {"is_first": [1, 0, 0, 1] + [0] * 6},
    ],
)
@pytest.mark.parametrize("clock", [{}, {"time": np.arange(10) / 10}])
def test_episodes_and_rewards_survive_a_lower_rate(tree, packed, mark, clock):
    record(tree / "a.csv", action=range(10), reward=[0] * 9 + [5], **mark, **clock)
    result = packed("episodes", tree, "--rate", 5)
    assert result.values("actions") == [[0, 2], [4, 6, 8]]
    assert result.values("reward") == [[0, 0], [0, 0, 5]]


def test_a_movement_counts_when_it_is_made(tree, packed):
    record(tree / "a.csv", time=[0, 0.22, 0.26, 0.8], dx=[0, 3, 4, 1], gas=[0, 1, 1, 0])
    assert by_name(packed("episodes", tree))["dx"] == [0, 0, 7, 0, 0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(("clock", "options"), [("seconds", ()), ("at", ("--time-key", "at"))])
def test_times_are_no_action(tree, packed, clock, options):
    record(tree / "a.csv", 2, **{clock: [0, 0.1]}, steer=[0.5, 0], gas=[1, 0])
    assert list(by_name(packed("episodes", tree, *options))) == ["gas", "steer"]


def test_flags_that_are_words_are_refused(tree, packed):
    record(tree / "a.csv", 3, action=[0, 1, 2], done=["no", "no", "yes"])
    assert "a flag is not 0, 1, true or false" in packed("episodes", tree, status=1).said


def test_a_flag_among_events_ends_one_episode(tree, packed):
    record(tree / "a.csv", time=[0.1, 0.35], key=["w", "w"], event=["down", "up"], done=[None, 1])
    assert packed("episodes", tree).column("steps") == [4, 6]


def vpt(path, keys, buttons):
    keyboard = [{"keys": [f"key.keyboard.{key}" for key in held], "chars": ""} for held in keys]
    mouse = [{"x": 5.0, "dx": 1.5, "dy": 0.0, "buttons": held} for held in buttons]
    more = {
        "milli": [5, 70, 90],
        "inventory": [[{"type": "oak"}]] * 3,
        "stats": [{path.stem: 1}] * 3,
    }
    record(path, 3, keyboard=keyboard, mouse=mouse, **more)


def test_vpt_has_the_keys_of_all_episodes(tree, packed):
    vpt(tree / "a.jsonl", ["w", "wa", ""], [[0]] * 3)
    vpt(tree / "b.jsonl", ["", "", "s"], [[], [1], []])
    result = packed("episodes", tree)
    assert by_name(result, 1) == {
        "key.keyboard.a": [0, 0, 0],
        "key.keyboard.s": [0, 0, 1],
        "key.keyboard.w": [0, 0, 0],
        "mouse.buttons[0]": [0, 0, 0],
        "mouse.buttons[1]": [0, 1, 0],
        "mouse.dx": [1.5] * 3,
        "mouse.dy": [0, 0, 0],
    }
    assert by_name(result)["key.keyboard.w"] == [1, 1, 0]
    assert list(result.data.fields) == ["actions", "frames", "mouse.x", "milli"]
    assert (
        packed("episodes", tree / "b.jsonl", "--vocabulary", result.out).values("actions")
        == result.values("actions")[1:]
    )
    vpt(tree / "c.jsonl", ["a", "", ""], [[]] * 3)
    cli("pack", "episodes", tree / "c.jsonl", "--out", result.out, "--append", "--workers", 0)
    assert Dataset(result.out)[2]["actions"][0].tolist() == [1, 0, 0, 0, 0, 1.5, 0]


@pytest.mark.parametrize(
    ("column", "down", "up", "other"),
    [
        ("event", "down", "up", "move"),
        ("type", "KEY_PRESS", "keyup", "x"),
        ("pressed", True, False, None),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_events_become_held_keys(tree, packed, suffix, column, down, up, other):
    events = [
        (0.15, "shift", up, None),  # It was down before the recording.
        (0.2, "w", down, None),
        (0.3, "w", down, None),
        (0.41, None, other, 3),
        (0.45, None, other, 4),
        (0.5, "W", up, None),
        (0.62, "e", down, None),  # A tap between two frames.
        (0.66, "e", up, None),
        (0.75, "a", down, None),
    ]
    names = ["time", "key", column, "dx"]
    record(tree / f"a{suffix}", **dict(zip(names, zip(*events, strict=True), strict=True)))
    assert by_name(packed("episodes", tree)) == {
        "a": [0, 0, 0, 0, 0, 0, 0, 0, 1, 1],
        "dx": [0, 0, 0, 0, 7, 0, 0, 0, 0, 0],
        "e": [0, 0, 0, 0, 0, 0, 1, 0, 0, 0],
        "shift": [1, 1, 0, 0, 0, 0, 0, 0, 0, 0],
        "w": [0, 0, 1, 1, 1, 0, 0, 0, 0, 0],
    }
    put(keys := tree.parent / "keys.txt", "w\nspace")
    result = packed("episodes", tree, "--rate", 5, "--vocabulary", keys)
    assert by_name(result) == {"w": [0, 1, 1, 0, 0], "space": [0] * 5}
    assert "does not name: a, dx, e, shift" in result.said


def test_events_that_do_not_pair_up_are_pointed_out(tree, packed):
    record(tree / "a.csv", time=[0.1, 0.3], key=["w", "w"], event=["dwon", "up"])
    record(tree / "b.csv", time=[0.3, 0.1], key=["w", "w"], event=["up", "down"])
    said = packed("episodes", tree).said
    assert "(a.csv), an event names a key, but is neither" in said
    assert "(a.csv), a key is released before it is pressed" in said


def test_a_cut_matroska_file_is_a_reject(tree, packed):
    for name in "ab":
        record(tree / f"{name}.csv", 0, time=[0.1], key=["w"], event=["down"])
        save_video(tree / f"{name}.mkv", 30)
    put(tree / "b.mkv", (tree / "b.mkv").read_bytes()[:-500])
    result = packed("episodes", tree, "--max-rejects", 1)
    assert result.column("steps") == [30]
    assert "a video is cut off: b.mkv" in result.rejects["b.csv"]


@pytest.mark.parametrize("sizes_clusters", [True, False])
def test_a_cut_live_recording_is_a_reject_though_it_states_no_size(tree, packed, sizes_clusters):
    for name in ("whole", "padded", "in_a_block", "in_a_header"):
        record(tree / f"{name}.csv", 0, time=[0.1], key=["w"], event=["down"])
    whole = write_video(tree / "whole", "matroska", live="1").read_bytes()
    cluster = b"\x1f\x43\xb6\x75"
    if not sizes_clusters:  # As browsers write them.
        head, *parts = whole.split(cluster)
        whole = (cluster + b"\xff").join([head, *(x[9 - x[0].bit_length() :] for x in parts)])
    put(tree / "whole.mkv", whole)
    put(tree / "padded.mkv", whole + bytes(100))
    put(tree / "in_a_block.mkv", whole[:-5])
    put(tree / "in_a_header.mkv", whole + cluster[:2])
    result = packed("episodes", tree, "--max-rejects", 2)
    assert result.column("steps") == [30, 30]
    for name in ("in_a_block", "in_a_header"):
        assert f"a video is cut off: {name}.mkv" in result.rejects[f"{name}.csv"]


@pytest.mark.parametrize(
    ("sort", "cause"),
    [
        (("webm", "libvpx", {}), "vp8"),
        (("mp4", "libx264", {"x264-params": "interlaced=1"}), "interlaced"),
    ],
)
def test_the_cause_of_encoding_anew_is_named(tree, packed, sort, cause):
    record(tree / "a.csv", 0, action=range(30))
    write_video(tree / "a", sort)
    said = packed("episodes", tree).said
    assert f"the video is {cause}, so its packets cannot be kept" in said
    assert "The actions are in the column action." in said


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_numbers_never_become_names(tree, packed, suffix):
    record(tree / f"a{suffix}", 2, time=["0", "0.1"], action=["0.5", "-1"])
    record(tree / "b.csv", 2, action=[0.5, "#N/A"])
    result = packed("episodes", tree, "--max-rejects", 1)
    assert result.values("actions") == [[0.5, -1]]
    assert "action has '#N/A'" in result.rejects["b.csv"]


def test_events_on_a_clock_need_their_start(tree, packed):
    record(tree / "a.csv", time=[900.3, 900.5], key=["w", "w"], event=["down", "up"])
    assert "a clock's" in packed("episodes", tree, status=1).said
    record(
        tree / "a.csv", time=[900, 900.3, 900.5], key=["", "w", "w"], event=["start", "down", "up"]
    )
    assert by_name(packed("episodes", tree)) == {"w": [0, 0, 0, 1, 1, 0, 0, 0, 0, 0]}


def test_pictures_come_before_a_film_of_them(tree, packed):
    record(tree / "a.csv", 2, action=[0, 1])
    put(tree / "cover.png", film(1)[0])
    assert packed("episodes", tree).summary["layout"] == "a video and a log"
    put(tree / "other.png", film(2)[1])
    np.testing.assert_equal(packed("episodes", tree).data[0]["frames"], film(2))


def test_up_and_down_may_be_actions(tree, packed):
    record(
        tree / "a.csv", 3, time=[0, 0.1, 0.2], key=["w", "s", "a"], action=["up", "down", "left"]
    )
    assert packed("episodes", tree).values("actions") == [[2, 0, 1]]


def test_another_rate_is_pointed_out(tree, packed):
    record(tree / "a.csv", 4, action=[0, 1, 2, 3])
    first = packed("episodes", tree, "--rate", 5)
    assert first.values("actions") == [[0, 2]]
    record(tree / "b.csv", 2, action=[0, 1])
    said = cli("pack", "episodes", tree / "b.csv", "--out", first.out, "--append", "--workers", 0)
    assert "The dataset has 5 steps a second, and the new episodes 10" in said.stderr


@pytest.mark.parametrize("fault", ["NA", "#DIV/0!"])
def test_a_missing_class_does_not_make_the_others_names(tree, packed, fault):
    record(tree / "a.csv", 3, action=[1, fault, 0])
    assert f"action has {fault!r}" in packed("episodes", tree, status=1).said


def test_actions_with_leading_zeros_are_names(tree, packed):
    record(tree / "a.csv", 3, frame=["00", "01", "02"], action=["001", "01", "10"])
    assert packed("episodes", tree).values("actions") == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("suffix", "spelt"), [(".jsonl", str), (".parquet", Decimal)], ids=["quoted", "decimal"]
)
def test_whole_numbers_of_another_type(tree, packed, suffix, spelt):
    columns = {"time_ms": [0, 200], "gas": [1, 0], "steer": [-1, 2]}
    record(tree / f"a{suffix}", 4, **{name: list(map(spelt, x)) for name, x in columns.items()})
    assert by_name(packed("episodes", tree)) == {"gas": [1, 1, 0, 0], "steer": [-1, -1, 2, 2]}


def test_a_key_is_the_same_however_its_accent_is_stored(tree, packed):
    record(tree / "a.csv", 4, time=[0.1, 0.3], key=["e\u0301", "\xe9"], event=["down", "up"])
    assert by_name(packed("episodes", tree)) == {"\xe9": [0, 1, 1, 0]}
