"""The word workload: the same crops for every loader, and a check of what each delivers."""

import io

import numpy as np
from PIL import Image

from shardline.pipeline import Dataset, Field, Writer
from shardline.pipeline.images import fit_image
from shardline.preprocess.crops import CropFormat
from shardline.preprocess.synth.job import synth_words_job

BATCH_SIZE = 192
SIZE = (32, 100)
MEAN = STD = 127.5

# How crops are stored, and the mean error in grey levels that a right delivery stays under.
STORAGES = {"raw": 0.001, "jpeg": 8, "source": 4}
TITLES = {"raw": "raw", "jpeg": "JPEG at final size", "source": "source JPEG, resized at load"}

_DISTINCT = 4000  # Drawing is slow. Repeats are stored apart, so they make no loader faster.


class Crops:
    """`source` holds JPEG files of all sizes, and `raw` the same pictures at the final size."""

    def __init__(self, folder):
        self.folder = folder
        self.raw = Dataset(folder / "raw")

    def __len__(self):
        return len(self.raw)

    @staticmethod
    def make(folder, count, storages=None):
        job = synth_words_job(min(count, _DISTINCT), CropFormat("source"))
        drawn = []
        for sample in job.load(range(len(job))):
            image, file = Image.open(io.BytesIO(sample.values["image"])), io.BytesIO()
            width = round(image.width * 31 / image.height)  # MJSynth's crops are 31 pixels high.
            image.resize((width, 31)).save(file, "JPEG", quality=90)
            drawn.append(
                (file.getvalue(), fit_image(Image.open(file), SIZE), sample.values["text"])
            )
        for name, encoding, container in [
            *((storage, storage, "webdataset") for storage in STORAGES),
            ("arrow", "raw", "arrow"),
        ]:
            if storages and name not in storages:
                continue
            fields = {"image": Field("image", encoding=encoding)}
            with Writer(folder / name, fields, format=container, shard_size="64MB") as writer:
                for number in range(count):
                    file, pixels, text = drawn[number % len(drawn)]
                    writer.write({"image": file if encoding == "source" else pixels, "text": text})
        return Crops(folder)

    def stored(self, storage):
        """Each crop's bytes as Shardline stores them, for a peer to store in its own way."""
        from shardline.pipeline.reading import read_stored

        data = Dataset(self.folder / storage)
        for start in range(0, len(data), 1000):
            lease = data._lease(np.arange(start, min(len(data), start + 1000)))
            yield from (piece.tobytes() for piece in read_stored(lease, "image"))

    def check(self, batches, storage):
        """Raise unless an epoch has every crop, shuffled, as normalised float32 N×3×H×W."""
        order = []
        for images, numbers in batches:
            images, numbers = np.asarray(images), np.asarray(numbers).ravel().tolist()
            if (images.dtype, images.shape) != (np.float32, (len(numbers), 3, *SIZE)):
                raise ValueError(f"a batch is {images.dtype} {images.shape}")
            expected = np.stack([self.raw[number]["image"] for number in numbers])
            errors = np.abs(images.transpose(0, 2, 3, 1) * STD + MEAN - expected).mean((1, 2, 3))
            if not errors.max() < STORAGES[storage]:
                raise ValueError(f"a crop is {errors.max():.2f} grey levels from what it should be")
            order += numbers
        if sorted(order) != list(range(len(self))):
            raise ValueError("an epoch does not have each crop once")
        if order == sorted(order):
            raise ValueError("an epoch is not shuffled")
