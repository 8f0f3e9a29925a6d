"""Settings, loss, reports and generation for the character LSTM."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import nn
from torch.nn import functional

from ....pipeline import Dataset
from ....pipeline.base.batch import Batch
from ....pipeline.dataset import folder_of, view_of
from ....pipeline.errors import ShardlineError
from ...abilities import (
    CarriesState,
    ClassAxis,
    Exports,
    NamesClasses,
    Predicts,
    PredictsFields,
    PreparesData,
    Presets,
    Reports,
)
from ...base.holdout import Split
from ...base.onnx_export import OnnxGraph
from ...base.reduction import Score
from ...base.sampling import choose
from ...recipe import Recipe
from ...settings import SettingError, Settings, setting
from .network import CharNetwork

_Kind = Literal["adamw", "sgd"]

_IGNORED = -100  # By cross_entropy.


class CharsSettings(Settings):
    steps = 5000
    batch_size = 32
    learning_rate = 8e-3
    weight_decay = 0.3
    clip_norm = 1.0
    holdout = 0.1
    holdout_limit = 10_000
    log_every = 500

    seq_length: int = setting(
        64, "Characters per row of a batch. Gradients reach back only this far.", minimum=1
    )
    hidden_size: int = setting(320, "The size of the LSTM's hidden state.", minimum=1)
    embedding: int = setting(64, "The width of a character's embedding; 0 for one-hot.")
    dropout: float = setting(0.05, "The dropout rate on the LSTM's outputs.")
    optimizer: _Kind = setting(
        "adamw", "adamw, or sgd at a rate of learning_rate × seq_length × 0.9999^step."
    )
    sample_length: int = setting(200, "Characters generated for each report.", may_change=True)
    characters: str = setting("", "The characters that the model knows. Set from the data.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropout >= 1:
            raise SettingError(f"dropout is a share below 1, not {self.dropout}.")


PRESETS: dict[str, dict[str, Any]] = {
    "reference": {
        "seq_length": 25,
        "batch_size": 1,
        "hidden_size": 100,
        "embedding": 0,
        "dropout": 0,
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "weight_decay": 0,
        "clip_norm": 0,
        "steps": 50_000,
        "validate_every": 10_000,
        "checkpoint_every": 5000,
        "sample_length": 500,
        "threads": 1,
    },
}


class CharsRecipe(
    Recipe,
    Presets,
    PreparesData,
    NamesClasses,
    CarriesState,
    Reports,
    Predicts,
    PredictsFields,
    Exports,
):
    Settings = CharsSettings
    settings: CharsSettings
    fields = ("tokens",)
    best_metric = "bits_per_char"
    capturable = True
    presets = PRESETS

    def __init__(self, settings: CharsSettings) -> None:
        super().__init__(settings)
        self.initial_smoothed_loss = math.log(max(1, len(settings.characters)))
        self._evaluation_state: torch.Tensor | None = None

    @classmethod
    def settings_from(cls, data: Dataset) -> dict[str, Any]:
        if view_of(data).cuts:
            raise ShardlineError("chars cuts its own windows. Set seq_length instead.")
        return {"characters": _characters_of(data)}

    def check_data(self, data: Dataset) -> None:
        own, found = self.settings.characters, _characters_of(data)
        if not own or not (found.startswith(own) or own.startswith(found)):
            raise ShardlineError(
                f"{folder_of(data)} numbers its characters otherwise than the model. Pack it with "
                "--vocabulary and the dataset that the model trains on."
            )

    def holdout(self, data: Dataset, default: Callable[[Dataset], Split]) -> Split:
        """The end of the text, since a corpus may well be one file."""
        windows, settings = self.view(data, True), self.settings
        cut = len(windows) - min(round(len(windows) * settings.holdout), settings.holdout_limit)
        if not 0 < cut < len(windows):
            return windows, None
        return windows.take(range(cut)), windows.take(range(cut, len(windows)))

    def view(self, data: Dataset, training: bool) -> Dataset:
        if view_of(data).cuts:
            return data
        length = self.settings.seq_length
        return data.windows(length, last="pad", fields=["tokens"], previous=["tokens"])

    def model(self) -> nn.Module:
        s = self.settings
        return CharNetwork(len(s.characters), s.hidden_size, s.embedding, s.dropout)

    def class_axes(self, classes: Mapping[str, Sequence[str]]) -> dict[str, ClassAxis]:
        characters = self.settings.characters
        rows = dict.fromkeys(
            ["head.weight", "head.bias", "embedding.weight"], ClassAxis(characters)
        )
        one_hot = {"lstm.weight_ih_l0": ClassAxis(characters, axis=1)}
        return rows if self.settings.embedding else rows | one_hot

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        if (settings := self.settings).optimizer == "adamw":
            return super().optimizer(model)
        rate, decay = settings.learning_rate * settings.seq_length, settings.weight_decay
        return torch.optim.SGD(model.parameters(), rate, weight_decay=decay, fused=True)

    def schedule(self, step: int) -> float:
        return super().schedule(step) if self.settings.optimizer == "adamw" else 0.9999**step

    def loss(self, model: nn.Module, batch: Batch) -> Score:
        total, count, self.carried = self._run(model, batch, self.carried)
        return total, count

    def before_cuda_graph(self, batch: Batch) -> Batch:
        batch, self.carried = self._with_resets(batch, self.carried)
        # Resetting widens these, and one graph should serve every batch.
        return batch | {name: batch[name].long() for name in ("_previous_tokens", "tokens")}

    def metrics(self, model: nn.Module, batch: Batch) -> dict[str, Score]:
        total, count, self._evaluation_state = self._run(model, batch, self._evaluation_state)
        real = int(batch["mask"][batch["index"] >= 0].sum())
        return {
            "bits_per_char": (total / math.log(2), count),
            "loss": (total, count),
            "unknown_characters": (real - count, real),
        }

    def report(self, model: nn.Module, line: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """As in Caffe2's reports, the two losses are in nats a window."""
        settings, characters = self.settings, self.settings.characters
        figures = {
            "characters_per_second": line["samples_per_second"] * settings.seq_length,
            "bits_per_char": line["loss"] / math.log(2),
            "window_loss": line["loss"] * settings.seq_length,
            "smoothed_window_loss": line["smoothed_loss"] * settings.seq_length,
        }
        text = (
            "  {characters_per_second:,.0f} characters/s  {steps_per_second:,.1f} iterations/s  "
            "loss a window {window_loss:.2f}, smoothed {smoothed_window_loss:.2f}  "
            "{bits_per_char:.3f} bits a character"
        ).format_map({**line, **figures})
        generator = torch.Generator().manual_seed(line["step"])
        first = characters[torch.randint(len(characters), (), generator=generator)]
        if settings.sample_length:
            sample = first + self._generate(model, first, settings.sample_length, 1.0, generator)
            text += "".join(f"\n  | {row}" for row in sample.splitlines())
        return figures, text

    def predict(
        self,
        model: nn.Module,
        inputs: Sequence[str],
        length: int = 500,
        temperature: float = 1,
        seed: int = 0,
    ) -> Iterator[dict[str, Any]]:
        generator = torch.Generator().manual_seed(seed)
        for prompt in inputs:
            if unknown := "".join(sorted(set(prompt) - set(self.settings.characters))):
                yield {"input": prompt, "error": f"the model has never seen {unknown!r}"}
                continue
            yield {"text": prompt + self._generate(model, prompt, length, temperature, generator)}

    def predict_fields(self, model: nn.Module, batch: Batch) -> dict[str, Any]:
        batch, state = self._with_resets(batch, self._evaluation_state)
        logits, self._evaluation_state = model(batch["_previous_tokens"].long(), state)
        return {"tokens": logits.argmax(dim=2)}

    def export(self, model: nn.Module) -> OnnxGraph:
        assert isinstance(model, CharNetwork)
        model.is_portable = True
        rows, steps = {0: "batch"}, {0: "batch", 1: "steps"}
        tokens = torch.arange(15).view(3, 5) % len(self.settings.characters)
        return OnnxGraph(
            module=model,
            inputs={"tokens": tokens, "state": model.first_state(3) + 0.1},
            outputs=("logits", "next_state"),
            dynamic_axes={"tokens": steps, "logits": steps, "state": rows, "next_state": rows},
            preprocessing=(
                "A token is a place in `characters`, or -1 before a text. The state is zeros at "
                "first, and then the last call's next_state."
            ),
            decoding="Each step's logits are of the next token.",
            metadata={"characters": self.settings.characters},
        )

    def _run(
        self, model: nn.Module, batch: Batch, carried: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The summed loss, its count and the next state."""
        if "_continues" in batch:
            batch, carried = self._with_resets(batch, carried)
        inputs, targets = batch["_previous_tokens"].long(), batch["tokens"].long()
        is_scored = batch["mask"] & (targets < len(self.settings.characters))
        targets = torch.where(is_scored, targets, _IGNORED).flatten()
        logits, carried = model(inputs, carried)
        total = functional.cross_entropy(logits.flatten(0, 1), targets, reduction="sum")
        return total, (targets >= 0).count_nonzero(), carried

    def _with_resets(
        self, batch: Batch, carried: torch.Tensor | None
    ) -> tuple[Batch, torch.Tensor]:
        """The batch without its markers, and the state to start from. Most need no reset."""
        tensors = {name: batch[name] for name in ("_previous_tokens", "tokens", "mask", "index")}
        is_plain = batch["_continues"].numpy().all() and batch["index"].numpy().min() >= 0
        if carried is not None and len(carried) == len(batch["index"]) and is_plain:
            return tensors, carried
        inputs, targets = batch["_previous_tokens"].long(), batch["tokens"].long()
        state = torch.zeros(len(inputs), 2, self.settings.hidden_size, device=inputs.device)
        if carried is not None:
            rows = batch["_continues"][: len(carried)].nonzero()[:, 0]
            state[rows] = carried[rows]
        inputs[batch["_start"] == 0, 0] = -1
        targets[batch["index"] < 0] = _IGNORED
        return tensors | {"_previous_tokens": inputs, "tokens": targets}, state

    @torch.no_grad()
    def _generate(
        self, model: nn.Module, prompt: str, length: int, temperature: float, rng: torch.Generator
    ) -> str:
        assert isinstance(model, CharNetwork)
        characters, state, text = self.settings.characters, model.first_state(1), []
        tokens = [*map(characters.index, prompt)] or [-1]
        for _ in range(length):
            logits, state = model(torch.tensor([tokens], device=state.device), state)
            tokens = [choose(logits[0, -1], temperature, rng)]
            text.append(characters[tokens[0]])
        return "".join(text)


def _characters_of(data: Dataset) -> str:
    tokens = data.fields.get("tokens")
    if not tokens or len(tokens.shape or ()) != 1 or {*map(len, tokens.names or ())} != {1}:
        raise ShardlineError(
            f"{folder_of(data)} does not hold text: chars needs tokens, as `pack-shards corpus` "
            f"makes them, and it has {', '.join(data.fields)}."
        )
    return "".join(tokens.names or ())
