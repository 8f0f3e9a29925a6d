"""Every public class and function shows an example, and those of the transforms run."""

import ast
import inspect
import re
import textwrap
from importlib import import_module

import numpy as np
import pytest
import torch

from shardline.pipeline import transforms
from tests.compatibility.surface import MODULES

# Users get these from something else, whose example shows them.
SHOWN_BY = {"Model": "load", "ClassAxis": "NamesClasses"}


def example_of(thing):
    """The indented block after "Example:", or after a blank line."""
    text = inspect.cleandoc(thing.__doc__ or "")
    found = re.search(r"(?:Example:|\n)\n((?:    .*\n|\n)+)", text + "\n")
    return textwrap.dedent(found[1]) if found else ""


@pytest.mark.parametrize("path", MODULES)
def test_every_public_name_has_an_example(path):
    module = import_module(f"shardline.{path}")
    for name in module.__all__:
        assert ast.parse(example_of(getattr(module, SHOWN_BY.get(name, name)))).body, name


@pytest.mark.parametrize("name", sorted({*transforms.__all__} - {"PerSample"}))
def test_a_transforms_example_changes_a_batch(name):
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (4, 16, 24, 3), "u1"))
    batch = dict.fromkeys(["image", "left", "right"], pixels) | {
        "segments": pixels[..., 0].clone(),
        "disparity": pixels[..., 0] / 32,
        "right_disparity": pixels[..., 1] / 32,
        "boxes": torch.tensor([[[1.0, 2, 5, 6]]] * 4),
        "tokens": [torch.ones(length) for length in range(1, 5)],
        "label": torch.arange(4),
        "seed": torch.arange(4),
    }
    kind = getattr(transforms, name)
    result = eval(example_of(kind), {name: kind})(batch)
    assert any(value is not batch.get(key) for key, value in result.items())
