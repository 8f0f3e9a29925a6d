"""Fine-tune a pretrained backbone from Hugging Face on a folder of pictures for each class."""

from sklearn.metrics import f1_score
from torch import nn, rand
from transformers import AutoModel

from shardline.pipeline.transforms import Flip, Normalize, RandomResizedCrop, Resize
from shardline.training import Recipe, Settings
from shardline.training.abilities import Exports, OnnxGraph, PredictsImages, Presets, ScoresWholeSet


class Classifier(nn.Module):
    def __init__(self, name, classes):
        super().__init__()
        self.backbone = AutoModel.from_pretrained(name, use_safetensors=True)
        self.head = nn.LazyLinear(classes)

    def forward(self, image):
        return self.head(self.backbone(image).pooler_output.flatten(1))


class FineTune(Recipe, ScoresWholeSet, PredictsImages, Exports, Presets):
    best_metric, higher_is_better = "f1", True
    presets = {"quick": {"early_stopping": 3}}  # noqa: RUF012

    class Settings(Settings):
        batch_size, learning_rate, holdout = 32, 1e-3, 0.2
        warmup_steps, validate_every = 20, 50
        backbone, size = "microsoft/resnet-50", 224
        classes: tuple[str, ...] = ()

    @classmethod
    def settings_from(cls, data):
        return {"classes": data.fields["label"].names}

    def model(self):
        return Classifier(self.settings.backbone, len(self.settings.classes))

    def transforms(self, training):
        size = (self.settings.size,) * 2
        crop = [RandomResizedCrop("image", size, scale=(0.5, 1)), Flip("image")]
        normalize = Normalize("image", (123.7, 116.3, 103.5), (58.4, 57.1, 57.4))
        return [*(crop if training else [Resize("image", size)]), normalize]

    def loss(self, model, batch):
        return nn.functional.cross_entropy(model(batch["image"]), batch["label"], reduction="none")

    def whole_set_metrics(self):
        return {"f1": lambda labels, guesses: f1_score(labels, guesses, average="macro")}

    def metric_inputs(self, model, batch):
        return batch["label"], model(batch["image"]).argmax(1)

    def predict_batch(self, model, batch):
        return [{"label": self.settings.classes[n]} for n in model(batch["image"]).argmax(1)]

    def export(self, model):
        image = rand(1, 3, self.settings.size, self.settings.size)
        return OnnxGraph(module=model, inputs={"image": image}, outputs=("logits",))
