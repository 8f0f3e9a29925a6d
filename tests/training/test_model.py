"""`load`: predicting from Python, and the best weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from shardline.pipeline import Dataset, Loader, ShardlineError
from shardline.pipeline.transforms import Normalize, OneHot, Resize
from shardline.training import Recipe, Settings, fit, load
from shardline.training.abilities import PredictsImages
from shardline.training.runs.folder import RunFolder
from tests.support import cli, cli_json, image_file, picture, write


def saved(folder, pictures):
    folder.mkdir()
    for number, pixels in enumerate(pictures):
        (folder / f"{number}.png").write_bytes(image_file(pixels))
    return sorted(folder.iterdir())


def without_input(records):
    return [{key: x for key, x in record.items() if key != "input"} for record in records]


@pytest.fixture(scope="module")
def reader(crops, tmp_path_factory):
    return fit("ocr", crops, tmp_path_factory.mktemp("ocr"), steps=2, channels=4)["run"]


def test_ocr_reads_files_images_and_arrays_as_the_command_does(reader, tmp_path):
    pictures = [picture(0), picture(1, 40, 33), picture(2)[..., 0]]
    files, model = saved(tmp_path / "words", pictures), load(reader, device="cpu")
    expected = cli_json("predict", reader, tmp_path / "words", "--device", "cpu")
    assert len({record["confidence"] for record in expected}) == 3
    assert model.predict(files) == model.predict([tmp_path / "words"]) == expected
    for kind in (np.asarray, Image.fromarray, torch.from_numpy):
        assert model.predict(list(map(kind, pictures))) == without_input(expected)
    (alone,) = cli_json("predict", reader, files[1], "--device", "cpu")
    assert model.predict(str(files[1])) == alone
    assert model.predict([]) == []


def test_a_bad_input_raises_alone_and_is_marked_in_a_list(reader, tmp_path):
    model = load(reader)
    for bad, cause in [
        (tmp_path / "gone.png", "gone.png was refused: No such file"),
        (picture(0) / 255, "not float64"),
        (picture(0).transpose(2, 0, 1), r"not uint8 \(3, 20, 50\)"),
        (picture(0)[:0], "empty"),
        (None, "not object"),
    ]:
        with pytest.raises(ShardlineError, match=cause):
            model.predict(bad)
        assert ["error" in each for each in model.predict([bad, picture(0)])] == [True, False]


def test_a_policy_plays_as_the_command_does(tmp_path):
    frames = [picture(n, 16, 24) for n in range(5)]
    data = write(tmp_path / "d", [{"frames": frames, "actions": np.float32([[1], [2]] * 3)[:5]}])
    run = fit("policy", data, tmp_path / "run", steps=2, width=8, channels=2)["run"]
    files = saved(tmp_path / "frames", frames)
    expected = cli_json("predict", run, *files)
    assert load(run).predict(files) == expected
    assert load(run).predict(frames) == without_input(expected)


def test_chars_writes_as_the_command_does(tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat on the mat. " * 20)
    cli("pack", "corpus", tmp_path / "text.txt", "--out", tmp_path / "d")
    run = fit("chars", tmp_path / "d", tmp_path / "run", steps=1, hidden_size=8, batch_size=2)[
        "run"
    ]
    (expected,) = cli_json("predict", run, "the", "--length", 30, "--seed", 3)
    assert load(run).predict("the", length=30, seed=3) == expected
    assert len(expected["text"]) == 33


def doubled(batch):
    return batch | {"photo": 2 * batch["photo"]}


class Pictures(Recipe, PredictsImages):
    image_field = "photo"

    def model(self):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * 4 * 4, 3))

    def transforms(self, training):
        resize = Resize(["photo", "parts"], (4, 4), interpolation={"parts": "nearest"})
        return [resize, OneHot("label", 3), Normalize("photo", 100, 50), doubled]

    def loss(self, model, batch):
        return nn.functional.cross_entropy(model(batch["photo"]), batch["label"], reduction="none")

    def predict_batch(self, model, batch):
        return [{"logits": row} for row in model(batch["photo"]).tolist()]


def test_an_own_recipe_predicts_after_the_transforms_of_validation(tmp_path):
    photos = [picture(n, 10 + n, 20) for n in range(3)]
    samples = [{"photo": x, "parts": x[..., 0], "label": n} for n, x in enumerate(photos)]
    data = Dataset(write(tmp_path / "d", samples))
    run = fit(Pictures, data, tmp_path / "run", steps=1, holdout=0)["run"]
    with pytest.raises(ShardlineError, match=r"--recipe FILE\.py:Pictures"):
        load(run)
    model = load(run, recipe=Pictures, device="cpu")
    transforms = model.recipe.transforms(False)
    (batch,) = Loader(data, 3, shuffle=False, transforms=transforms, backend="native")
    found = torch.tensor([record["logits"] for record in model.predict(photos)])
    torch.testing.assert_close(found, model.network(batch["photo"]))


class Drifts(Recipe):
    """Its weight is the step's number, and it scores best at 3."""

    class Settings(Settings):
        validate_every = 1
        keep_checkpoints = 1

    def model(self):
        return nn.ParameterList([nn.Parameter(torch.zeros(()))])

    def optimizer(self, model):
        return torch.optim.SGD(model.parameters(), 1)

    def schedule(self, step):
        return 1

    def loss(self, model, batch):
        (weight,) = model.parameters()
        return (-weight if model.training else 1 + abs(weight - 3)), 1


def weight_of(model):
    return next(model.network.parameters()).item()


def test_the_best_weights_are_reached_by_the_runs_name(tmp_path, caplog):
    data, run = Dataset(write(tmp_path / "d", [{"x": 1.0}])), tmp_path / "run"
    result = fit(Drifts, data, run, val=data, steps=3)
    assert result["best_weights"] == result["weights"]
    assert "--which best" not in caplog.text
    result = fit(Drifts, data, run, val=data, steps=6)
    assert result["best_weights"] == str(RunFolder(run).checkpoint_path(3))
    assert weight_of(load(run, recipe=Drifts)) == 6
    assert caplog.text.count("loss was 1 at step 3, and is 4 at step 6. For the better") == 2
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"status": "running", "best": None}))
    assert weight_of(load(run, which="best", recipe=Drifts)) == 3  # As after a kill.
    command = ["eval", run, "--data", tmp_path / "d", "--recipe", f"{__file__}:Drifts"]
    assert [cli_json(*command, "--which", x)["loss"] for x in ("best", "last")] == [1, 4]
    with pytest.raises(ShardlineError, match="is one weights file"):
        load(result["weights"], which="best")
    with pytest.raises(ShardlineError, match="last or best"):
        load(run, which="first")
    shutil.rmtree(run / "checkpoints")
    assert "has no best weights" in cli(*command, "--which", "best", status=1).stderr
