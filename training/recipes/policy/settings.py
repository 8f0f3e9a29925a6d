"""The policy's settings and presets."""

from typing import Any, Literal

from ...settings import SettingError, Settings, setting

PRESETS: dict[str, dict[str, Any]] = {
    "reference": {
        "epochs": 100,
        "window": 25,
        "stride": 23,
        "batch_size": 10,
        "previous_actions": True,
        "width": 768,
        "layers": 12,
        "heads": 12,
        "mlp": 2048,
        "positions": 1024,
        "start_token": 128,
        "embedding_range": 1.0,
        "standardise": False,
        "optimizer": "adam",
        "learning_rate": 6.25e-5,
        "weight_decay": 0.0,
        "clip_norm": 0.0,
    },
    "chunks": {
        "steps": 5000,
        "chunk": 16,
        "window": 2,
        "stride": 1,
        "batch_size": 192,
        "width": 256,
        "layers": 4,
        "mlp": 256,
        "channels": 32,
        "optimizer": "muon",
        "learning_rate": 4e-3,
    },
}


class PolicySettings(Settings):
    steps = 4000
    batch_size = 32
    learning_rate = 2e-3
    holdout = 0.1

    chunk: int = setting(0, "Actions to predict at once; 0 predicts one, with a transformer.")
    action_steps: int = setting(
        0,
        "Actions of a chunk to play before predicting again; 0 for a quarter of it.",
        may_change=True,
    )
    observations: tuple[str, ...] = setting(
        (), "With chunks: the fields that the policy sees, such as frames,state[:2]."
    )
    relative_to: str = setting("", "With chunks: predict actions relative to this observation.")
    camera_window: int = setting(1, "With chunks: frames seen from each camera.", minimum=1)
    window: int = setting(4, "Time steps that the model sees at once.", minimum=1)
    stride: int = setting(3, "Steps from one training window to the next.", minimum=1)
    previous_actions: bool = setting(
        False, "Show the model its previous actions. It may then learn only to repeat them."
    )
    start_token: int = setting(
        -1, "The class that stands for the action before an episode; -1 for none.", minimum=-1
    )
    width: int = setting(128, "The width of the transformer, or with chunks of the MLP.", minimum=1)
    layers: int = setting(2, "Layers of the transformer, or with chunks of the MLP.", minimum=1)
    heads: int = setting(4, "The transformer's attention heads.", minimum=1)
    mlp: int = setting(256, "The hidden width of each layer's MLP.", minimum=1)
    positions: int = setting(0, "The number of position embeddings, if more than window.")
    embedding_range: float = setting(0.05, "Embeddings are initialised between 0 and this.")
    channels: int = setting(16, "Channels of the first convolution on frames.", minimum=1)
    standardise: bool = setting(True, "Centre and scale the inputs and continuous actions.")
    optimizer: Literal["adamw", "muon", "adam"] = setting(
        "adamw", "adamw, muon, or adam with a constant learning rate."
    )
    inputs: Literal["frames", "features"] = setting(
        "features", "Without chunks: the field that the policy sees, frames or features."
    )
    input_shape: tuple[int, ...] = setting((), "The shape of one step's input. Set from the data.")
    observation_shapes: str = setting("", "Each observation's shape, as JSON. Set from the data.")
    frame_size: tuple[int, ...] = setting((), "Resize frames to this height,width.", minimum=1)
    extractor: str = setting("", "The network that made the features, as JSON. Set from the data.")
    action_names: tuple[str, ...] = setting((), "The names of discrete actions. Set from the data.")
    action_shape: tuple[int, ...] = setting((), "A continuous action's shape. Set from the data.")
    action_columns: tuple[str, ...] = setting(
        (), "The names of an action's dimensions. Set from the data."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads or len(self.frame_size) not in (0, 2):
            raise SettingError("heads must divide width, and frame_size is a height and a width.")
        if self.action_steps > self.chunk:
            raise SettingError(f"action_steps cannot be more than chunk, which is {self.chunk}.")
        if self.chunk and self.previous_actions:
            raise SettingError("previous_actions is only for chunk=0.")
        if not self.chunk and (self.observations or self.relative_to):
            raise SettingError("observations and relative_to need --preset chunks.")

    @property
    def played(self) -> int:
        return self.action_steps or max(1, self.chunk // 4)

    def steps_seen(self, is_camera: bool) -> int:
        return self.camera_window if is_camera else self.window
