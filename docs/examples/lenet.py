from torch import nn

from shardline.pipeline.transforms import Normalize, OneHot, RandomCrop, Rescale
from shardline.training import Recipe, Settings


class LeNet(Recipe):
    best_metric, higher_is_better = "accuracy", True

    class Settings(Settings):
        steps = 600
        learning_rate = 0.005
        holdout = 0.2
        dropout: float = 0.2

    def model(self):
        return nn.Sequential(
            *(nn.Conv2d(3, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Dropout(self.settings.dropout)),
            *(nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
        )

    def transforms(self, training):
        shifts = [RandomCrop("jpg", 28, padding=2)] if training else []
        return [*shifts, Rescale("jpg", 1 / 255), Normalize("jpg", 0.13, 0.31), OneHot("cls", 10)]

    def loss(self, model, batch):
        return nn.functional.cross_entropy(model(batch["jpg"]), batch["cls"], reduction="none")

    def metrics(self, model, batch):
        return {"accuracy": model(batch["jpg"]).argmax(1) == batch["cls"].argmax(1)}
