"""What the stored datasets hold, and how their loaders are built. Add to this; never change it."""

import random

import numpy as np

from shardline.pipeline import Dataset, Field, Loader
from shardline.pipeline.transforms import Flip, PadBatch, PerSample, RandomCrop

WORDS = ["one", "007", "two", "é漢", "ten", "net", "toe", "note"]
DOCUMENTS = ["to be or not to be\n" * 4, "bébé robot\n" * 4]
EPISODE_LENGTHS = [5, 9, 12]
CUSTOM_FIELDS = {
    "png": Field("image", encoding="png"),
    "jpeg": Field("image", encoding="jpeg"),
    "clip": Field("sequence", encoding="png"),
}


def ramp(number, height=8, width=16):
    """Smooth enough for JPEG, and unlike itself when mirrored or with its channels swapped."""
    rows, columns, channels = np.indices((height, width, 3))
    return (9 * number + 3 * rows + 2 * columns + 25 * channels).astype(np.uint8)


def word(number):
    return {"image": ramp(number), "text": WORDS[number]}


def pair(number):
    disparity = np.arange(128, dtype=np.float32).reshape(8, 16) / 32 + number
    disparity[0, 1] = np.nan
    return {"left": ramp(number), "right": ramp(number + 1), "disparity": disparity}


def episode(number):
    steps = np.arange(EPISODE_LENGTHS[number])
    return {
        "actions": (steps + number) % 3,
        "frames": np.stack([ramp(number + step) for step in steps]),
        "features": np.stack([steps / 4, steps % 3], axis=1).astype(np.float32),
    }


def document(number):
    characters = sorted(set("".join(DOCUMENTS)))
    return {"tokens": np.array([characters.index(each) for each in DOCUMENTS[number]])}


def labelled(number):
    return {"image": ramp(number, 4 + number, 6), "label": number // 2}


def tar_sample(number):
    return {
        "png": ramp(number),
        "cls": number,
        "npy": np.arange(number + 1, dtype=np.int16),
        "json": f'{{"width": {10 * number}}}',
    }


def custom(number):
    return {
        "png": ramp(number),
        "jpeg": ramp(number),
        "clip": np.stack([ramp(number), ramp(number + 1)]),
        "ragged": np.full((number, 2), number / 2, np.float16),
        "Odd name": WORDS[number],
        "blob": bytes(range(number)),
        "count": number - 2**40,
        "flag": number % 2 == 0,
    }


SAMPLES = {
    "words": [word(number) for number in range(8)],
    "stereo": [pair(number) for number in range(2)],
    "episodes": [episode(number) for number in range(3)],
    "corpus": [document(number) for number in range(2)],
    "images": [labelled(number) for number in range(4)],
    "webdataset": [tar_sample(number) for number in range(3)],
    "custom": [custom(number) for number in range(3)],
}


def loaders(folder):
    """One for each kind of order, and of view."""
    words, arrow, episodes = (
        Dataset(folder / name) for name in ("words-webdataset", "words-arrow", "episodes-arrow")
    )
    augment = [RandomCrop("image", 4), Flip("image")]
    return {
        "shuffle": Loader(words, 3, seed=5, transforms=augment),
        "in order": Loader(words.where("length(text) = 3"), 2, shuffle=False),
        "holdout": Loader(words.holdout(0.3, seed=1)[0], 2),
        "blocks": Loader(words, 3, blocks=(2, 1)),
        "replacement": Loader(words, 3, replacement=True),
        "weights": Loader(words, 3, weights=np.arange(8)),
        "mix": Loader(Dataset.mix([words, arrow], [3, 1]), 5),
        "windows": Loader(episodes.windows(4, 3), 3),
        "lanes": Loader(episodes.windows(2), 3, lanes=True),
    }


def two_loops(loader):
    """The rest of this epoch and the next, as JSON values."""
    names = ("index", "seed", "image", "actions")
    return [
        {name: batch[name].tolist() for name in names if name in batch}
        for _ in range(2)
        for batch in loader
    ]


# Since 0.2.

GAP_FIELDS = {
    "text": Field("text", optional=True),
    "score": Field("number", optional=True),
    "blob": Field("bytes", optional=True),
    "meta": Field("json", optional=True),
    "vector": Field("array", optional=True),
    "image": Field("image", encoding="png", optional=True),
    "clip": Field("sequence", encoding="png", optional=True),
    "depth": Field("array", encoding="png", optional=True),
}
EXACT_FIELDS = {name: Field("array", encoding="png") for name in ("depth", "rgba", "deep")}
LINES = ["one two", "ten", "a net on a toe", "to note", "we owe ten", "no", "two to one", "a tone"]
CALLS = [(number, WORDS[number]) for number in range(6)]


def depth(number):
    """Both bytes of each value matter."""
    return (np.arange(24).reshape(4, 6) * 2500 + number).astype(np.uint16)


def film(numbers):
    """A frame differs from the next by 9, which is more than a codec's error."""
    return np.stack([ramp(number, 16, 24) for number in numbers])


def with_gaps(number):
    """Sample 1 has no value at all, and each field is absent from one of the two after it."""
    whole = {
        "text": WORDS[number],
        "score": number / 4,
        "blob": bytes(range(number)),
        "meta": {"city": WORDS[number], "parts": [number, None, {"é": 0.5}]},
        "vector": np.arange(number + 1, dtype=np.int16),
        "image": ramp(number),
        "clip": np.stack([ramp(number), ramp(number + 1)]),
        "depth": depth(number),
    }
    absent = {1: list(whole), 2: list(whole)[::2], 3: list(whole)[1::2]}.get(number, [])
    return whole | dict.fromkeys(absent)


def exact(number):
    return {
        "depth": depth(number),
        "rgba": np.dstack([ramp(number), ramp(number + 3)[..., 0]]),
        "deep": np.dstack([depth(number + channel) for channel in range(3)]),
        "meta": [WORDS[number], {"number": number}],
    }


def grown(number):
    """An append of sample 2 makes the text optional, and adds a class."""
    return {"label": number % 3, "text": None if number == 2 else WORDS[number]}


def call(each):
    """For `pack`. Input 1 is skipped, 2 gives two samples, and 3 is rejected."""
    number, text = each
    if number == 3:
        raise ValueError("unreadable")
    for part in range({1: 0, 2: 2}.get(number, 1)):
        boxes = np.float32([[1, 1, 6, 5], [9, 2, 15, 7]])[: number % 3] + part
        yield {"image": ramp(number + part), "boxes": boxes, "text": text if number else None}


def table_row(number):
    return {
        "jpeg": ramp(number),
        "caption": None if number == 1 else WORDS[number],
        "count": number - 2**40,
        "vector": np.array([number, 0.5]),
        "meta": {"city": WORDS[number], "size": number},
    }


def uneven_tar_sample(number):
    return {"png": depth(number), "txt": None if number == 1 else WORDS[number]}


def line(number):
    """Each character is a patch of its own grey."""
    greys = np.repeat([ord(each) * 37 % 200 for each in LINES[number]], 12)
    image = greys[None, :, None] + ramp(0, 16, 1) // 2
    return {"image": image.astype(np.uint8), "text": LINES[number]}


def robot(number):
    """On smooth frames some gradients are only rounding errors, which Adam would magnify."""
    steps = np.arange(6 + number)
    frames = (film(steps).astype(int) ** 3 % 251).astype(np.uint8)
    state = np.stack([np.sin(steps + number), steps / 4], axis=1).astype(np.float32)
    return {
        "actions": state + np.float32([0.25, -0.5]) * (steps % 3)[:, None].astype(np.float32),
        "frames": frames,
        "wrist": 255 - frames[::-1],
        "state": state,
    }


def drive(number):
    """Every second frame of one half of a video."""
    numbers = np.arange(0, 6, 2) + 6 * number
    return {
        "actions": np.stack([numbers / 8, -numbers / 4], axis=1),
        "frames": film(numbers),
        "time": numbers / 10,
        "episode": numbers // 6,
    }


SAMPLES_0_2 = {
    "gaps": [with_gaps(number) for number in range(5)],
    "exact": [exact(number) for number in range(2)],
    "grown": [grown(number) for number in range(3)],
    "function": [sample for number in (0, 2, 4) for sample in call(CALLS[number])],
    "table": [table_row(number) for number in range(3)],
    "uneven": [uneven_tar_sample(number) for number in range(3)],
    "lines": [line(number) for number in range(8)],
    "robot": [robot(number) for number in range(3)],
    # Encoded by Shardline; kept with its B-frames and open groups; and kept with a rotation.
    "video": [{"video": x} for x in (film(range(6)), film(range(10)), film(range(3)))],
    "drive": [drive(number) for number in range(2)],
}


def views(folder):
    """One for each thing that a saved view describes."""
    words, lines, episodes, robots = (
        Dataset(folder / f"{name}-arrow") for name in ("words", "lines", "episodes", "robot")
    )
    columns = (
        words.with_column("score", np.linspace(0, 1, 8))
        .with_column("text", [*WORDS[:0:-1], None])
        .with_column("pair", np.arange(16, dtype=np.int16).reshape(8, 2))
        .with_column("ragged", [np.arange(number + 1) for number in range(8)])
        .with_column("meta", [{"number": number} for number in range(8)])
    )
    offsets = {"state": [-1, 0], "actions": range(3)}
    return {
        "chosen": words.take([6, 1, 3, 1]),
        "slice": words[2:5],
        "columns": columns.where("score > 0.3"),
        "mix": Dataset.mix([words.holdout(0.3)[0], Dataset(folder / "words-webdataset")], [3, 1]),
        "windows": episodes[1:].windows(4, 3, last="pad", previous=["actions"])[1:6],
        "offsets": robots.windows(offsets=offsets, stride=4),
        "relabelled": lines.with_column("text", LINES[::-1]).take([7, 0, 2, 3, 5, 4]),
        "runs": many_steps(folder).take(np.r_[0:400, 500:900]),
    }


def many_steps(folder):
    """Enough samples for several pools of buckets, and for positions to be stored as runs."""
    return Dataset.mix([Dataset(folder / "grown-arrow")] * 300)


def draw(sample):
    return {"drawn": np.array([random.random(), np.random.random()])}


def loaders_0_2(folder):
    """Each is built when it is called."""

    def data(name):
        return Dataset(folder / name)

    def pools():
        lengths = many_steps(folder)[:530].with_column("length", np.arange(530) * 37 % 101)
        return Loader(lengths, 4, bucket_by="length", fields=["length"])

    def buckets(view, **options):
        return Loader(view, 2, bucket_by="text", fields=["text"], **options)

    offsets = {"offsets": {"state": [-2, 0], "actions": range(4)}}
    vectors, pad = ["state", "actions"], [PadBatch("vector", multiple=2)]
    boxes = [RandomCrop("image", 6, boxes="boxes"), Flip("image", boxes="boxes")]
    return {
        "offsets": lambda: Loader(data("robot-arrow").windows(**offsets), 4, fields=vectors),
        "mix of offsets": lambda: Loader(
            Dataset.mix([data("robot-arrow").windows(**offsets, stride=n) for n in (2, 3)], [1, 2]),
            4,
            fields=vectors,
        ),
        "buckets by text": lambda: buckets(data("lines-arrow"), seed=3),
        "buckets by size": lambda: Loader(
            data("lines-arrow"), 2, bucket_by="image", fields=["text"]
        ),
        "buckets in pools": pools,
        "buckets in blocks": lambda: buckets(data("words-webdataset"), blocks=(2, 1)),
        "buckets of a mix": lambda: buckets(
            Dataset.mix([data("lines-arrow"), data("gaps-webdataset")], [1, 2])
        ),
        "second rank": lambda: buckets(data("lines-arrow")[:7], rank=1, world_size=2),
        "gaps": lambda: Loader(
            data("gaps-arrow"), 2, fields=["text", "score", "meta", "vector"], transforms=pad
        ),
        "weights in a column": lambda: Loader(
            data("views/columns"), 2, weights="score", fields=["score", "text"]
        ),
        "saved mix": lambda: Loader(data("views/mix"), 3, fields=["text"]),
        "boxes": lambda: Loader(data("function-arrow"), 2, transforms=boxes),
        "per sample": lambda: Loader(
            data("grown-arrow"), 2, transforms=[PerSample(draw)], workers=0
        ),
    }


def plain(value):
    """As JSON values."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def two_whole_loops(loader):
    return [plain(batch) for _ in range(2) for batch in loader]


def some_of(view):
    """All samples of a small view, and some from all over a large one."""
    return [plain(view[position]) for position in range(0, len(view), 1 + len(view) // 20)]
