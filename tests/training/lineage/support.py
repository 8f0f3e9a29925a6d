"""Small recipes, and runs whose values are known."""

import json

import numpy as np
import torch
from torch import nn

from shardline.pipeline.transforms import Flip, Normalize, RandomCrop
from shardline.training import Recipe, Settings


class Tiny(Recipe):
    """For `tests.support.words`. It writes each batch that it trains on into `settings.journal`."""

    class Settings(Settings):
        steps = 4
        batch_size = 4
        holdout = 0.2
        threads = 1
        fails_on: int = 1000
        journal: str = ""

    def model(self):
        return nn.Linear(1, 1)

    def transforms(self, training):
        moves = [RandomCrop("image", (16, 40)), Flip("image")] if training else []
        return [*moves, Normalize("image", 0, 1)]

    def loss(self, model, batch):
        if model.training:
            if self.settings.journal:
                self.note(batch)
            if self.settings.fails_on in batch["number"]:
                raise RuntimeError("a poisoned sample")
        return (model(batch["image"].mean((1, 2, 3))[:, None] / 255)[:, 0] - 1) ** 2

    def note(self, batch):
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        with open(f"{self.settings.journal}.{rank}", "a") as file:
            line = {name: batch[name].tolist() for name in ("index", "number", "image")}
            file.write(json.dumps(line) + "\n")


def write_run(folder, number=0, *, training=(), user=(), metrics=(), **rest):
    folder.mkdir(parents=True)
    record = {"format": "shardline run", "version": 1, "status": "finished", "loss": None}
    record |= {"training": dict(training), "user": dict(user), "validation": dict(metrics)}
    (folder / "run.json").write_text(json.dumps(record | {"updated": 1e9 + number} | rest))


def write_sweep(root, count, score, idle_keys=3):
    """`score` gives the metric, from the optimiser, the rate's power of ten and some noise."""
    random = np.random.default_rng(0)
    for number in range(count):
        optimizer, power = str(random.choice(["Adam", "Lion", "SGD"])), random.uniform(-5, -1)
        write_run(
            root / f"run{number}",
            number,
            training={"optimizer": optimizer, "learning_rate": 10**power},
            user={f"n{i}": random.random() for i in range(idle_keys)} | {"name": f"try {number}"},
            metrics={"score": (value := score(optimizer, power, random.normal()))},
            loss=-value,
        )
    return root


def peaked(optimizer, power, noise):
    """Best in the middle, of the rates and of the optimisers' names alike."""
    return 4 * (optimizer == "Lion") - (power + 3) ** 2 + noise / 4
