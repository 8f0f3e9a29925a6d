"""Decoding that is held to a word list or a regex, against trying every path."""

import itertools
import math
import random
import re

import pytest
import torch

from shardline.pipeline import Dataset
from shardline.pipeline.errors import ShardlineError
from shardline.training import fit, load
from shardline.training.recipes.ocr.allowed import allowed_texts
from shardline.training.recipes.ocr.alphabet import Alphabet
from shardline.training.recipes.ocr.recipe import OcrRecipe
from shardline.training.recipes.ocr.settings import LOWER_CASE, OcrSettings
from tests.support import cli, cli_json, image_file, picture, write

STEPS = 6


def outputs(classes, count=20, steps=STEPS):
    """From nearly flat to nearly certain."""
    logits = torch.randn(count, steps, classes, generator=torch.Generator().manual_seed(0))
    return (logits * torch.linspace(0.2, 6, count).view(-1, 1, 1)).log_softmax(dim=2)


def assert_as_every_path_gives(alphabet, allowed, is_allowed):
    paths = list(itertools.product(range(alphabet.blank + 1), repeat=STEPS))
    letters = [*alphabet.characters, ""]
    texts = ["".join(letters[n] for n, _ in itertools.groupby(path)) for path in paths]
    rows = [row for row, text in enumerate(texts) if is_allowed(text)]
    for output in outputs(alphabet.blank + 1):
        score, best = output[range(STEPS), torch.tensor(paths)[rows]].sum(dim=1).max(dim=0)
        expected = (texts[rows[best]], pytest.approx(math.exp(score), rel=1e-4))
        assert alphabet.decode_allowed(output, allowed) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_word_list(seed):
    rng, alphabet = random.Random(seed), Alphabet("abc")
    words = ["".join(rng.choices("abc", k=rng.randint(1, 7))) for _ in range(4**seed + 2)]
    assert_as_every_path_gives(alphabet, allowed_texts(alphabet, words, None), words.__contains__)


def test_with_a_space_a_reading_is_several_words():
    alphabet, words = Alphabet("ab "), ["a", "bb", "ab a"]
    is_allowed = re.compile("(a|bb|ab a)( (a|bb|ab a))*").fullmatch
    assert_as_every_path_gives(alphabet, allowed_texts(alphabet, words, None), is_allowed)


@pytest.mark.parametrize(
    "regex", [r"a{2}\-\d", "^(ab|1)+$", "[^a]*a.?", r"\w{3,}", "b*", r"(?:a|1\-?){2}"]
)
def test_a_pattern(regex):
    alphabet = Alphabet("ab1-")
    allowed = allowed_texts(alphabet, None, regex)
    assert_as_every_path_gives(alphabet, allowed, re.compile(regex).fullmatch)


@pytest.mark.parametrize(
    ("words", "regex", "read"),
    [
        (["A-b", "1.1", "é"], None, "ab|11"),
        (None, r"[A-B]{2} ?\d/\d", "[ab][ab]11"),
        (None, r".{3}-", "..."),
        (None, r"[^A]\DB", "[b1][ab]b"),
    ],
)
def test_case_and_ignored_signs_count_as_they_do_in_labels(words, regex, read):
    alphabet = Alphabet("ab1", ignore="-./ ")
    allowed = allowed_texts(alphabet, words, regex)
    assert_as_every_path_gives(alphabet, allowed, re.compile(read).fullmatch)


def test_an_allowed_reading_keeps_its_confidence_and_no_fit_has_none():
    alphabet = Alphabet("ab")
    anything, too_long = (allowed_texts(alphabet, None, each) for each in (".*", "a{4}"))
    for output, (text, confidence) in zip(outputs(3), alphabet.decode(outputs(3)), strict=True):
        assert alphabet.decode_allowed(output, anything) == (text, pytest.approx(confidence))
        assert alphabet.decode_allowed(output, too_long) == ("", 0)


def test_a_list_that_is_far_larger_than_the_beam():
    alphabet = Alphabet("abcdefghijklmnopqrstuvwxyz")
    rng = random.Random(0)
    words = ["".join(rng.sample(alphabet.characters, 6)) for _ in range(10_000)]
    allowed = allowed_texts(alphabet, words, None)
    # Six letters on six steps have one path.
    paths = torch.tensor(alphabet.targets(words).each())
    for output in outputs(27):
        best = output[range(6), paths].sum(dim=1).argmax()
        assert alphabet.decode_allowed(output, allowed).text == words[best]


def test_right_to_left_words_come_back_as_listed():
    alphabet, word = Alphabet("\u05d0\u05d1"), "\u05d0\u05d1"
    output = torch.tensor([[0.1, 0.8, 0.1], [0.8, 0.1, 0.1]]).log()
    reading = alphabet.decode_allowed(output, allowed_texts(alphabet, [word], None))
    assert reading == (word, pytest.approx(0.64))


def read_with_doubt(text, instead, odds, regex=None, **settings):
    """A network sees `text`, and `odds` times less likely, the letter that differs in `instead`."""
    recipe = OcrRecipe(OcrSettings(**settings)).limited_to(None, regex)
    letters = recipe.settings.alphabet
    scores = torch.full((1, 25, len(letters) + 1), -30.0)
    scores[0, 1::2, -1] = scores[0, 2 * len(text) :, -1] = 0
    for place, (seen, other) in enumerate(zip(text, instead, strict=True)):
        scores[0, 2 * place, letters.index(other)] = -math.log(odds)
        scores[0, 2 * place, letters.index(seen)] = 0
    (record,) = recipe.predict_batch(lambda _: scores.log_softmax(dim=2), {"image": None})
    return record


@pytest.mark.parametrize(
    ("text", "instead", "odds", "expected"),
    [
        ("h0use", "house", 90, "house"),
        ("h0use", "house", 110, "h0use"),
        ("aard0ark", "aardvark", 90, "aard0ark"),  # A rare word has lower odds.
        ("kx4471", "kx4477", 2, "kx4471"),
        ("mouse", "house", 9, "mouse"),
    ],
)
def test_an_english_word_wins_within_its_odds(text, instead, odds, expected):
    record = read_with_doubt(text, instead, odds, word_odds=100)
    share = (odds if expected == text else 1) / (odds + 1)
    assert record == {"text": expected, "confidence": pytest.approx(share, rel=1e-4)}


def test_a_tall_crop_is_turned_before_its_word_is_corrected():
    recipe = OcrRecipe(OcrSettings(word_odds=100, turn_tall=True))
    upright, turned = torch.full((1, 25, 37), -30.0), torch.full((2, 25, 37), -30.0)
    upright[..., -1] = turned[:, 5:, -1] = 0
    for row, text in enumerate(["h0use", "zqxjv"]):
        turned[row, range(5), [LOWER_CASE.index(each) for each in text]] = 0
    turned[0, 1, LOWER_CASE.index("o")] = -3  # The right turn is the surer, but a letter out.
    turned[1, 0, LOWER_CASE.index("x")] = -1
    batch = {"image": [torch.zeros(60, 20, 3, dtype=torch.uint8)]}
    for transform in recipe.transforms(training=False):
        batch = transform(batch)
    (record,) = recipe.predict_batch(
        lambda images: (upright if len(images) == 1 else turned).log_softmax(dim=2), batch
    )
    assert record["text"] == "house"


def test_english_words_need_the_setting_and_follow_the_alphabet():
    assert read_with_doubt("h0use", "house", 2)["text"] == "h0use"
    assert read_with_doubt("h0use", "house", 2, ".*", word_odds=100)["text"] == "h0use"
    cased = {"alphabet": LOWER_CASE + "HOUSE", "case_sensitive": True, "word_odds": 100}
    assert read_with_doubt("HoUSE", "HOUSE", 2, **cased)["text"] == "HOUSE"
    assert read_with_doubt("字1", "字字", 2, alphabet="字1", word_odds=100)["text"] == "字1"


@pytest.mark.parametrize(
    ("words", "regex", "message"),
    [
        (["a"], "a", "not both"),
        (["é", ""], None, "None of the 1 words"),
        ([], None, "None of the 0 words"),
        ("absent.txt", None, "absent.txt cannot be read: No such file"),
        (None, "(a", "cannot be read"),
        (None, "[b-a]", "cannot be read"),
        (None, "a{3,2}", "cannot be read"),
        (None, r"(a)\1", "cannot be read"),
        (None, r"a\d", "Nothing in the model's alphabet matches"),
    ],
)
def test_mistakes_are_explained(words, regex, message):
    with pytest.raises(ShardlineError, match=message):
        allowed_texts(Alphabet("ab"), words, regex)


def test_predict_eval_and_load_take_both(tmp_path):
    data = write(tmp_path / "d", [{"image": picture(n), "text": "Open"} for n in range(3)])
    fit("ocr", data, run := tmp_path / "run", steps=1, channels=2, holdout=0)
    (crop := tmp_path / "a.png").write_bytes(image_file(picture(0)))
    (words := tmp_path / "words.txt").write_text("\ufeffOPEN\t12\r\n\r\ncafé\r\n", "utf-8")
    model = load(run)
    (record,) = cli_json("predict", run, crop, "--words", words)
    assert record == model.predict(crop, words=["open"])
    assert record["text"] == "open" != model.predict(crop)["text"]
    assert re.fullmatch(r"\d{4}", cli_json("predict", run, crop, "--regex", r"\d{4}")[0]["text"])
    assert cli_json("eval", run, "--data", data, "--words", words)["word_accuracy"] == 1
    scores = model.evaluate(Dataset(data), regex="opens", worst=1)
    assert (scores["character_error_rate"], scores["worst"][0]["text"]) == (0.25, "opens")
    assert not (run / "evaluations.jsonl").exists()
    words.write_text("open\r\n", "utf-16")
    assert model.predict(crop, words=words) == record
    words.write_bytes(b"caf\xe9")
    assert "words.txt is not text" in cli("predict", run, crop, "--words", words, status=1).stderr
