"""The `lines` and `signs` presets: any width, any padding, any colours, and turned crops."""

import json
import string

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein

from shardline.pipeline import Dataset, Field, Loader
from shardline.pipeline.transforms import Fit
from shardline.training import fit, load
from shardline.training.recipes.ocr.reader import ink, line_steps, lines_network
from shardline.training.recipes.ocr.recipe import OcrRecipe
from shardline.training.recipes.ocr.settings import PRESETS, OcrSettings
from shardline.training.runs import builtin
from shardline.training.runs.weights import save_weights
from shardline.training.setup.components import recipe_loader
from tests.support import BACKENDS, cli, cli_json, image_file, picture, run_examples, write
from tests.training.recipes.test_ocr import batch_of, certain_of

BARS = {"a": slice(2, 8), "B": slice(2, 14), ",": slice(11, 14), " ": slice(0, 0)}


def drawn(text):
    """A 16-pixel line in a font of bars."""
    pixels = np.full((16, 12 * len(text) + 5, 3), 230, np.uint8)
    for place, character in enumerate(text):
        pixels[BARS[character], 12 * place + 4 : 12 * place + 9] = 20
    return pixels


def texts(seed, count, most_words):
    rng = np.random.default_rng(seed)
    words = ["a", "B", "aB", "Ba,", "aa"]
    return [" ".join(rng.choice(words, rng.integers(1, most_words + 1))) for _ in range(count)]


def lines(path, labels):
    fields = {"image": Field("image", shape=(16, None, 3)), "text": Field("text")}
    return write(path, [{"image": drawn(text), "text": text} for text in labels], fields=fields)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("lines")
    small = {"steps": 100, "batch_size": 8, "channels": 6, "height": 16, "learning_rate": 0.02}
    data = lines(home / "data", texts(0, 200, 3))
    fit("ocr", data, home / "run", preset="lines", precision="float32", threads=1, **small)
    return home / "run"


def test_it_reads_longer_lines_than_it_has_seen_in_every_way(trained, tmp_path, monkeypatch):
    labels = texts(1, 12, 8)
    scores = cli_json("eval", trained, "--data", lines(tmp_path / "d", labels))
    assert scores["character_error_rate"] < 0.02
    assert scores["word_error_rate"] < 0.05
    assert "character_error_rate" in json.loads((trained / "run.json").read_text())["best"]

    model = load(trained)
    together = model.predict([drawn(text) for text in labels])
    cli("export", trained, "--out", tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    read = run_examples("docs/export.md")["read"]
    for text, record in zip(labels, together, strict=True):
        (tmp_path / "line.png").write_bytes(image_file(drawn(text)))
        alone = model.predict(drawn(text))
        expected = (record["text"], pytest.approx(record["confidence"], abs=1e-3))
        assert read("line.png") == expected == tuple(alone.values())


def test_padding_gives_a_pattern_no_room(trained):
    short, long = load(trained).predict([drawn("a"), drawn("a" * 9)], regex="a{9}")
    assert (short, long["text"]) == ({"text": "", "confidence": 0}, "a" * 9)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 37, 63, 64])
def test_what_is_beyond_a_lines_width_changes_nothing(width):
    torch.manual_seed(width)
    model, images = lines_network(16, 2, 5), torch.randn(2, 3, 16, 64)
    for parameter in model.parameters():  # Or the norms' shifts would be zero, as the padding is.
        torch.nn.init.normal_(parameter, std=0.4)
    padded = model.eval()(images, torch.tensor([width, 64]))[0]
    (alone,) = model(images[:1, :, :, :width])
    assert len(alone) == line_steps(width)
    torch.testing.assert_close(padded[: len(alone)], alone, atol=1e-3, rtol=1e-3)
    assert (padded[len(alone) :].exp() == torch.tensor([0, 0, 0, 0, 1])).all()


@pytest.mark.parametrize("speedups", [(), ("ctc",)])
def test_a_lines_loss_does_not_depend_on_its_batch(trained, tmp_path, speedups):
    recipe = OcrRecipe(OcrSettings(**PRESETS["lines"], height=16, speedups=speedups))
    labels, network = ["B", "aB Ba, a B aa", "aa"], load(trained).network
    data = Dataset(lines(tmp_path / "d", labels)).with_column("text", ["a", "aB B", "a" * 5])

    def loss(batch_size):
        batches = recipe_loader(recipe, data, False, batch_size=batch_size)
        return np.sum([[float(x) for x in recipe.loss(network, each)] for each in batches], axis=0)

    with torch.no_grad():
        assert loss(3) == pytest.approx(loss(1), rel=1e-4)
        assert loss(3)[1] == 2
    assert recipe.trainable(data)[1] == {"too long for their own CTC steps": 1}


def test_batches_have_few_widths_and_little_padding(tmp_path):
    recipe = OcrRecipe(OcrSettings(**PRESETS["lines"], height=16, augment=True))
    data = Dataset(lines(tmp_path / "d", texts(0, 96, 20)))
    batches = list(recipe_loader(recipe, data, True, batch_size=4))
    widths = [each["image"].shape[3] for each in batches]
    assert all(width % 64 == 0 for width in widths)
    assert 4 * sum(widths) < 1.15 * sum(int(each["_length_image"].sum()) for each in batches)


@pytest.mark.parametrize("backend", BACKENDS)
def test_fit_without_a_width_keeps_the_proportions(tmp_path, backend):
    crops = [picture(0, 64, 301), picture(1, 16, 9), picture(2, 32, 50)]
    data = Dataset(write(tmp_path / "d", [{"image": each} for each in crops]))
    transforms = [Fit("image", (32, None))]
    (batch,) = Loader(data, 3, shuffle=False, transforms=transforms, backend=backend)
    assert [each.shape[:2] for each in batch["image"]] == [(32, 151), (32, 18), (32, 50)]
    assert np.array_equal(batch["image"][2], crops[2])


def test_error_rates_are_of_all_characters_and_words():
    recipe = OcrRecipe(OcrSettings(alphabet="ab ", width=24))
    output = certain_of(["ab ba.", "a.....", "b....."], "ab ")
    metrics = recipe.metrics(lambda _: output, batch_of(["ab bb", "a b a", "a"], [0, 1, -1]))
    assert (metrics["character_error_rate"], metrics["word_error_rate"]) == ((5, 10), (3, 5))


def test_other_presets_warn_of_lines_and_case_keeps_the_spaces(tmp_path):
    data = lines(tmp_path / "d", ["aB Ba, aB a"] * 2)
    command = ["train", "ocr", "--data", data, "--steps", 1, "--set=channels=1", "--set=holdout=0"]
    assert "--preset lines" in cli(*command, "--run", tmp_path / "a", "--set=ignore= ,").stderr
    cli(*command, "--run", tmp_path / "b", "--preset=lines", "--set=case_sensitive=false")
    expected = set(string.printable[:95]) - set(string.ascii_uppercase)
    assert set(load(tmp_path / "b").recipe.settings.alphabet) == expected


@pytest.mark.parametrize(
    "colours", [[(-1, -1, -1), (1, 1, 1)], [(1, 1, 1), (0, 0, 0)], [(0.6, -0.5, 0), (-0.6, 0.6, 0)]]
)
def test_any_two_colours_give_the_same_dark_ink(colours):
    is_ink = torch.from_numpy(drawn("aB a")[..., :1] < 128)
    image = torch.where(is_ink, *torch.tensor(colours).float()).permute(2, 0, 1)
    found = ink(image[None])[0, 0]
    expected = (is_ink.float().mean() - is_ink[..., 0].float()) / is_ink.float().std()
    torch.testing.assert_close(found, expected, atol=0, rtol=0.1)
    assert ink(torch.full((1, 3, 16, 9), 0.3)).abs().max() < 1e-3


def test_a_tall_crop_is_also_read_turned_both_ways(trained, tmp_path):
    model, word = load(trained), drawn("aB Ba,")
    crops = [np.rot90(word, turn).copy() for turn in (0, 1, -1)]
    assert [each["text"] == "aB Ba," for each in model.predict(crops)] == [True, False, False]
    model.recipe.settings.turn_tall = True
    assert [each["text"] for each in model.predict(crops)] == ["aB Ba,"] * 3
    data = write(tmp_path / "d", [{"image": each, "text": "aB Ba,"} for each in crops])
    assert model.evaluate(Dataset(data))["word_accuracy"] == 1


@pytest.mark.parametrize("preset", ["signs", "lines"])
def test_compact_weights_are_small_enough_to_ship(preset, tmp_path):
    recipe = OcrRecipe(OcrSettings(**PRESETS[preset]))
    save_weights(tmp_path / "w", recipe, recipe.model().state_dict(), {}, compact=True)
    for path in [tmp_path / "w", *builtin.FOLDER.glob("*")]:
        assert path.stat().st_size <= 3_000_000


PRINTED = [
    "The quick brown fox jumps over the lazy dog, and then (at 4:30) runs back to where it began.",
    "Total: $1,275.60",
    "WHY NOT?",
]


def printed(text, size, ink, ground):
    """By Pillow, in its own font: the built-in reader has seen neither."""
    font = ImageFont.load_default(size)
    left, top, right, bottom = font.getbbox(text)
    line = Image.new("RGB", (right - left + 8, bottom - top + 8), ground)
    ImageDraw.Draw(line).text((4 - left, 4 - top), text, ink, font)
    return line


@pytest.mark.parametrize("look", [(40, "black", "white"), (18, "yellow", "navy")])
def test_the_built_in_reader_reads_print(look):
    records = load("builtin:lines").predict([printed(text, *look) for text in PRINTED])
    readings = [each["text"] for each in records]
    assert sum(map(Levenshtein.distance, readings, PRINTED)) <= 0.02 * len("".join(PRINTED))


@pytest.mark.parametrize(("turn", "count"), [(0, 4), (15, 4), (90, 2)])
def test_the_built_in_street_reader_reads_words_names_and_codes(turn, count):
    texts = ["HOTEL", "Bakery", "Zabrisko", "KX4471"][:count]  # A name may win upside down.
    signs = [printed(text, 28, "yellow", "navy") for text in texts]
    turned = [x.rotate(turn, Image.Resampling.BICUBIC, True, fillcolor="navy") for x in signs]
    records = load("builtin:street").predict(turned)
    assert [each["text"] for each in records] == [text.lower() for text in texts]


def test_the_built_in_reader_is_a_start_for_another_alphabet(tmp_path):
    samples = [
        {"image": np.array(printed(text, 24, "black", "white")), "text": text.replace("$", "£")}
        for text in PRINTED[1:]
    ]
    options = {"preset": "lines", "alphabet_from_data": True, "case_sensitive": True, "holdout": 0}
    data = write(tmp_path / "d", samples)
    fit("ocr", data, tmp_path / "r", init="builtin:lines", steps=1, learning_rate=1e-5, **options)
    tuned = load(tmp_path / "r")
    assert "£" in tuned.recipe.settings.alphabet
    assert tuned.predict(samples[1]["image"])["text"] == "WHY NOT?"
