"""The packing job for generated word crops."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import features

from ...pipeline.errors import ShardlineError
from ...pipeline.files import hash_json
from ...pipeline.format.fields import Field
from ...pipeline.images import encode_png, fit_image
from ..crops import CropFormat
from ..job import Sample
from .fonts import Font, load_fonts
from .lettering import draw_styled_word, draw_word, needs_shaping
from .scene import on_paper, photographed
from .texts import characters_of, choose_text, load_words

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SynthWordsJob:
    """Sample i depends only on the seed, i, the settings, the words and the fonts."""

    count: int
    seed: int
    words: list[str]
    fonts: list[Font]
    max_length: int
    clean: bool
    crop_format: CropFormat

    kind = "words"
    changed_at = 0.0  # The description holds a hash of every input.

    @property
    def fields(self) -> dict[str, Field]:
        return self.crop_format.fields

    @property
    def columns(self) -> dict[str, Field]:
        return {"font": Field("text")}

    def __len__(self) -> int:
        return self.count

    def describe(self) -> dict[str, Any]:
        return {
            "by": "pack-shards synth-words",
            "layout": "generated",
            "count": self.count,
            "seed": self.seed,
            "max_length": self.max_length,
            "clean": self.clean,
            "words": {"count": len(self.words), "hash": hash_json(self.words)},
            "fonts": [{"name": font.name, "hash": font.hash} for font in self.fonts],
        } | self.crop_format.describe()

    def with_encoding(self, encoding: str) -> Self:
        return replace(self, crop_format=replace(self.crop_format, encoding=encoding))

    def load(self, positions: range) -> Iterator[Sample]:
        return map(self._sample, positions)

    def _sample(self, position: int) -> Sample:
        source = f"seed-{self.seed}/{position}"
        rng = random.Random(source)
        text, font = self._text_and_font(rng)
        if self.clean:
            image = on_paper(draw_word(text, font), rng)
        else:
            neighbour = draw_word(*self._text_and_font(rng, font))
            image = photographed(draw_styled_word(text, font, rng), neighbour, rng)
        is_fitted = self.crop_format.is_fitted
        stored = (
            fit_image(image, self.crop_format.size) if is_fitted else encode_png(np.asarray(image))
        )
        return Sample(source, {"image": stored, "text": text}, {"font": font.name})

    def _text_and_font(
        self, rng: random.Random, first_choice: Font | None = None
    ) -> tuple[str, Font]:
        while True:  # Ends, because some font can draw each word as it is listed.
            text = choose_text(self.words, self.max_length, rng)
            font = first_choice or rng.choice(self.fonts)
            if text and font.characters.issuperset(text):
                return text, font
            if text and (able := [f for f in self.fonts if f.characters.issuperset(text)]):
                return text, rng.choice(able)


def synth_words_job(
    count: int,
    crop_format: CropFormat,
    *,
    seed: int = 0,
    fonts: Sequence[str] = (),
    word_list: Path | None = None,
    text_encoding: str | None = None,
    max_length: int = 14,
    clean: bool = False,
) -> SynthWordsJob:
    words = load_words(word_list, text_encoding, max_length)
    if not features.check("raqm") and (joined := next(filter(needs_shaping, words), None)):
        raise ShardlineError(
            f"{word_list} has words that need shaping, such as {joined!r}, and Pillow cannot shape "
            "text here. Install FriBiDi (on Debian, the package libfribidi0)."
        )
    loaded = load_fonts(fonts, characters_of(words))
    coverages = sorted({font.characters for font in loaded}, key=len, reverse=True)
    drawable = [word for word in words if any(known.issuperset(word) for known in coverages)]
    if not drawable:
        raise ShardlineError(
            f"No font can draw any of the words, such as {words[0]!r}. Name others with --fonts."
        )
    if len(drawable) < len(words):
        example = min(set(words) - set(drawable))
        left_out = len(words) - len(drawable)
        _log.warning("Leaving out %d words that no font can draw, such as %r.", left_out, example)
    _log.info("Drawing %s words in %s fonts.", f"{len(drawable):,}", f"{len(loaded):,}")
    return SynthWordsJob(count, seed, drawable, loaded, max_length, clean, crop_format)
