"""What the stored datasets hold, and how their loaders are built. Add to this; never change it."""

import numpy as np

from shardline.pipeline import Dataset, Field, Loader
from shardline.pipeline.transforms import Flip, RandomCrop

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
