"""`Policy`: play with a trained policy, one step at a time."""

import os
from collections.abc import Mapping

import torch
from numpy.typing import ArrayLike

from ..pipeline.errors import ShardlineError
from .model import load
from .recipes.policy.form import Action, PlayOptions
from .recipes.policy.observations import Observed
from .recipes.policy.recipe import PolicyRecipe


class Policy:
    """Plays with a run folder or a weights file of the recipe `policy`.

    Args:
        temperature: 0 takes the likeliest action, and 1 samples. Without chunks, continuous
            actions ignore it.
        context: Without chunks: how many recent frames it sees. By default, as in training.
        backbone: Where the network that made the features is now, if it has moved.
        which: A run's "last" weights, or its "best".
        action_steps: How many actions of a chunk to play before predicting the next.

    Example:
        policy = Policy("runs/pong")
        action, name = policy.act(frame)
        policy.reset()  # Before the next episode.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        temperature: float = 0,
        seed: int = 0,
        context: int | None = None,
        device: str = "auto",
        backbone: str | os.PathLike[str] | None = None,
        which: str | None = None,
        action_steps: int | None = None,
    ) -> None:
        loaded = load(model, which=which, device=device)
        if not isinstance(loaded.recipe, PolicyRecipe):
            raise ShardlineError(f"{model} was not trained with the recipe policy.")
        options = PlayOptions(temperature, seed, context, os.fspath(backbone or ""), action_steps)
        self._form = loaded.recipe.form
        self._player = self._form.player(loaded.network, options)

    def reset(self) -> None:
        """Start a new episode."""
        self._player.reset()

    @torch.inference_mode()
    def act(
        self, frame: Observed | Mapping[str, Observed], previous: ArrayLike | None = None
    ) -> Action:
        """The action for the next step, and its name.

        Args:
            frame: A dict with each camera's frame and each vector, by their fields' names, or
                the only one of them. A frame is uint8 RGB, RGBA or grey, or a Pillow image.
            previous: The action that was really taken, if it is not the one returned last.

        Example:
            action, _ = policy.act({"top": top, "wrist": wrist, "state": joints})
        """
        return self._player.act(self._form.named(frame), previous)
