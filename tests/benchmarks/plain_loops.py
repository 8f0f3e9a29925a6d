"""The `quick` networks trained as most code does: files, a DataLoader, and eager float32."""

import time
from itertools import chain, islice, repeat

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from shardline.pipeline.images import fit_image

from .stereo import PillowCrops, plain_costs
from .workload import MEAN, SIZE, STD


class _CropFiles:
    def __init__(self, folder, alphabet):
        self.rows = [line.split("\t") for line in (folder / "gt.txt").read_text().splitlines()]
        self.folder, self.alphabet = folder, alphabet

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, number):
        name, text = self.rows[number]
        pixels = fit_image(Image.open(self.folder / name).convert("RGB"), SIZE)
        label = np.zeros(32, np.int64)
        label[: len(text)] = [self.alphabet.index(character) for character in text]
        return np.ascontiguousarray(pixels.transpose(2, 0, 1)), label, len(text)


def ocr(recipe, folder):
    """A dataset, and the loss of a batch."""
    alphabet = recipe.settings.alphabet

    def loss(model, batch):
        images, labels, lengths = batch
        output = model((images.float() - MEAN) / STD).transpose(0, 1)
        steps = [len(output)] * len(images)
        return functional.ctc_loss(output, labels, steps, lengths.tolist(), len(alphabet))

    return _CropFiles(folder, alphabet), loss


def stereo(recipe, pairs):
    def loss(model, batch):
        costs = torch.stack(list(map(plain_costs, batch["left"], batch["right"])))
        guide = functional.avg_pool2d(batch["left"].permute(0, 3, 1, 2).contiguous() / 127.5 - 1, 2)
        return model(costs, guide, batch["disparity"])[1] / batch["disparity"].isfinite().sum()

    return PillowCrops(pairs, recipe.settings.crop, recipe.settings.scale), loss


def steps_per_second(recipe, data, loss, device, workers, warm_up, steps):
    model = recipe.model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    options = {"num_workers": workers, "persistent_workers": True, "pin_memory": device != "cpu"}
    loader = torch.utils.data.DataLoader(data, recipe.settings.batch_size, True, **options)
    for step, batch in enumerate(islice(chain.from_iterable(repeat(loader)), warm_up + steps)):
        if step == warm_up:
            start = time.perf_counter()
        if isinstance(batch, dict):
            batch = {name: value.to(device, non_blocking=True) for name, value in batch.items()}
        else:
            batch = [*(value.to(device, non_blocking=True) for value in batch[:2]), batch[2]]
        optimizer.zero_grad()
        (value := loss(model, batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.settings.clip_norm)
        optimizer.step()
    assert value.isfinite()
    return steps / (time.perf_counter() - start)
