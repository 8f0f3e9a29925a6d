"""The cost volume against plain PyTorch, and augmented crops against Pillow with a DataLoader."""

import json
import random
import statistics
import sys
import time
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from shardline.pipeline import Dataset, Loader
from shardline.pipeline.base.units import usable_cores
from shardline.pipeline.domains.disparity import encode_kitti_png
from shardline.pipeline.domains.stereo_folders import find_pairs
from shardline.pipeline.transforms import CostVolume, StereoCrop
from shardline.preprocess.packing.packer import PackOptions, pack
from shardline.preprocess.stereo.entries import ReadOptions
from shardline.preprocess.stereo.job import stereo_job
from shardline.preprocess.stereo.scenes import generate_pair

from .turns import worker_counts

FRAME, CROP, BATCH_SIZE, EPOCH = (375, 1242), (256, 512), 4, 128


def plain_costs(left, right):
    """The cost volume in PyTorch's operations, a disparity at a time. Sizes must be even."""
    to_yuv = torch.tensor(
        [
            [0.299, 0.587, 0.114],
            [-0.14714119, -0.28886916, 0.43601035],
            [0.61497538, -0.51496512, -0.10001026],
        ],
        device=left.device,
    )
    pair = functional.avg_pool2d(torch.stack([left, right]).permute(0, 3, 1, 2) / 255, 2)
    luma, u, v = torch.einsum("kc,nchw->knhw", to_yuv, pair).contiguous()
    _, height, width = luma.shape
    padded = functional.pad(luma, (2, 2, 2, 2), value=torch.inf)
    codes = torch.zeros_like(luma, dtype=torch.int32)
    for y, x in np.ndindex(5, 5):
        if (y, x) != (2, 2):
            codes = codes * 2 + (luma >= padded[:, y : y + height, x : x + width])
    costs = luma.new_empty(128, 3, height, width)
    for d in range(128):
        bits = codes[0, :, d:] ^ codes[1, :, : width - d]
        bits -= (bits >> 1) & 0x555555
        bits = (bits & 0x333333) + ((bits >> 2) & 0x333333)
        bits = (bits + (bits >> 4)) & 0x0F0F0F
        costs[d, 0, :, d:] = (bits + (bits >> 8) + (bits >> 16)) & 0xFF
        costs[d, 1, :, d:] = (u[0, :, d:] - u[1, :, : width - d]).abs()
        costs[d, 2, :, d:] = (v[0, :, d:] - v[1, :, : width - d]).abs()
        costs[d, :, :, :d] = costs[d, :, :, d : d + 1]
    costs -= luma.new_tensor([11.08282948, 0.02175535, 0.02679042])[:, None, None]
    costs *= luma.new_tensor([0.1949711, 35.91432953, 26.79782867])[:, None, None]
    return costs.flatten(0, 1)


class PillowCrops(torch.utils.data.Dataset):
    """Like ours, it scales only the box that becomes the crop."""

    def __init__(self, pairs, crop=CROP, scale=(1, 1.5)):
        self.pairs, self.crop, self.scale = pairs, crop, scale

    def __len__(self):
        return EPOCH

    def __getitem__(self, index):
        pair = self.pairs[index % len(self.pairs)]
        left, right, truth = map(Image.open, (pair.left, pair.right, pair.disparity))
        crop = self.crop
        height, width = (round(size / random.uniform(*self.scale)) for size in crop)
        y = torch.randint(left.height - height + 1, ()).item()
        x = torch.randint(left.width - width + 1, ()).item()

        def cropped(image, method):
            return np.array(image.resize(crop[::-1], method, (x, y, x + width, y + height)))

        disparity = cropped(truth, Image.Resampling.NEAREST) * np.float32(crop[1] / width / 256)
        disparity[disparity == 0] = np.nan
        return {
            "left": cropped(left.convert("RGB"), Image.Resampling.BILINEAR),
            "right": cropped(right.convert("RGB"), Image.Resampling.BILINEAR),
            "disparity": disparity,
        }


def check_crops(batches):
    """Each crop's disparity must lead from its left view to its right one."""
    errors = []
    for batch in batches:
        left, right, disparity = batch["left"].float(), batch["right"].float(), batch["disparity"]
        assert left.shape == right.shape == (BATCH_SIZE, *CROP, 3)
        places = torch.arange(CROP[1]) - disparity[None] * torch.tensor([1, 0.8, 1.2]).view(
            3, 1, 1, 1
        )
        known = (places >= 0).all(0)
        errors.append(
            [
                (left - right.gather(2, x[..., None].expand_as(right))).abs()[known].mean()
                for x in places.nan_to_num().round().clamp(min=0).long()
            ]
        )
    true, *wrong = np.mean(errors, axis=0)
    assert len(errors) == EPOCH // BATCH_SIZE
    assert true < min(wrong), "the crops do not agree with their disparity"


def seconds(contestants, rounds):
    """Each one's median time. They take turns, each of at least half a second."""
    turns = {name: [] for name in contestants}
    for work in contestants.values():
        work()
    for _ in range(rounds):
        for name, work in contestants.items():
            time.sleep(0.1)  # Lets the last one's threads fall idle.
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < 0.5:
                work()
                count += 1
            turns[name].append(elapsed / count)
    return {name: statistics.median(times) for name, times in turns.items()}


def time_costs(sample, rounds):
    height, width = (size // 2 * 2 for size in sample["left"].shape[:2])
    left, right = (torch.tensor(sample[name][:height, :width]) for name in ("left", "right"))
    transform, batch = CostVolume(), {"left": left[None], "right": right[None]}
    plain, ours = plain_costs(left, right), transform(batch)["costs"][0]
    # In floats, two equally bright cells may compare either way, which moves a census bit.
    assert ((plain - ours).abs() > 1e-3).float().mean() < 0.02, "the cost volumes differ"
    contestants = {
        "Shardline": lambda: transform(batch),
        "Plain PyTorch operations": lambda: plain_costs(left, right),
        "Limit: filling its bytes": lambda: plain.fill_(1.5),
    }
    return seconds(contestants, rounds)


def time_crops(data, pairs, threads, rounds):
    transforms, fields = [StereoCrop(CROP)], ["left", "right", "disparity"]
    epoch = data.take(np.arange(EPOCH) % len(data))
    loaders = {
        "Shardline": Loader(
            epoch, BATCH_SIZE, workers=threads, transforms=transforms, fields=fields
        ),
    }
    for count in worker_counts(threads):
        loaders[f"Pillow and DataLoader, {count} workers"] = torch.utils.data.DataLoader(
            PillowCrops(pairs), BATCH_SIZE, True, num_workers=count, persistent_workers=True
        )
    for loader in loaders.values():
        check_crops(loader)
    epochs = {name: lambda each=each: deque(each, maxlen=0) for name, each in loaders.items()}
    return {name: each / EPOCH for name, each in seconds(epochs, rounds).items()}


def write_kitti(folder, count):
    for number in range(count):
        pair = generate_pair(np.random.default_rng(number), FRAME, 128)
        files = {
            name: folder / name / f"{number:06}_10.png"
            for name in ("image_2", "image_3", "disp_noc_0")
        }
        for path in files.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pair["left"]).save(files["image_2"])
        Image.fromarray(pair["right"]).save(files["image_3"])
        visible = np.where(pair["occlusion"], np.nan, pair["disparity"])
        files["disp_noc_0"].write_bytes(encode_kitti_png(visible))


@click.command(context_settings={"show_default": True})
@click.option(
    "--kitti",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A KITTI folder with truth. [default: 32 generated pairs of KITTI's size]",
)
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each contestant.")
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores())
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(kitti, rounds, threads, as_json):
    """Make a pair's cost volume, and load augmented crops, with Shardline and its peers."""
    torch.set_num_threads(threads)
    with TemporaryDirectory(prefix="shardline-bench-") as temporary:
        folder = Path(temporary)
        if kitti is None:
            print("Making 32 pairs", file=sys.stderr)
            write_kitti(kitti := folder / "kitti", 32)
        with stereo_job([kitti], "raw", ReadOptions()) as job:
            pack(job, folder / "packed", PackOptions(workers=0))
        data = Dataset(folder / "packed").where("has_truth")
        pairs = [pair for pair in find_pairs(kitti) if pair.disparity]
        # Crops first: the DataLoader forks, which is safest before torch has started its threads.
        tables = {"An augmented 256×512 crop": time_crops(data, pairs, threads, rounds)}
        tables["A full pair's cost volume"] = time_costs(data[0], rounds)
    rows = [
        {"work": work, "name": name, "ms": 1000 * each, "ratio": each / times["Shardline"]}
        for work, times in tables.items()
        for name, each in times.items()
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for work in tables:
        print(f"\n{f'{work}; {threads} threads':<40}{'ms':>8}  This ÷ Shardline")
        for row in (row for row in rows if row["work"] == work):
            print(f"{row['name']:<40}{row['ms']:>8.2f}  {row['ratio']:.2f}×")
