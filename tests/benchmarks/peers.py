"""Other loaders, each set up for speed as its own docs advise.

Peers deliver a number with each crop, where Shardline also delivers its text.
"""

import io
from functools import partial

import numpy as np
import torch
from PIL import Image

from shardline.pipeline import Writer
from shardline.pipeline.images import JPEG_QUALITY, fit_image

from .workload import BATCH_SIZE, MEAN, SIZE, STD


class _Numbered:
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data)

    def __getitem__(self, number):
        return self.data[number]["image"], number


def ffcv(crops, storage, threads):
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import NormalizeImage, ToTensor, ToTorchImage
    from ffcv.writer import DatasetWriter

    path = str(crops.folder / f"{storage}.beton")
    image = RGBImageField("raw" if storage == "raw" else "jpg", jpeg_quality=JPEG_QUALITY)
    writer = DatasetWriter(path, {"image": image, "number": IntField()}, num_workers=threads)
    writer.from_indexed_dataset(_Numbered(crops.raw))
    normalize = NormalizeImage(np.full(3, MEAN), np.full(3, STD), np.float32)
    loader = Loader(
        path,
        BATCH_SIZE,
        num_workers=threads,
        order=OrderOption.RANDOM,
        os_cache=True,
        drop_last=False,
        pipelines={
            "image": [SimpleRGBImageDecoder(), normalize, ToTensor(), ToTorchImage()],
            "number": [IntDecoder(), ToTensor()],
        },
    )
    return loader.__iter__


def bare_tars(crops, storage, name):
    """Tars of bare bytes, which spare a peer the .npy header."""
    folder = crops.folder / f"{name}-{storage}"
    with Writer(folder, shard_size="64MB") as writer:
        for number, content in enumerate(crops.stored(storage)):
            writer.write({"image": content, "number": np.int64(number).tobytes()})
    return sorted(map(str, folder.glob("*.tar")))


def dali(crops, storage, threads):
    from nvidia.dali import Pipeline, fn, math, types

    tars = bare_tars(crops, storage, "dali")
    pipeline = Pipeline(BATCH_SIZE, threads, None, seed=0)
    with pipeline:
        image, number = fn.readers.webdataset(
            paths=tars,
            index_paths=[tar.removesuffix(".tar") + ".idx" for tar in tars],
            ext=["image.bin", "number.bin"],
            dtypes=[types.UINT8, types.INT64],
            random_shuffle=True,
            pad_last_batch=True,
        )
        if storage == "raw":
            image = fn.reshape(image, shape=[*SIZE, 3], layout="HWC")
        else:
            image = fn.decoders.image(image)
        if storage == "source":
            shape = fn.cast(image.shape(), dtype=types.FLOAT)
            width = math.min(math.ceil(shape[1] * SIZE[0] / shape[0]), float(SIZE[1]))
            image = fn.resize(
                image, resize_y=SIZE[0], resize_x=width, interp_type=types.INTERP_CUBIC
            )
            image = fn.slice(
                image, start=[0], shape=[SIZE[1]], axes=[1], out_of_bounds_policy="edge"
            )
        image = fn.crop_mirror_normalize(image, mean=MEAN, std=STD, output_layout="HWC")
        pipeline.set_outputs(image, number)

    def epoch():
        for left in range(len(crops), 0, -BATCH_SIZE):
            images, numbers = (torch.from_dlpack(out.as_tensor())[:left] for out in pipeline.run())
            yield images.permute(0, 3, 1, 2), numbers

    return epoch


def _pixels(storage, content):
    if storage == "raw":
        return np.frombuffer(content, np.uint8).reshape(*SIZE, 3)
    image = Image.open(io.BytesIO(content))
    return fit_image(image, SIZE) if storage == "source" else np.asarray(image)


def normalized(loader):
    """In the main process, so that workers send a quarter of the bytes."""
    for images, numbers in loader:
        yield images.permute(0, 3, 1, 2).float().sub_(MEAN).div_(STD), numbers


def _decode_sample(storage, sample):
    return _pixels(storage, sample["image.bin"]), int.from_bytes(sample["number.bin"], "little")


def webdataset(crops, storage, threads, urls=None):
    import webdataset

    data = (
        webdataset.WebDataset(
            urls or bare_tars(crops, storage, "webdataset"), shardshuffle=100, empty_check=False
        )
        .shuffle(1000)
        .map(partial(_decode_sample, storage))
        .batched(BATCH_SIZE)
    )
    loader = torch.utils.data.DataLoader(data, None, num_workers=threads, persistent_workers=True)
    return partial(normalized, loader)


class _LmdbCrops:
    def __init__(self, path, storage, count):
        self.path, self.storage, self.count, self.transaction = path, storage, count, None

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        import lmdb

        if self.transaction is None:
            self.transaction = lmdb.open(self.path, readonly=True, lock=False).begin()
        return _pixels(self.storage, self.transaction.get(b"%09d" % number)), number


def lmdb_dataloader(crops, storage, threads):
    import lmdb

    path = str(crops.folder / f"lmdb-{storage}")
    with lmdb.open(path, map_size=1 << 36) as database, database.begin(write=True) as transaction:
        for number, content in enumerate(crops.stored(storage)):
            transaction.put(b"%09d" % number, content)
    data = _LmdbCrops(path, storage, len(crops))
    loader = torch.utils.data.DataLoader(
        data, BATCH_SIZE, shuffle=True, num_workers=threads, persistent_workers=True
    )
    return partial(normalized, loader)
