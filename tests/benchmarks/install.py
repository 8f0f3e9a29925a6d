"""Install the peers that are not Shardline's dependencies, into a folder of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PEERS = Path(sys.prefix) / "peers"

# Without their own dependencies, which would bring a second torch.
_PACKAGES = [
    "ffcv==1.0.2",
    "assertpy==1.1",
    "opencv-python-headless==5.1.0.95",
    "psutil>=5",
    "terminaltables==3.1.10",
]
_DEBIAN_PACKAGES = ["g++", "libopencv-dev", "libturbojpeg0-dev", "pkg-config"]


def install_peers():
    stamp = PEERS / "installed.txt"
    if stamp.exists() and stamp.read_text().split() == _PACKAGES:
        return
    print(f"Installing FFCV into {PEERS} ...", file=sys.stderr)
    if shutil.which("apt-get") and os.geteuid() == 0 and _run("dpkg", "-s", *_DEBIAN_PACKAGES):
        _run("apt-get", "update")
        _run("apt-get", "install", "-y", "--no-install-recommends", *_DEBIAN_PACKAGES)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade", "--target", PEERS]
    if failure := _run(*pip, *_PACKAGES):
        needs = " ".join(_DEBIAN_PACKAGES)
        print(f"{failure}\nFFCV did not install. On Debian it needs: {needs}", file=sys.stderr)
    else:
        stamp.write_text("\n".join(_PACKAGES))


def _run(*command):
    """The end of a failed command's output, or None."""
    result = subprocess.run(command, capture_output=True, text=True)
    return (result.stderr[-1000:] or "failed") if result.returncode else None
