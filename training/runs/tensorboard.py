"""Copy a run's scalars, settings and pictures to TensorBoard, where it is installed."""

import logging
import math
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...pipeline.base.printing import printable

_log = logging.getLogger(__name__)


class Board:
    """Whatever an earlier launch wrote after `step` is hidden, since those steps run again."""

    def __init__(self, folder: Path, step: int, settings: Mapping[str, Any]) -> None:
        self._writer: Any = None
        if find_spec("tensorboard"):
            try:
                from torch.utils import tensorboard

                make: Any = tensorboard.SummaryWriter
                self._writer = make(str(folder), purge_step=step + 1, flush_secs=5)
                self._add_settings(settings)
            except Exception as error:  # A broken install must not stop training.
                _log.warning("Writing nothing for TensorBoard: %s", error)

    def add(self, line: Mapping[str, Any]) -> None:
        for name, value in line.items():
            value = math.nan if value is None else value  # As JSON holds one that is not finite.
            if self._writer and name not in ("step", "time") and isinstance(value, int | float):
                self._writer.add_scalar(printable(f"{line['kind']}/{name}"), value, line["step"])

    def add_picture(self, name: str, pixels: Any, step: int) -> None:
        if self._writer:
            self._writer.add_image(printable(f"images/{name}"), pixels, step, dataformats="HWC")

    def _add_settings(self, settings: Mapping[str, Any]) -> None:
        """For the HParams tab. `add_hparams` would put them in a run apart from the curves."""
        from torch.utils.tensorboard import summary

        describe: Any = summary.hparams
        values = {
            printable(name): x if isinstance(x, int | float) else printable(str(x))
            for name, x in settings.items()
        }
        self._writer.file_writer.add_summary(describe(values, {})[1])

    def close(self) -> None:
        if self._writer:
            self._writer.close()
