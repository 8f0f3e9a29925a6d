"""Shardline's loaders, and the limit that the machine sets.

A contestant takes the crops, a storage and a thread count. It gives a function that yields one
epoch as pairs of images and crop numbers.
"""

import threading

import numba
import numpy as np

from shardline.pipeline import Dataset, Loader
from shardline.pipeline.transforms import Fit, Normalize

from .workload import BATCH_SIZE, MEAN, SIZE, STD


def native(crops, storage, threads, backend="native"):
    transforms = [Fit("image", SIZE), Normalize("image", MEAN, STD)]
    data = Dataset(crops.folder / storage)
    loader = Loader(data, BATCH_SIZE, workers=threads, transforms=transforms, backend=backend)
    return lambda: ((batch["image"], batch["index"]) for batch in loader)


def native_from_arrow(crops, storage, threads):
    return native(crops, "arrow", threads)


def dali_backend(crops, storage, threads):
    return native(crops, storage, threads, backend="dali")


@numba.njit(nogil=True)
def _gather(stored, numbers, out):
    for i in range(len(numbers)):
        source, target = stored[numbers[i]], out[i]
        for j in range(len(target)):
            target[j] = (np.float32(source[j]) - np.float32(MEAN)) * np.float32(1 / STD)


def limit(crops, storage, threads):
    """A bare gather-and-normalise from a mapped file into one buffer, with no labels.

    Each thread fills its own rows of the buffer for a whole epoch, and never waits for another.
    """
    path = crops.folder / "limit.bin"
    with path.open("wb") as file:
        file.writelines(crops.stored("raw"))
    stored = np.asarray(np.memmap(path, np.uint8, "r")).reshape(len(crops), -1)
    buffers = np.array_split(np.empty((BATCH_SIZE, stored.shape[1]), np.float32), threads)
    rng = np.random.default_rng(0)

    def fill(share, out):
        for start in range(0, len(share), len(out)):
            numbers = share[start : start + len(out)]
            _gather(stored, numbers, out)
            yield out[: len(numbers)].reshape(-1, *SIZE, 3).transpose(0, 3, 1, 2), numbers

    def epoch():
        return fill(rng.permutation(len(crops)), buffers[0])

    def timed_epoch():
        shares = np.array_split(rng.permutation(len(crops)), threads)
        running = [
            threading.Thread(target=list, args=(fill(share, out),))
            for share, out in zip(shares, buffers, strict=True)
        ]
        for thread in running:
            thread.start()
        for thread in running:
            thread.join()
        return ()

    epoch.timed = timed_epoch
    return epoch
