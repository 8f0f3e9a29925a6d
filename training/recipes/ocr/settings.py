"""The ocr recipe's settings and presets."""

import string
from typing import Any, Literal

from ...settings import SettingError, Settings, setting

LOWER_CASE = string.digits + string.ascii_lowercase
PUNCTUATION = string.punctuation + " "
REFERENCE_LENGTH = 13

_Network = Literal["quick", "upright", "street", "cnnctc", "signs", "lines"]
_Optimizer = Literal["adamw", "muon", "rmsprop"]
_Schedule = Literal["linear", "cosine"]


class OcrSettings(Settings):
    alphabet: str = setting(LOWER_CASE, "The characters to read, taken literally.")
    alphabet_from_data: bool = setting(False, "Make the alphabet from the training labels.")
    case_sensitive: bool = setting(False, "Keep the labels' case. If false, they are lower-cased.")
    ignore: str = setting("", "Characters to take out of labels, unless they are in the alphabet.")
    max_length: int = setting(0, "Longer labels are left out of training; 0 for no limit.")
    height: int = setting(32, "The input's height. Data of one size sets it.", minimum=8)
    width: int = setting(100, "The input's width. The lines network takes any.", minimum=8)
    network: _Network = setting("quick", "Choose signs, lines, quick, upright, street or cnnctc.")
    channels: int = setting(24, "The first layer's channels. The others scale with it.", minimum=1)
    optimizer: _Optimizer = setting("adamw", "Choose adamw, muon or rmsprop (centred).")
    schedule: _Schedule = setting("linear", "The learning rate's decay: linear or cosine.")
    augment: bool = setting(False, "Distort and recolour crops as they are loaded.")
    turn_tall: bool = setting(False, "Also read tall crops turned both ways.", may_change=True)
    word_odds: float = setting(
        1.0,
        "Prefer an English word to a reading that is up to this many times likelier; 1 for never.",
        minimum=1,
        may_change=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        alphabet = self.alphabet
        has_capitals = alphabet != alphabet.lower() and not self.case_sensitive
        if not alphabet or has_capitals or len(set(alphabet)) < len(alphabet):
            raise SettingError(
                "The alphabet lists each character once, and letters in lower case unless "
                "case_sensitive=true."
            )
        if self.network == "cnnctc" and self.height < 32:
            raise SettingError(f"cnnctc needs a height of at least 32, not {self.height}.")


PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"steps": 10_000, "learning_rate": 4e-3, "warmup_steps": 200},
    "street": {
        "network": "upright",
        "channels": 32,
        "optimizer": "muon",
        "ignore": PUNCTUATION,
        "steps": 7_500,
        "batch_size": 128,
        "learning_rate": 5e-3,
        "warmup_steps": 100,
        "weight_decay": 0.1,
    },
    "signs": {
        "network": "signs",
        "channels": 32,
        "optimizer": "muon",
        "ignore": PUNCTUATION,
        "turn_tall": True,
        "word_odds": 100.0,
        "steps": 9_000,
        "batch_size": 128,
        "learning_rate": 5e-3,
        "warmup_steps": 100,
        "weight_decay": 0.1,
    },
    "lines": {
        "network": "lines",
        "channels": 24,
        "optimizer": "muon",
        "alphabet": LOWER_CASE + string.ascii_uppercase + PUNCTUATION,
        "case_sensitive": True,
        "steps": 10_000,
        "batch_size": 24,
        "learning_rate": 5e-3,
        "warmup_steps": 100,
        "weight_decay": 0.1,
    },
    "reference": {
        "epochs": 3,
        "network": "cnnctc",
        "channels": 32,
        "optimizer": "rmsprop",
        "schedule": "cosine",
        "max_length": REFERENCE_LENGTH,
        "batch_size": 192,
        "seed": 1,
        "learning_rate": 5e-4,
        "warmup_steps": 2000,
        "weight_decay": 0.0,
        "clip_norm": 0.0,
        "validate_every": 2000,
        "checkpoint_every": 2000,
        "keep_checkpoints": 5,
    },
}
