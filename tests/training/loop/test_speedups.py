"""Each speed-up trains as the plain step does. Those for CUDA run here as if the CPU were one."""

import json
import runpy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from shardline.pipeline import ShardlineError
from shardline.training import Recipe, Settings, fit
from shardline.training.base import speedups
from shardline.training.loop import graphs
from shardline.training.recipes.chars import network
from shardline.training.recipes.ocr.ctc import ctc_losses
from shardline.training.recipes.ocr.recipe import OcrRecipe
from shardline.training.recipes.ocr.settings import OcrSettings
from shardline.training.settings import is_resident, make_settings
from shardline.training.setup import components
from tests.support import ROOT, cli, read_jsonl, write
from tests.training.loop.cpu_graphs import AsOnAGpu, CpuRecorder, Tape


class Line(Recipe):
    capturable = True

    class Settings(Settings):
        steps = 20
        batch_size = 4
        holdout = 0
        learning_rate = 0.05

    def model(self):
        return nn.Sequential(
            nn.Linear(3, 8, False), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)
        )

    def loss(self, model, batch):
        return (model(batch["x"])[:, 0].float() - batch["x"].sum(dim=1)).square() / 100


@pytest.fixture
def recorder(monkeypatch):
    recorder = CpuRecorder()
    monkeypatch.setattr(speedups, "_is_cuda", lambda device: True)
    monkeypatch.setattr(graphs, "Recorder", lambda device: recorder)
    return recorder


def write_points(path):
    """Batches of 4, 4 and 3."""
    rows = np.random.default_rng(0).random((11, 3), "f")
    return write(path, [{"x": x, "note": "a"} for x in rows])


@pytest.fixture
def points(tmp_path):
    return write_points(tmp_path / "points")


def train(recipe, data, run, **options):
    """The weights, and each step's loss."""
    defaults = {"log_every": 1, "threads": 1, "precision": "float32", "device": "cpu"}
    fit(recipe, data, run, **defaults | options)
    lines = [line for line in read_jsonl(run / "metrics.jsonl") if line["kind"] == "train"]
    return load_file(run / "model.safetensors"), torch.tensor([line["loss"] for line in lines])


def assert_graphs_change_nothing(recipe, data, folder, tolerance=1e-4, **options):
    eager, graphed = (
        train(recipe, data, folder / each, speedups=each, **options) for each in ("ctc", "graphs")
    )
    torch.testing.assert_close(graphed, eager, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 3, "accumulate": 2}, {"precision": "float16", "clip_norm": 0.01}]
)
def test_graphs_follow_the_batches_the_rate_the_seed_and_the_scale(
    recorder, points, tmp_path, options
):
    assert_graphs_change_nothing(Line, points, tmp_path, **options)
    assert (recorder.recordings, recorder.replays) == (2, 20 - 2 * 3)  # Short batches have theirs.


def test_graphs_keep_the_parts_of_the_loss_and_the_moving_average(recorder, points, tmp_path):
    class InParts(Line):
        def loss(self, model, batch):
            loss = super().loss(model, batch)
            return {"loss": loss, "half": loss / 2}

    assert_graphs_change_nothing(InParts, points, tmp_path, moving_average=0.5, log_every=4)
    lines = read_jsonl(tmp_path / "graphs" / "metrics.jsonl")
    assert [2 * line["loss/half"] for line in lines] == pytest.approx([x["loss"] for x in lines])
    assert recorder.replays


def test_a_replay_uses_the_loss_scale_as_it_is_now(recorder, points, tmp_path):
    class Overflows(Line):
        def loss(self, model, batch):
            return super().loss(model, batch) * 3e4

    assert_graphs_change_nothing(Overflows, points, tmp_path, precision="float16", steps=30)
    untrained = train(Overflows, points, tmp_path / "8", precision="float16", steps=8)[0]
    trained = load_file(tmp_path / "graphs" / "model.safetensors")
    assert untrained["1.bias"].abs().max() == 0 < trained["1.bias"].abs().max()


def test_a_resume_may_turn_graphs_on_and_off(recorder, points, tmp_path):
    class Steady(Line):
        def schedule(self, step):
            return 0.9**step

    for steps, chosen in [(2, ()), (12, ["graphs"]), (14, ())]:
        resumed = train(Steady, points, tmp_path / "resumed", steps=steps, speedups=chosen)
    torch.testing.assert_close(resumed, train(Steady, points, tmp_path / "plain", steps=14))
    assert recorder.replays == 4


@pytest.mark.parametrize(
    "options", [{}, {"preset": "street"}, {"preset": "reference", "accumulate": 2}]
)
def test_ocr_as_a_graph(recorder, crops, tmp_path, options):
    small = {"steps": 6, "batch_size": 3, "channels": 2, "holdout": 0, "learning_rate": 1e-5}
    assert_graphs_change_nothing("ocr", crops, tmp_path, 1e-3, **small, **options)
    assert recorder.replays == 3


@pytest.mark.parametrize("kind", ["guided", "hourglass", "fdscs"])
def test_stereo_as_a_graph(recorder, tmp_path, kind):
    data = tmp_path / "d"
    cli("pack", "synth-stereo", "--count", 6, "--size", "48x96", "--workers", 0, "--out", data)
    small = {"steps": 6, "batch_size": 1, "crop": (32, 64), "holdout": 0, "learning_rate": 1e-5}
    assert_graphs_change_nothing("stereo", data, tmp_path, 1e-3, network=kind, **small)
    assert recorder.replays == 3


@pytest.mark.parametrize("is_discrete", [True, False])
def test_policy_as_a_graph(recorder, tmp_path, is_discrete):
    rng = np.random.default_rng(0)
    episodes = [
        {"actions": rng.integers(0, 3, n), "frames": rng.integers(0, 256, (n, 8, 8, 3), "u1")}
        if is_discrete
        else {"actions": rng.random((n, 2), "f"), "features": rng.random((n, 5), "f")}
        for n in (9, 2, 14, 30)
    ]
    small = {"steps": 8, "batch_size": 2, "width": 8, "previous_actions": True, "holdout": 0}
    data = write(tmp_path / "d", episodes)
    assert_graphs_change_nothing("policy", data, tmp_path, learning_rate=1e-5, **small)
    assert recorder.replays == 5


@pytest.mark.parametrize(("rows", "accumulate"), [(4, 1), (2, 2)])
def test_chars_carries_its_state_through_graphs(recorder, tmp_path, monkeypatch, rows, accumulate):
    monkeypatch.setattr(network, "_FEW", 0)  # Torch's LSTM in both, as on a GPU.
    (tmp_path / "texts").mkdir()
    for number, text in enumerate(["so it goes, and so it went. " * 4, "and so on. " * 5]):
        (tmp_path / "texts" / f"{number}.txt").write_text(text)
    cli("pack", "corpus", tmp_path / "texts", "--out", tmp_path / "d")
    small = {"steps": 25, "hidden_size": 8, "seq_length": 7, "sample_length": 0, "holdout": 0}
    small |= {"batch_size": rows, "accumulate": accumulate, "optimizer": "sgd"}
    assert_graphs_change_nothing("chars", tmp_path / "d", tmp_path, **small)
    assert recorder.replays > 15


def test_the_docs_example_can_be_a_graph(recorder, tmp_path):
    class Graphed(runpy.run_path(str(ROOT / "docs" / "examples" / "lenet.py"))["LeNet"]):
        capturable = True

    pictures = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 3), "u1")
    data = write(tmp_path / "d", [{"jpg": x, "cls": n % 10} for n, x in enumerate(pictures)])
    assert_graphs_change_nothing(Graphed, data, tmp_path, steps=6, learning_rate=1e-5)
    assert recorder.replays == 3


def test_a_recipe_that_does_not_allow_graphs_trains_without(recorder, points, tmp_path, caplog):
    class Plain(Line):
        capturable = False

    train(Plain, points, tmp_path / "r", speedups="graphs")
    assert "the recipe is not capturable" in caplog.text
    assert recorder.recordings == 0


def test_a_loss_that_cannot_be_recorded_says_what_to_do(recorder, points, tmp_path):
    class Branches(Line):
        def loss(self, model, batch):
            return super().loss(model, batch) * (2 if batch["x"].sum() > 6 else 1)

    with pytest.raises(RuntimeError, match="Leave graphs out of speedups"):
        train(Branches, points, tmp_path / "r", speedups="graphs")


class Ragged(Line):
    """Notes torch's flags at each step."""

    def model(self):
        return nn.Linear(1, 1)

    def loss(self, model, batch):
        if model.training:
            self.seen.append(
                (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.benchmark)
            )
        return torch.stack([model(x[:, None]).square().mean() for x in batch["x"]])


@pytest.fixture
def ragged(tmp_path, monkeypatch):
    monkeypatch.setattr(Ragged, "seen", [], raising=False)
    return write(tmp_path / "ragged", [{"x": np.ones(n, "f")} for n in range(1, 41)])


def flags():
    matmul = torch.backends.cuda.matmul
    return matmul.allow_tf32, getattr(matmul, "fp32_precision", 0), torch.backends.cudnn.benchmark


def test_samples_of_many_sizes_get_no_graphs_and_soon_no_tuning(recorder, ragged, tmp_path):
    before = flags()
    train(Ragged, ragged, tmp_path / "r", speedups="graphs,tf32,autotune", steps=10)
    assert Ragged.seen == [(True, True)] * 8 + [(True, False)] * 2
    assert (flags(), recorder.recordings) == (before, 0)


def test_only_a_few_shapes_get_a_graph(recorder):
    replayer = graphs.Replayer(torch.device("cpu"))
    for turn in range(5):
        for size in range(1, 7):
            x = torch.full((size,), turn)
            assert torch.equal(replayer.call(lambda inputs: 2 * inputs["x"], {"x": x}), 2 * x)
    assert (recorder.recordings, recorder.replays) == (4, 8)


def test_torchs_flags_come_back_after_a_failure(recorder, points, tmp_path):
    before = flags()
    with pytest.raises(ShardlineError, match="at step"):
        train(Line, points, tmp_path / "r", speedups="tf32,autotune", learning_rate=1e30)
    assert flags() == before


def test_on_a_cpu_the_speedups_for_cuda_do_nothing(ragged, tmp_path):
    train(Ragged, ragged, tmp_path / "r", speedups="all", steps=2)
    assert Ragged.seen == [(False, False)] * 2


def test_an_unknown_speedup_is_refused(crops, tmp_path):
    result = cli("train", "ocr", "--data", crops, "--run", tmp_path, "--set=speedups=x", status=2)
    assert "speedups has no 'x'. Give all, or graphs, " in result.stderr


def test_a_run_from_before_these_settings_resumes_with_them(points, tmp_path):
    train(Line, points, tmp_path / "r", steps=2)
    path = tmp_path / "r" / "run.json"
    record = json.loads(path.read_text())
    del record["settings"]["speedups"], record["settings"]["resident"]
    path.write_text(json.dumps(record))
    assert len(train(Line, points, tmp_path / "r", steps=4, speedups="all", resident=True)[1]) == 4


def test_resident_data_trains_to_the_same_bits(crops, tmp_path, monkeypatch):
    made, make = [], components.Loader
    monkeypatch.setattr(
        components, "Loader", lambda *a, **k: made.append(k.get("resident")) or make(*a, **k)
    )
    small = {"steps": 4, "batch_size": 100, "channels": 2, "width": 40}
    results = [train("ocr", crops, tmp_path / str(x), resident=x, **small) for x in (False, True)]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert made == [False, None, True, None]  # Validation reads its samples as ever.


@pytest.mark.parametrize("preset", ["street", "reference"])
def test_fusing_changes_no_bit_of_ocrs_own_optimisers(crops, tmp_path, monkeypatch, preset):
    sizes, root = [], torch._foreach_sqrt_
    monkeypatch.setattr(torch, "_foreach_sqrt_", lambda xs: (sizes.append(len(xs)), root(xs)))
    small = {"preset": preset, "steps": 3, "batch_size": 2, "channels": 2, "holdout": 0}
    plain = train("ocr", crops, tmp_path / "plain", **small)
    assert max(sizes) == 1
    fused = train("ocr", crops, tmp_path / "fused", speedups="fused", **small)
    assert max(sizes) > 20
    torch.testing.assert_close(fused, plain, rtol=0, atol=0)


@pytest.mark.parametrize(("steps", "sharpness"), [(1, 1), (7, 1), (25, 1), (25, 60)])
def test_ctc_has_torchs_values_and_gradients(steps, sharpness):
    """With three letters, many are doubled. The last label needs every step."""
    torch.manual_seed(steps)
    lengths = torch.cat([torch.randint((steps + 1) // 2 + 1, (40,)), torch.tensor([steps])])
    labels = torch.cat([torch.randint(3, (40, steps)), torch.arange(steps)[None] % 3])
    labels[torch.arange(steps) >= lengths[:, None]] = 3
    logits = (sharpness * torch.randn(41, steps, 4, dtype=torch.double)).requires_grad_()
    output, weights = logits.log_softmax(dim=2), torch.rand(41)
    theirs = nn.functional.ctc_loss(
        output.transpose(0, 1), labels, torch.full((41,), steps), lengths, 3, "none"
    )
    results = [
        (losses, torch.autograd.grad((losses * weights).sum(), logits, retain_graph=True))
        for losses in (ctc_losses(output, labels, 3), theirs)
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("texts", [["aaaa", "ABABAB", "", "a-b", "abba", "b"], ["", "x"] * 3])
def test_ocrs_loss_skips_the_same_labels_either_way_and_ours_never_waits(texts):
    logits = torch.randn(6, 6, 3, requires_grad=True)
    batch = {"image": None, "text": texts, "index": torch.tensor([0, 1, 2, 3, 4, -1])}
    plain, ours = (
        OcrRecipe(OcrSettings(alphabet="ab", width=24, speedups=each)) for each in [(), ("ctc",)]
    )
    results = []
    for recipe in (plain, ours):
        total, count = recipe.loss(lambda _: logits.log_softmax(dim=2), batch)
        results.append((total, int(count), torch.autograd.grad(total, logits)))
    torch.testing.assert_close(*results)
    prepared = ours.before_cuda_graph(batch)
    with AsOnAGpu(), Tape():
        ours.loss(lambda _: logits.log_softmax(dim=2), prepared)[0].backward()


class Typed(Settings):
    resident: bool = True
    speedups: float = 1.5


class Untyped(Settings):
    resident = 3
    speedups = (2, 4)


@pytest.mark.parametrize(("kind", "values"), [(Typed, [True, 1.5]), (Untyped, [3, [2, 4]])])
def test_an_older_recipe_keeps_its_own_use_of_the_names(
    points, tmp_path, monkeypatch, kind, values
):
    class Older(Line):
        resident = 2

        class Settings(kind):
            holdout = 0

    monkeypatch.setattr("shardline.pipeline.loader.ResidentReader", None)
    train(Older, points, tmp_path / "run", steps=1)
    recorded = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert [recorded["resident"], recorded["speedups"]] == values
    with pytest.raises(ShardlineError, match="resident was"):
        train(Older, points, tmp_path / "run", steps=2, resident=0)


def test_a_recipe_can_change_their_defaults():
    class Fast(Settings):
        resident = True
        speedups = "ctc,tf32"

    settings = make_settings(Fast, {})
    assert is_resident(settings)
    assert speedups.cuda_speedups(settings, torch.device("cuda")) == {"ctc", "tf32"}
