import json
import math

import pyarrow as pa
import pytest
import torch

from shardline.pipeline import Dataset
from shardline.training.ocr.alphabet import Alphabet
from shardline.training.ocr.recipe import OcrRecipe, OcrSettings
from tests.support import BACKENDS, cli, cli_json, image_file, picture, read_jsonl, write


def certain_of(paths, alphabet):
    """Log-probabilities that give 0.9 to each step of a path, where a dot is the blank."""
    classes = torch.tensor([[(alphabet + ".").index(step) for step in path] for path in paths])
    chosen = torch.nn.functional.one_hot(classes, len(alphabet) + 1).bool()
    return torch.where(chosen, 0.9, 0.1 / len(alphabet)).log().requires_grad_()


def batch_of(texts, index=None):
    return {"image": None, "text": texts, "index": torch.tensor(index or range(len(texts)))}


def test_greedy_decoding_merges_repeats_and_then_drops_blanks():
    texts, confidences = Alphabet("ab").decode(certain_of(["aa.abb", "......"], "ab"))
    assert texts == ["aab", ""]
    assert confidences == pytest.approx([0.9**6] * 2)


def test_an_alphabet_is_taken_literally():
    alphabet = Alphabet("][?*^-\\a漢")
    labels = alphabet.encode(pa.array(["[A-z]", "^?*\\", "漢😀字", ""], pa.large_string()))
    assert alphabet.comparable(labels) == ["[a-]", "^?*\\", "漢", ""]


def test_labels_that_ctc_cannot_learn_are_counted_by_reason(tmp_path):
    texts = ["aaa", "aaaa", "", "a-b", "ABCDEF", "abcdefg", "a", "aa!aaaaaa"]
    samples = [{"image": picture(0), "text": text} for text in texts]
    data = Dataset(write(tmp_path / "d", samples, shard_size=15_000))
    kept, skipped = OcrRecipe(OcrSettings(width=24))._trainable(data)
    assert kept.column("text").to_pylist() == ["aaa", "ABCDEF", "a"]
    assert skipped == {
        "with an empty label": 1,
        "with characters outside the alphabet": 2,
        "too long for 6 CTC steps": 2,
    }


def test_the_loss_is_a_sum_that_skips_padding_and_impossible_labels():
    recipe = OcrRecipe(OcrSettings(alphabet="ab", width=24))
    output = certain_of(["ababab"] * 5, "ab")
    batch = batch_of(["aaaa", "ABABAB", "", "ababab", "bababa"], [0, 1, 2, 3, -1])
    total, count = recipe.loss(lambda _: output, batch)
    assert (total.item(), count) == (pytest.approx(-12 * math.log(0.9)), 2)
    total, count = recipe.loss(lambda _: output, batch_of(["aaaa", "", "x", "x", "x"]))
    total.backward()
    assert (total.item(), count, output.grad.abs().sum().item()) == (0, 0, 0)


def test_metrics_count_every_real_sample_and_compare_stripped_lower_case():
    recipe = OcrRecipe(OcrSettings(alphabet="ab", width=24))
    output = certain_of(["a.b...", "a.b...", "a.....", "......", "a....."], "ab")
    batch = batch_of(["A-B!", "abab", "aaaaaaaaaa", "b", "a"], [0, 1, 2, 3, -1])
    metrics = recipe.metrics(lambda _: output, batch)
    assert metrics["word_accuracy"] == (1, 4)
    assert metrics["edit_similarity"] == (pytest.approx(1 + 0.5 + 0.1), 4)


@pytest.mark.parametrize(("height", "width"), [(32, 100), (48, 161), (9, 10)])
def test_the_model_follows_the_size_of_the_data(tmp_path, height, width):
    write(tmp_path / "d", [{"image": picture(0, height, width), "text": "a"}] * 3)
    cli("train", "ocr", "--data", tmp_path / "d", "--run", tmp_path / "r", "--steps", 1)
    settings = json.loads((tmp_path / "r" / "run.json").read_text())["settings"]
    assert (settings["height"], settings["width"]) == (height, width)


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    (folder / "words.txt").write_text("\n".join(map(str, range(100))))
    for name, seed, count in [("train", 0, 2000), ("unseen", 1, 100)]:
        cli(
            *("pack", "synth-words", "--count", count, "--seed", seed, "--out", folder / name),
            *(
                "--clean",
                "--max-length",
                2,
                "--words",
                folder / "words.txt",
                "--encoding",
                "source",
            ),
        )
    return folder


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_learns_to_read_unseen_crops(numbers, tmp_path, backend):
    run, unseen = tmp_path / "run", Dataset(numbers / "unseen")
    cli(
        *("train", "ocr", "--data", numbers / "train", "--run", run, "--backend", backend),
        *("--steps", 250, "--batch-size", 16, "--set", "width=40", "--set", "channels=12"),
    )
    assert json.loads((run / "run.json").read_text())["execution"]["backend"] == backend
    scores = cli_json("eval", run, "--data", numbers / "unseen", "--batch-size", 33)
    assert scores["samples"] == 100
    assert scores["edit_similarity"] >= scores["word_accuracy"] > 0.9

    (tmp_path / "crops").mkdir()
    for number, sample in enumerate(unseen):
        (tmp_path / "crops" / f"{number}.png").write_bytes(image_file(sample["image"]))
    readings = cli_json("predict", run / "model.safetensors", tmp_path / "crops", "--out", tmp_path)
    right = [r["text"] == sample["text"] for r, sample in zip(readings, unseen, strict=True)]
    assert sum(right) / 100 == scores["word_accuracy"]
    assert read_jsonl(tmp_path / "predictions.jsonl") == readings
