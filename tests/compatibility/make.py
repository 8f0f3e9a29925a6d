"""Store what this release writes, as `python -m tests.compatibility.make` before each release.

The archive has the release's number for a name, and is never made again. To try a change, give
another folder as the argument, and name that folder to the tests in STORED_ARCHIVES.
"""

import contextlib
import getpass
import io
import json
import platform
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

from shardline.pipeline.base.version import RELEASE
from tests.compatibility.make_data import store_data
from tests.compatibility.make_runs import store_runs
from tests.support import ROOT

_NOWHERE = "/stored"
_TEXTS = (".json", ".jsonl", ".toml", ".log")


def main(folder=Path(__file__).parent):
    target = Path(folder, f"{RELEASE}.tar.xz").resolve()
    if target.exists():
        sys.exit(f"{target} exists, and what a release has stored never changes.")
    with tempfile.TemporaryDirectory(prefix="stored-") as scratch, contextlib.chdir(scratch):
        _store()
        _hide_the_machine()
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=_stored_entry)
    with target.open("xb") as file:
        file.write(content.getvalue())
    print(f"Wrote {target}, {target.stat().st_size:,} bytes.")


def _store():
    with (
        # A run's record would tell of the machine and the checkout.
        mock.patch("shardline.training.lineage.environment._commit", return_value=None),
        mock.patch("platform.node", return_value="host"),
        mock.patch("platform.platform", return_value=sys.platform),
        mock.patch("sys.argv", ["shardline"]),
    ):
        Path("expected.json").write_text(json.dumps(store_data() | store_runs()))
    for path in [Path("sources"), *Path().rglob("tensorboard"), *Path().rglob(".locks")]:
        shutil.rmtree(path, ignore_errors=True)
    for path in Path().rglob("*.lock"):
        path.unlink()


def _hide_the_machine():
    """Records hold absolute paths. No hash covers those, and readers also try relative ones."""
    scratch = str(Path.cwd())
    private = [scratch, f"{ROOT}/", f"{sys.prefix}/", f"{Path.home()}/"]
    private += [f': "{name}"' for name in (platform.node(), getpass.getuser())]
    for path in filter(Path.is_file, Path().rglob("*")):
        if path.suffix in _TEXTS:
            path.write_bytes(path.read_bytes().replace(scratch.encode(), _NOWHERE.encode()))
        if found := [text for text in private if text.encode() in path.read_bytes()]:
            sys.exit(f"{path} tells of this machine: it holds {found[0]}.")


def _stored_entry(entry):
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return entry


if __name__ == "__main__":
    main(*sys.argv[1:])
