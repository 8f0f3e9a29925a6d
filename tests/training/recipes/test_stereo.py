import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn

from shardline.pipeline import Dataset, Loader
from shardline.pipeline.domains.disparity import read_disparity
from shardline.pipeline.transforms import CostVolume
from shardline.training import fit
from shardline.training.recipes.stereo.fdscs import FdscsNetwork
from shardline.training.recipes.stereo.guided import GuidedNetwork
from shardline.training.recipes.stereo.hourglass import HourglassNetwork
from shardline.training.recipes.stereo.inference import estimate
from shardline.training.recipes.stereo.layers import Layer, folding_norms
from shardline.training.recipes.stereo.recipe import StereoRecipe
from shardline.training.recipes.stereo.upsampling import Upsampler
from shardline.training.settings import make_settings
from tests.support import (
    BACKENDS,
    cli,
    cli_json,
    onnx_session,
    picture,
    read_jsonl,
    real_data,
    words,
    write,
)
from tests.training.support import load_model, on_ranks

SMALL = {"crop": "32,96", "pretrain_crop": "32,96", "norm_batches": 4, "threads": 1}


def generate(out, count, *options):
    cli("pack", "synth-stereo", "--count", count, "--workers", 0, "--out", out, *options)
    return out


def train(data, run, *options, status=0, **settings):
    changes = [f"--set={name}={value}" for name, value in (SMALL | settings).items()]
    command = ["train", "stereo", "--data", data, "--run", run, "--precision", "float32"]
    return cli(*command, *changes, *options, status=status)


def recipe(preset, **changes):
    return StereoRecipe(
        make_settings(StereoRecipe.Settings, StereoRecipe.presets[preset] | changes)
    )


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("pairs") / "d", 40, "--size", "48x128", "--clean")


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    out = tmp_path_factory.mktemp("unseen") / "d"
    return generate(out, 5, "--size", "47x131", "--clean", "--seed", 1)


@pytest.fixture(scope="module")
def run(pairs, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    train(pairs, run, "--steps", 100, "--backend", "native", crop="32,128")
    return run


@pytest.fixture(scope="module")
def npz(tmp_path_factory):
    """Random weights in the layout of the released ones."""
    torch.manual_seed(0)
    arrays = {}
    for name, layer in FdscsNetwork(norm=False).layers.items():
        arrays[f"{name}_w"] = 1.3 * layer.weight.detach().numpy().transpose(2, 3, 1, 0)
        arrays[f"{name}_b"] = torch.rand(len(layer.bias)).numpy() / 10
    path = tmp_path_factory.mktemp("npz") / "weights.npz"
    np.savez(path, **arrays, unused=np.array([{}]))
    return path


@pytest.mark.parametrize(
    ("folder", "table"),
    [
        ("training", {"samples": 10, "epe": 0.6282, "d1": 0.01467, "pc3": 0.98369, "pc": 0.94868}),
        ("val", {"samples": 3, "epe": 0.5667, "d1": 0.01167, "pc3": 0.98816, "pc": 0.94806}),
    ],
)
def test_the_released_weights_score_as_in_an_independent_implementation(tmp_path, folder, table):
    cli("pack", "stereo", real_data(f"stereo/kitti2015/{folder}"), "--out", tmp_path / "d")
    scores = cli_json("eval", real_data("stereo/fdscs/bn600k.npz"), "--data", tmp_path / "d")
    for name, value in table.items():
        assert scores[name] == pytest.approx(value, abs=0.005 if name == "epe" else 0.0005)


def test_quick_learns(run, unseen):
    truth = np.stack([sample["disparity"] for sample in Dataset(unseen)])
    guesses = np.median(truth, axis=(1, 2), keepdims=True)
    assert cli_json("eval", run, "--data", unseen)["epe"] < np.abs(truth - guesses).mean() * 0.7


@pytest.mark.parametrize("backend", BACKENDS)
def test_both_backends_train_and_score(pairs, unseen, run, tmp_path, backend):
    options = ["--pretrain", pairs, "--val", unseen, "--steps", 30, "--backend", backend]
    train(pairs, tmp_path, *options, pretrain_steps=15, log_every=10)
    assert json.loads((tmp_path / "run.json").read_text())["execution"]["backend"] == backend
    losses = [line["loss"] for line in read_jsonl(tmp_path / "metrics.jsonl")]
    assert losses[2] < 0.8 * losses[0]
    scores = cli_json("eval", run, "--data", unseen, "--backend", backend, "--batch-size", 3)
    assert scores == pytest.approx(cli_json("eval", run, "--data", unseen))


class Constant(nn.Module):
    def forward(self, costs, guide, truth):
        return torch.full_like(truth, 100), torch.zeros(())


def test_metrics_pool_the_known_pixels_of_real_rows():
    view = torch.zeros(1, 4, 3, dtype=torch.uint8)
    truths = torch.tensor([[100, 102, 104, 106], [300, -1, *[torch.nan] * 2], [1, 1, 1, 1]])[
        :, None
    ]
    batch = {"left": [view] * 3, "right": [view] * 3, "disparity": truths}
    scores = recipe("quick").metrics(Constant(), batch | {"index": torch.tensor([0, 1, -1])})
    means = {name: float(total / count) for name, (total, count) in scores.items()}
    assert means == pytest.approx({"epe": 212 / 5, "d1": 0.4, "pc": 0.2, "pc3": 0.4, "loss": 0})


def test_the_reference_has_the_originals_size_schedule_and_objective():
    reference = recipe("reference")
    assert sum(p.numel() for p in reference.model().parameters()) == 946_289
    steps = [0, 4_999, 5_000, 350_000, 499_999, 500_000, 549_999, 550_000, 599_999]
    rates = [reference.settings.learning_rate * reference.schedule(step) for step in steps]
    assert rates == pytest.approx([1e-5, 1e-5, 1e-4, 1e-4, 1e-4, 1e-5, 1e-5, 1e-6, 1e-6])
    model = reference.model()
    optimizer = reference.optimizer(model)
    decays = {(p.ndim, g["weight_decay"]) for g in optimizer.param_groups for p in g["params"]}
    assert (type(optimizer), decays) == (torch.optim.Adam, {(4, 1e-5), (1, 0)})
    assert optimizer.param_groups[0]["betas"] == (0.9, 0.999)
    nn.init.zeros_(model.layers["out"].weight)  # So that it says 128 everywhere.
    views = torch.zeros(2, 1, 5, 3, dtype=torch.uint8)
    truth = torch.tensor([[[128.5, 28, 144, 255, torch.nan]]]).repeat(2, 1, 1)
    batch = {"left": views, "right": views, "disparity": truth, "index": torch.tensor([0, -1])}
    total, count = reference.loss(model, CostVolume()(batch))
    assert (total.item(), count) == pytest.approx((1 + 100**0.125 + 16**0.125, 3))
    assert reference.sums_loss


@pytest.mark.parametrize("preset", ["quick", "hourglass", "reference"])
def test_a_crop_without_truth_gives_a_finite_loss_and_gradients(preset):
    chosen, views = recipe(preset), torch.from_numpy(picture(0, 33, 47))[None].repeat(2, 1, 1, 1)
    batch = {"left": views, "right": views, "disparity": torch.full((2, 33, 47), torch.nan)}
    model = chosen.model()
    total, count = chosen.loss(model, CostVolume()(batch | {"index": torch.arange(2)}))
    total.backward()
    assert (total.item(), count) == (0, 0)
    assert all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("network", [FdscsNetwork, GuidedNetwork, HourglassNetwork])
@pytest.mark.parametrize("size", [(1, 1), (3, 18), (35, 5)])
def test_tiny_and_odd_images_work(network, size):
    view = torch.from_numpy(picture(0, *size))
    disparity, _ = estimate(network(norm=True).eval(), view, view)
    assert disparity.shape == size
    assert disparity.isfinite().all()


def test_the_training_window_follows_the_truth():
    torch.manual_seed(0)
    model, costs = GuidedNetwork(norm=False), torch.randn(1, 384, 16, 32)
    guide, truth = torch.rand(1, 3, 16, 32), torch.full((1, 32, 64), 80.0)
    far, far_loss = model(costs, guide, truth)
    near, near_loss = model(costs.roll(3 * 48, 1), guide, truth + 96)
    assert (near - far).median().item() == pytest.approx(96, abs=0.01)
    assert near_loss.item() == pytest.approx(far_loss.item(), rel=1e-3)
    truth[:, 0, 0] = 140  # Outside the window, so it adds nothing.
    assert 0 < model(costs, guide, truth)[1] < far_loss


def test_upsampling_puts_an_edge_inside_a_cell():
    upsampler = Upsampler(features=1).eval().requires_grad_(False)
    for parameter in upsampler.parameters():
        parameter.zero_()
    upsampler.of_pixel.weight[:9, :9] = torch.eye(9)  # So that it takes the best match.
    upsampler.choice.weight[:, :9] = -20 * torch.eye(9)
    coarse, costs = torch.tensor([[[10.0, 40.0]]]), torch.ones(1, 384, 2, 4)
    costs[:, 3 * 5, :, :3] = costs[:, 3 * 20, :, 3:] = 0
    others = torch.zeros(1, 1, 2, 128), torch.zeros(1, 1, 1, 2), costs, torch.zeros(1, 3, 2, 4)
    disparity, _ = upsampler(coarse, *others, None)
    torch.testing.assert_close(disparity, torch.tensor([[[10.0, 10, 10, 40]] * 2]))


def test_a_shorter_quick_run_keeps_the_share_of_pretraining(pairs):
    assert StereoRecipe.defaults(Dataset(pairs), {"steps": "300"}, {}, "quick") == {
        "pretrain_steps": 225
    }


@pytest.mark.parametrize("rows", [2, 3, 8])
def test_a_shallow_volume_gets_the_right_gradient_in_bfloat16(rows):
    torch.manual_seed(0)
    layer, x = Layer(48, 48, (3, 3, 3)), torch.randn(2, 48, rows, 3, 4)
    x = x.to(memory_format=torch.channels_last_3d)
    (expected,) = torch.autograd.grad(layer(x).square().sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        loss = layer(x).float().square().sum()
    (found,) = torch.autograd.grad(loss, layer.weight)
    assert (found - expected).abs().max() < 0.02 * expected.abs().max()


@pytest.mark.parametrize("kernel", [(3, 3), (3, 3, 1)])
def test_a_folded_layer_equals_a_norm_over_all_batches(kernel):
    layer = Layer(2, 3, kernel, norm=True, bias_gain=2)
    nn.init.normal_(layer.bias)
    batches = [torch.randn(2, 2, *[4] * len(kernel)) * (n + 1) + 3 * n for n in range(3)]
    expected = layer(torch.cat(batches))
    with folding_norms(layer):
        for batch in batches:
            layer(batch)
    assert list(layer.state_dict()) == ["weight", "bias"]
    torch.testing.assert_close(layer(torch.cat(batches)), expected)


@pytest.mark.parametrize("preset", ["quick", "hourglass", "reference"])
def test_a_run_resumes_across_its_phases_and_ends_folded(pairs, unseen, tmp_path, preset):
    def launch(name, steps):
        options = ["--preset", preset, "--pretrain", unseen, "--steps", steps]
        rates = {"rate_steps": 3, "rate_factors": "1,0.1"}  # Else they would depend on `steps`.
        train(pairs, tmp_path / name, *options, pretrain_steps=2, pretrain_crop="", **rates)
        return safetensors.torch.load_file(tmp_path / name / "model.safetensors")

    whole, (_, _, resumed) = launch("whole", 4), [launch("resumed", n) for n in (1, 2, 4)]
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert whole.keys() == recipe(preset, batch_norm=False).model().state_dict().keys()


def test_the_reference_pretrains_on_whole_frames_and_their_mirror_images(unseen):
    transforms = recipe("reference").pretraining_transforms()
    (batch,) = Loader(Dataset(unseen), 4, transforms=transforms, drop_last=True)
    assert batch["costs"].shape == (8, 384, 24, 66)


def test_two_ranks_train_on_pairs_of_many_sizes_that_have_truth(pairs, unseen, tmp_path):
    samples = [Dataset(path)[n] for path in (pairs, unseen) for n in range(3)]
    data = write(tmp_path / "d", [x | {"has_truth": n > 0} for n, x in enumerate(samples)])
    train = partial(fit, steps=3, batch_size=2, **SMALL | {"crop": "", "holdout": 0})
    on_ranks(2, tmp_path, train, StereoRecipe, data, tmp_path / "run")
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["data"]["skipped"] == {"without ground truth": 1}
    assert cli_json("eval", tmp_path / "run", "--data", data)["samples"] == 6


def test_folded_and_released_weights_can_be_fine_tuned(run, npz, pairs, tmp_path):
    for weights in (run, npz):
        tuned = tmp_path / weights.name
        assert "afresh" not in train(pairs, tuned, "--init", weights, "--steps", 5).stderr
        before, after = (
            cli_json("eval", m, "--data", pairs, "--where", "_source LIKE '%1'")["loss"]
            for m in (weights, tuned)
        )
        assert before != after < 1.05 * before


def test_faulty_weights_data_and_settings_are_named(npz, pairs, tmp_path):
    arrays, path = dict(np.load(npz, allow_pickle=True)), tmp_path / "bad.npz"
    for changes, message in [
        ({"out_w": np.array([{}])}, "out_w cannot be read"),
        ({"u2_3_b": np.zeros(5)}, "u2_3_b has the shape (5,)"),
    ]:
        np.savez(path, **arrays | changes)
        assert message in cli("eval", path, "--data", pairs, status=1).stderr
    path.write_text("text")
    assert "bad.npz does not hold fdscs" in cli("eval", path, "--data", pairs, status=1).stderr
    crops = write(tmp_path / "words", words(2))
    assert "does not hold stereo pairs" in train(crops, tmp_path / "run", status=1).stderr
    for name, value in {
        "network": "x",
        "crop": 64,
        "scale": "2,1",
        "rate_steps": 5,
        "jitter": 2,
    }.items():
        assert name in train(pairs, tmp_path / "run", status=2, **{name: value}).stderr


def test_predict(run, unseen, tmp_path):
    sample = Dataset(unseen)[0]
    for name in ("left/a", "right/a", "left/b"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(sample[name[:-2]]).save(tmp_path / "in" / f"{name}.png")
    views = [torch.from_numpy(sample[side]) for side in ("left", "right")]
    expected = estimate(load_model(run)[1], *views)[0]
    files = [tmp_path / "in" / side / "a.png" for side in ("left", "right")]
    cli("predict", run, *files, "--out", tmp_path / "one", "--format", "pfm")
    np.testing.assert_allclose(read_disparity(tmp_path / "one/a.pfm"), expected, atol=1e-3)
    assert Image.open(tmp_path / "one/a.colour.png").size == (131, 47)
    for out, inputs in {"all": [tmp_path / "in"], "two": [file.parent for file in files]}.items():
        result = cli("predict", run, *inputs, "--out", tmp_path / out, status=1)
        assert "the right view is missing: right/b.png" in result.stderr
        stored = np.asarray(Image.open(tmp_path / out / "a.png"))
        np.testing.assert_allclose(stored / 256, expected, atol=1 / 256)
    assert "a.png exists" in cli("predict", run, *files, "--out", files[0].parent, status=1).stderr
    assert "a left and a right" in cli("predict", run, files[0], status=1).stderr


@pytest.mark.parametrize("weights", ["run", "npz"])
def test_onnx_takes_two_images_of_any_size(weights, request, unseen, tmp_path):
    path = request.getfixturevalue(weights)
    cli("export", path, "--out", tmp_path / "model.onnx")
    session, _ = onnx_session(tmp_path / "model.onnx")
    for rows, height, width in [(2, 47, 131), (1, 32, 64), (3, 21, 10), (1, 1, 1), (1, 9, 300)]:
        views, files = {}, [tmp_path / "left.png", tmp_path / "right.png"]
        for file in files:
            wide = [np.tile(Dataset(unseen)[n][file.stem], (1, 3, 1)) for n in range(rows)]
            views[file.stem] = np.stack(wide)[:, :height, :width]
            Image.fromarray(views[file.stem][-1]).save(file)
        (found,) = session.run(["disparity"], views)
        assert found.shape == (rows, height, width)
        (result,) = cli_json(
            "predict", path, *files, "--format", "pfm", "--out", tmp_path / str(width)
        )
        assert np.mean(np.abs(found[-1] - read_disparity(Path(result["disparity"]))) < 0.01) > 0.99


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["quick", "reference"])
def test_training_on_cuda(pairs, unseen, tmp_path, preset):
    options = ["--preset", preset, "--pretrain", pairs, "--steps", 10, "--precision", "auto"]
    train(pairs, tmp_path, *options, "--device", "cuda", pretrain_steps=5)
    cuda, cpu = (
        cli_json("eval", tmp_path, "--data", unseen, "--device", d) for d in ("cuda", "cpu")
    )
    assert cuda["epe"] == pytest.approx(cpu["epe"], rel=0.05)


def test_folders_of_views_are_not_taken_for_scenes(tmp_path):
    from shardline.training.recipes.stereo.prediction import _named_pairs

    sides = [tmp_path / "L", tmp_path / "R"]
    for side in sides:
        side.mkdir()
        for number in range(3):
            (side / f"im{number}.png").touch()
    assert [pair[1:3] for _, pair in _named_pairs(sides)] == [
        tuple(side / f"im{number}.png" for side in sides) for number in range(3)
    ]
    for side in sides:
        (side / "im2.png").unlink()
    with pytest.raises(ValueError, match="two scenes"):
        _named_pairs(sides)


def test_the_smallest_crop_trains_one_pair_at_a_time(tmp_path):
    cli("pack", "synth-stereo", "--count", 1, "--size", "32x64", "--out", tmp_path / "d")
    options = ["--batch-size", 1, "--steps", 1, "--set", "crop=32,32"]
    assert (
        cli_json("train", "stereo", "--data", tmp_path / "d", "--run", tmp_path / "r", *options)[
            "step"
        ]
        == 1
    )


def test_another_network_under_quick_keeps_the_defaults_that_it_had(pairs):
    def chosen(given, init):
        defaults = StereoRecipe.defaults(Dataset(pairs), given, init, "quick")
        return recipe("quick", **defaults | given).settings

    assert chosen({"network": "fdscs"}, {}) == recipe("hourglass", network="fdscs").settings
    folded = {"network": "hourglass", "batch_norm": False}
    assert chosen({}, folded) == recipe("hourglass", **folded, learning_rate=5e-4).settings
    assert chosen({}, {}) == recipe("quick").settings
