import numpy as np
import pytest
import torch

from shardline.pipeline import Dataset, Field, Loader
from shardline.pipeline import transforms as t
from shardline.pipeline.buffers import BufferPool
from tests.support import BACKENDS, picture, words, write

pytestmark = pytest.mark.gpu

NORMALIZE = t.Normalize("image", (120, 110, 100), (60, 55, 50))
CHAINS = {  # With the most that a value may differ by. A grey level is 0.02 once normalised.
    "none": ([], 0),
    "normalised": ([NORMALIZE], 1e-6),
    "cropped": ([t.RandomCrop("image", 16, padding=2), t.Flip("image"), NORMALIZE], 1e-6),
    "jittered": ([t.ColorJitter("image", 0.3, 0.3, 0.3, 0.2), t.Flip("image")], 1),
    "turned": ([t.RandomAffine("image", 5, 5, (0.8, 1.1)), NORMALIZE], 0.021),
    "values": ([t.Rescale("image", 1 / 255), t.OneHot("number", 200)], 1e-6),
}


def assert_same_batches(on_gpu, on_cpu, tolerance=0):
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            if torch.is_tensor(value):
                assert found[name].is_cpu == (name in ("index", "seed", "_start", "_repeated"))
                assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape)
                np.testing.assert_allclose(found[name].cpu().double(), value.double(), 0, tolerance)
            else:
                assert found[name] == value


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("encoding", ["raw", "png"])
@pytest.mark.parametrize("chain", CHAINS)
def test_cuda_gives_what_the_cpu_gives(tmp_path, backend, encoding, chain):
    transforms, tolerance = CHAINS[chain]
    data = Dataset(write(tmp_path / "d", words(200), {"image": Field("image", encoding=encoding)}))
    on_gpu = list(Loader(data, 32, transforms=transforms, backend=backend, device="cuda"))
    assert_same_batches(on_gpu, Loader(data, 32, transforms=transforms), tolerance)


def test_images_of_many_sizes_arrive_as_a_list(tmp_path):
    samples = [{"image": picture(i, 20 + i, 30)} for i in range(5)]
    data = Dataset(write(tmp_path / "d", samples))
    (batch,) = Loader(data, 5, shuffle=False, device="cuda")
    for found, sample in zip(batch["image"], samples, strict=True):
        assert found.is_cuda
        np.testing.assert_array_equal(found.cpu(), sample["image"])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16"])
def test_windows_are_padded_on_the_device(tmp_path, dtype):
    samples = [{"tokens": np.arange(1, n).astype(dtype)} for n in (4, 30, 12)]
    data = Dataset(write(tmp_path / "d", samples)).windows(8, last="pad", previous=["tokens"])
    assert_same_batches(Loader(data, 3, device="cuda"), Loader(data, 3))


def test_stereo_transforms(tmp_path):
    disparity = np.full((64, 96), 5, np.float32)
    pairs = [{"left": picture(i, 64, 96), "right": picture(i + 9, 64, 96)} for i in range(6)]
    data = Dataset(write(tmp_path / "d", [pair | {"disparity": disparity} for pair in pairs]))
    options = {"transforms": [t.StereoCrop((32, 64)), t.MirrorSwap()], "backend": "native"}
    assert_same_batches(Loader(data, 4, device="cuda", **options), Loader(data, 4, **options), 1e-4)


def test_a_batch_stays_valid_while_a_busy_stream_still_has_to_read_it(tmp_path):
    """The host lets each batch go long before the device reaches it."""
    samples = [{"image": np.full((128, 128, 3), i, np.uint8)} for i in range(250)]
    data = Dataset(write(tmp_path / "d", samples))
    transforms = [t.Normalize("image", 0, 1)]
    loader = Loader(data, 5, workers=4, transforms=transforms, device="cuda")
    for _ in range(2):  # The first allocates memory, which waits for the device.
        seen, expected = [], []
        for batch in loader:
            torch.cuda._sleep(10_000_000)
            seen.append(torch.stack(batch["image"].flatten(1).aminmax(dim=1)))
            expected.append(batch["index"].expand(2, -1))
        assert torch.cat(seen, 1).cpu().equal(torch.cat(expected, 1).float())


def test_pooled_buffers_are_pinned():
    assert torch.from_numpy(BufferPool(1, is_pinned=True).allocate((1 << 20,), "f")).is_pinned()
