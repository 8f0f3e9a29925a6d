"""Other loaders, each set up for speed as its own docs advise.

Peers deliver a number with each crop, where Shardline also delivers its text.
"""

import io
import math
import os
import random
from functools import partial

import numpy as np
import torch
from filelock import FileLock
from PIL import Image

from shardline.pipeline import Writer
from shardline.pipeline.base.units import usable_cores
from shardline.pipeline.codecs.images import JPEG_QUALITY, fit_image

from .workload import MEAN, PHOTO_CROP, SIZE, STD


class _Numbered:
    def __init__(self, work):
        self.work = work
        self.crops = None if work.is_photos else np.load(work.folder / "crops.npy")

    def __len__(self):
        return len(self.work)

    def __getitem__(self, number):
        if self.crops is None:
            return self.work.data[number]["image"], number
        return self.crops[number % len(self.crops)], number


def ffcv(work):
    from ffcv.fields import IntField, RGBImageField, decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import NormalizeImage, RandomHorizontalFlip, ToTensor, ToTorchImage
    from ffcv.writer import DatasetWriter

    path = str(work.folder / f"{work.storage}.beton")
    quality = 90 if work.is_photos else JPEG_QUALITY  # It encodes anew, as the others' files are.
    image = RGBImageField("raw" if work.storage == "raw" else "jpg", jpeg_quality=quality)
    if not os.path.exists(path):
        writer = DatasetWriter(path, {"image": image, "number": IntField()}, num_workers=2)
        writer.from_indexed_dataset(_Numbered(work))
    normalize = NormalizeImage(np.full(3, MEAN), np.full(3, STD), np.float32)
    steps = [decoders.SimpleRGBImageDecoder(), normalize]
    if work.is_photos:
        crop = decoders.RandomResizedCropRGBImageDecoder((PHOTO_CROP, PHOTO_CROP))
        steps = [crop, RandomHorizontalFlip()]
    loader = Loader(
        path,
        work.batch_size,
        num_workers=work.threads,
        order=OrderOption.RANDOM,
        os_cache=True,
        drop_last=False,
        pipelines={
            "image": [*steps, ToTensor(), ToTorchImage()],
            "number": [decoders.IntDecoder(), ToTensor()],
        },
    )
    return loader.__iter__


ffcv.most_workers = usable_cores()  # It refuses more.


def bare_tars(work, name):
    """Tars of bare bytes, which spare a peer the .npy header. Each worker needs some of its own."""
    folder = work.folder / f"{name}-{work.storage}"
    with FileLock(f"{folder}.made"):  # Variants of a peer share them.
        if not folder.exists():
            files = list(work.stored())
            shard_size = min(64_000_000, sum(map(len, files)) // (4 * work.threads))
            with Writer(folder, shard_size=shard_size) as writer:
                for number, content in enumerate(files):
                    writer.write({"image": content, "number": np.int64(number).tobytes()})
    return sorted(map(str, folder.glob("*.tar")))


def random_box(width, height):
    """Left, top, right and bottom, drawn as torchvision's RandomResizedCrop draws them."""
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def _pixels(storage, content):
    if storage == "raw":
        return np.frombuffer(content, np.uint8).reshape(*SIZE, 3)
    image = Image.open(io.BytesIO(content))
    if storage == "photos":
        box = random_box(*image.size)
        image = image.resize((PHOTO_CROP, PHOTO_CROP), Image.Resampling.BILINEAR, box)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return fit_image(image, SIZE) if storage == "source" else np.asarray(image)


def delivered(work, loader):
    """Normalised last, so that workers send, and the GPU takes, a quarter of the bytes."""
    for images, numbers in loader:
        images = images.to(work.device, non_blocking=True).permute(0, 3, 1, 2)
        yield images if work.is_photos else images.float().sub_(MEAN).div_(STD), numbers


def worker_options(work):
    is_cuda = work.device != "cpu"
    return {"num_workers": work.threads, "persistent_workers": True, "pin_memory": is_cuda}


def _decode_sample(storage, sample):
    return _pixels(storage, sample["image.bin"]), int.from_bytes(sample["number.bin"], "little")


def webdataset(work, urls=None):
    import webdataset

    data = (
        webdataset.WebDataset(urls or bare_tars(work, "wds"), shardshuffle=100, empty_check=False)
        .shuffle(1000)
        .map(partial(_decode_sample, work.storage))
        .batched(work.batch_size)
    )
    loader = torch.utils.data.DataLoader(data, None, **worker_options(work))
    return partial(delivered, work, loader)


class _Lmdb:
    def __init__(self, work, name):
        import lmdb

        self.path, self.storage = str(work.folder / f"{name}-{work.storage}"), work.storage
        self.count, self.database = len(work), None
        if os.path.exists(self.path):
            return
        with lmdb.open(self.path, map_size=1 << 36) as database, database.begin(write=True) as put:
            for number, content in enumerate(work.stored()):
                put.put(b"%09d" % number, content)

    def __len__(self):
        return self.count

    def read(self, numbers):
        import lmdb

        if self.database is None:
            self.database = lmdb.open(self.path, readonly=True, lock=False)
        with self.database.begin() as transaction:
            return [transaction.get(b"%09d" % number) for number in numbers]

    def __getitems__(self, numbers):
        pixels = [_pixels(self.storage, content) for content in self.read(numbers)]
        return list(zip(pixels, numbers, strict=True))


def dataloader(work):
    data = _Lmdb(work, "dataloader")
    loader = torch.utils.data.DataLoader(data, work.batch_size, True, **worker_options(work))
    return partial(delivered, work, loader)


def spdl(work):
    """It has no format, so it reads LMDB, and its threads take a batch each."""
    from spdl.pipeline import PipelineBuilder

    data = _Lmdb(work, "spdl")
    data.read([])

    def load(numbers):
        images = np.stack([_opencv_pixels(work.storage, each) for each in data.read(numbers)])
        if not work.is_photos:
            images = np.subtract(images, np.float32(MEAN), dtype=np.float32)
            images /= STD
        return torch.from_numpy(images).permute(0, 3, 1, 2), numbers

    def epoch():
        order = random.sample(range(len(work)), len(work))
        batches = [order[i : i + work.batch_size] for i in range(0, len(work), work.batch_size)]
        builder = PipelineBuilder().add_source(batches).pipe(load, concurrency=work.threads)
        pipeline = builder.add_sink(3).build(num_threads=work.threads)
        with pipeline.auto_stop():
            yield from pipeline.get_iterator(timeout=60)

    return epoch


def _opencv_pixels(storage, content):
    """Threads need libraries that let go of the GIL."""
    import cv2
    import simplejpeg

    if storage == "raw":
        return _pixels(storage, content)
    pixels = simplejpeg.decode_jpeg(content)
    height, width, _ = pixels.shape
    if storage == "photos":
        left, top, right, bottom = random_box(width, height)
        box, size = pixels[top:bottom, left:right], (PHOTO_CROP, PHOTO_CROP)
        pixels = cv2.resize(box, size, interpolation=cv2.INTER_AREA)
        return cv2.flip(pixels, 1) if random.random() < 0.5 else pixels
    return fit_image(Image.fromarray(pixels), SIZE) if storage == "source" else pixels


def litdata_chunks(work):
    os.environ.update(LITDATA_DISABLE_VERSION_CHECK="1")
    from litdata.streaming.cache import Cache

    if (folder := work.folder / f"litdata-{work.storage}").exists():
        return folder
    folder.mkdir()
    writer = Cache(str(folder), chunk_bytes="64MB")
    for number, content in enumerate(work.stored()):
        writer[number] = (content, number)
    writer.done()
    writer.merge()
    return folder


def _litdata_sample(storage, sample):
    return _pixels(storage, sample[0]), sample[1]


def litdata(work, url=None, **options):
    location = url or str(litdata_chunks(work))
    import litdata

    decode = partial(_litdata_sample, work.storage)
    options |= {"shuffle": True, "drop_last": False, "transform": decode}
    data = litdata.StreamingDataset(location, **options)
    loader = litdata.StreamingDataLoader(data, batch_size=work.batch_size, **worker_options(work))
    return partial(delivered, work, loader)
