"""Images with a label file each, beside them or in a folder of labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ...pipeline.errors import ShardlineError
from ...pipeline.folders import walk_files
from ..text_files import read_lines
from .layout import Entry, Layout, ReadOptions, is_image_name

NAME = "a label file per image"


def label_key(path: Path) -> Path | None:
    """`a.txt`, `a.gt.txt` and `a.jpg.txt` all label `a.jpg`."""
    name = path.name
    if not name.lower().endswith(".txt"):
        return None
    name = name[:-4].removesuffix(".gt")
    return path.with_name(name or path.name)


def in_one_folder(folder: Path, files: Sequence[Path], options: ReadOptions) -> Layout:
    images = [path for path in files if is_image_name(path.name)]
    labels = {key: path for path in files if (key := label_key(path))}
    pairs = [(image, labels.get(image) or labels.get(image.with_suffix(""))) for image in images]
    return Layout(NAME, folder, partial(_entries, pairs, [], options))


def labels_beside_images(files: Sequence[Path]) -> set[Path]:
    images = [path for path in files if is_image_name(path.name)]
    keys = {*images, *(image.with_suffix("") for image in images)}
    return {path for path in files if label_key(path) in keys}


def in_two_folders(folder: Path, subfolders: Sequence[Path], options: ReadOptions) -> Layout | None:
    """One subfolder of label files that mirrors one subfolder of images."""
    if not 2 <= len(subfolders) <= 8:
        return None
    images, labels = {}, {}
    for subfolder in subfolders:
        files = list(walk_files(subfolder))
        if found := [path for path in files if is_image_name(path.name)]:
            images[subfolder] = found
        elif keys := {key.relative_to(subfolder): p for p in files if (key := label_key(p))}:
            labels[subfolder] = keys
    layouts = []
    for image_folder, paths in images.items():
        names = [path.relative_to(image_folder) for path in paths]
        for label_folder, by_key in labels.items():
            matched = [by_key.get(name) or by_key.get(name.with_suffix("")) for name in names]
            if any(matched):
                used = set(matched)
                orphans = [path for path in by_key.values() if path not in used]
                pairs = list(zip(paths, matched, strict=True))
                layouts.append((image_folder, label_folder, pairs, orphans))
    if not layouts:
        return None
    if len(layouts) > 1:
        choices = "; ".join(f"{a.name} with {b.name}" for a, b, *_ in layouts)
        raise ShardlineError(
            f"{folder} pairs images with label files in several ways: {choices}. "
            "Name the folder of labels as the source, and that of the images with --images."
        )
    return Layout(NAME, folder, partial(_entries, *layouts[0][2:], options))


def _entries(
    pairs: Sequence[tuple[Path, Path | None]], orphans: Sequence[Path], options: ReadOptions
) -> Iterator[Entry]:
    for image, label in pairs:
        if label is None:
            yield Entry(image, problem="the image has no label file")
            continue
        try:
            lines = [line for line in read_lines(label, options.text_encoding) if line.strip()]
        except ShardlineError:
            yield Entry(image, problem="the label file is in another encoding: try --text-encoding")
        except OSError as error:
            yield Entry(image, problem=f"the label file cannot be read: {error.strerror}")
        else:
            problem = "the label file has several lines" if len(lines) > 1 else None
            yield Entry(image, "".join(lines), problem=problem)
    for label in orphans:
        yield Entry(label, problem="the label file has no image")
