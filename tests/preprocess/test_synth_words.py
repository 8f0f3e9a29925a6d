import random
from pathlib import Path

import numpy as np
import pytest
from fontTools import subset
from fontTools.ttLib import TTFont
from PIL import Image, ImageFont, features

from shardline.pipeline import Dataset
from shardline.preprocess.synth import scene
from shardline.preprocess.synth.fonts import load_fonts
from shardline.preprocess.synth.lettering import draw_word
from tests.support import cli, cli_json, folder_bytes

DEJAVU = Path("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf")


def generate(out, *options, count=40):
    cli("pack", "synth-words", "--count", count, "--out", out, *options)
    return Dataset(out)


def save_font(path, characters=None, renamed=None):
    """Pillow's own font, with fewer glyphs or with other names for them."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(ImageFont.load_default(20).font_bytes)
    font = TTFont(path)
    if characters:
        subsetter = subset.Subsetter()
        subsetter.populate(text=characters)
        subsetter.subset(font)
    if renamed:
        for table in font["cmap"].tables:
            table.cmap.update({ord(a): table.cmap[ord(b)] for a, b in renamed.items()})
    font.save(path)


def test_a_sample_depends_only_on_seed_and_number(tmp_path):
    options = ["--shard-size", "100kB"]
    data = generate(tmp_path / "one", *options, "--workers", 1)
    generate(tmp_path / "two", *options, "--workers", 2)
    assert folder_bytes(tmp_path / "one") == folder_bytes(tmp_path / "two")
    fewer = generate(tmp_path / "fewer", "--encoding", "png", count=9)
    np.testing.assert_equal(fewer[8], data[8])
    other = generate(tmp_path / "other", "--seed", 1)
    assert len({sample["image"].tobytes() for view in (data, other) for sample in view}) == 80


def test_labels_follow_the_word_list_and_the_length_limit(tmp_path):
    (tmp_path / "words.txt").write_text("abc\n\ncab\nabcabcabc\n", "utf-16")
    data = generate(tmp_path / "d", "--words", tmp_path / "words.txt", "--max-length", 3, count=200)
    texts = set(data.column("text").to_pylist())
    assert {"abc", "ABC", "Cab"} <= texts
    assert all(0 < len(text) <= 3 and set(text.lower()) <= set("abc0123456789") for text in texts)


def test_source_encoding_keeps_each_crops_own_size(tmp_path):
    data = generate(tmp_path / "d", "--encoding", "source")
    assert len({sample["image"].shape for sample in data}) > 20


def test_a_font_is_used_only_for_what_it_can_draw(tmp_path):
    save_font(tmp_path / "fonts" / "abc.ttf", "abc")
    save_font(tmp_path / "fonts" / "xyz.ttf", "xyzXYZ")
    (tmp_path / "fonts" / "broken.ttf").write_text("not a font")
    (tmp_path / "words.txt").write_text("abc\nxyz\n漢字\n", "utf-8")
    options = ["--fonts", tmp_path / "fonts", "--words", tmp_path / "words.txt"]
    notes = cli("pack", "synth-words", "--count", 100, "--out", tmp_path / "d", *options).stderr
    assert "broken.ttf" in notes
    assert "漢字" in notes
    for font, characters in [("abc.ttf", "abc"), ("xyz.ttf", "xyzXYZ")]:
        texts = Dataset(tmp_path / "d").where(f"font = '{font}'").column("text").to_pylist()
        assert set("".join(texts)) == set(characters)
    made = cli_json("info", tmp_path / "d")["made"]
    assert [font["name"] for font in made["fonts"]] == ["abc.ttf", "xyz.ttf"]


def test_a_font_of_symbols_is_left_out(tmp_path):
    save_font(tmp_path / "symbols.ttf", renamed={"a": "$", "b": "%"})
    assert load_fonts([str(tmp_path)], frozenset("abc")) == []


def test_words_that_no_font_can_draw_are_refused(tmp_path):
    (tmp_path / "words.txt").write_text("漢字\n", "utf-8")
    options = ["--count", 5, "--out", tmp_path / "d", "--words", tmp_path / "words.txt"]
    assert "No font can draw" in cli("pack", "synth-words", *options, status=1).stderr


def test_joined_scripts_are_refused_without_shaping(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "check", lambda name: False)
    (tmp_path / "words.txt").write_text("سلم\n", "utf-8")
    options = ["--count", 5, "--out", tmp_path / "d", "--words", tmp_path / "words.txt"]
    assert "FriBiDi" in cli("pack", "synth-words", *options, status=1).stderr


@pytest.mark.skipif(
    not (features.check("raqm") and DEJAVU.exists()), reason="needs FriBiDi, DejaVu"
)
def test_arabic_is_joined_and_runs_from_right_to_left():
    (font,) = load_fonts([str(DEJAVU)], frozenset("لسس"))
    ink = np.asarray(draw_word("لسس", font)) > 0
    assert ink.any(axis=0).all()
    tallest = np.flatnonzero(ink[0])  # The first letter, lam.
    assert tallest.min() > 0.8 * ink.shape[1]


@pytest.mark.parametrize("size", [(5, 24), (40, 16), (300, 24)])
def test_the_whole_word_stays_inside_the_crop(size, monkeypatch):
    """A word that is cut, as a bar with a dot in each corner is, would lose a dot."""
    from scipy.ndimage import label

    monkeypatch.setattr(scene, "_surround", lambda *_: None)
    ink = np.zeros((size[1], size[0] + 8), np.uint8)
    for rows in (slice(0, 3), slice(-3, None)):
        ink[rows, :3] = ink[rows, -3:] = 255
    for seed in range(200):
        word = Image.fromarray(ink)
        assert label(np.asarray(scene._frame(word, word, random.Random(seed))) > 100)[1] == 4
