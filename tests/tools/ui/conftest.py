from itertools import chain, islice, repeat

import pytest

from shardline.pipeline import Dataset, Loader
from shardline.training import Run
from tests.support import cli, image_file, picture, start, words, write
from tests.tools.ui.support import MARKUP, SPIKE
from tests.training.lineage.support import peaked, write_run, write_sweep


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("ui") / "served"
    samples = words(100)
    samples[0]["text"] = MARKUP
    data = Dataset(write(root / "words", samples))
    (source := root.parent / "pictures" / "cat").mkdir(parents=True)
    (source / "good.png").write_bytes(image_file(picture(0)))
    (source / "<b>empty.png").touch()
    cli("pack", "images", source.parent, "--out", root / "cats", "--max-rejects", 1, "--workers", 1)
    write_sweep(root / "sweep", 60, peaked)
    odd = {"training": {"optimizer": MARKUP}, "user": {MARKUP: MARKUP}, "metrics": {"score": 0}}
    write_run(root / "<i>odd", 99, **odd)
    loader = Loader(data, 8)
    with Run(root / "spiky", loader=loader) as run:
        for step, _ in enumerate(islice(chain.from_iterable(repeat(loader)), 30), 1):
            run.log(step, loss=9 if step == SPIKE else 1)
    return root


@pytest.fixture(scope="package")
def address(served):
    with start("ui", served, "--port", 0) as server:
        try:
            yield server.stdout.readline().strip() or pytest.fail(server.stderr.read())
        finally:
            server.terminate()
