"""Shardline's loaders, as contestants."""

from shardline.pipeline import Dataset, Loader
from shardline.pipeline.transforms import Fit, Flip, Normalize, RandomResizedCrop

from .limits import drop_pages
from .workload import MEAN, PHOTO_CROP, SIZE, STD


def epochs(work, data, backend="native"):
    transforms = [Fit("image", SIZE), Normalize("image", MEAN, STD)]
    if work.is_photos:
        transforms = [RandomResizedCrop("image", PHOTO_CROP), Flip("image")]
    options = {"workers": work.threads, "backend": backend, "device": work.device}
    loader = Loader(data, work.batch_size, transforms=transforms, **options)
    if work.is_photos:
        return lambda: ((batch["image"].permute(0, 3, 1, 2), batch["index"]) for batch in loader)
    return lambda: ((batch["image"], batch["index"]) for batch in loader)


def native(work):
    return epochs(work, work.data)


def native_from_arrow(work):
    return epochs(work, Dataset(work.folder / "arrow"))


def dali_backend(work):
    return epochs(work, work.data, "dali")


def native_cold(work):
    """Each epoch opens the dataset anew, since mapped pages cannot be dropped."""

    def epoch():
        return epochs(work, Dataset(work.folder / work.storage))()

    epoch.reset = lambda: drop_pages(work.folder / work.storage)
    return epoch
