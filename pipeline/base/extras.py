"""The error for a feature whose extra is not installed.

It names the extra's own packages. `pip install ".[video]"` needs a clone, which whoever installed
from a wheel or a git URL lacks, and `shardline[video]` could fetch a stranger's package.
"""

from ..errors import ShardlineError


def missing_extra(need: str, extra: str) -> ShardlineError:
    """`need` is a sentence without its full stop, such as "Video needs PyAV"."""
    return ShardlineError(f"{need}. Run {install_command(extra)}.")


def install_command(extra: str) -> str:
    """In backquotes, so that nobody copies a full stop with it."""
    from importlib.metadata import PackageNotFoundError, requires  # Slow to import.

    try:
        declared = [line.partition(";") for line in requires("shardline") or ()]
    except PackageNotFoundError:
        declared = []
    packages = [f'"{name.strip()}"' for name, _, when in declared if f'extra == "{extra}"' in when]
    if not packages:  # A clone that is not installed, or was before it had this extra.
        return f'`pip install ".[{extra}]"` in Shardline\'s folder'
    return f"`pip install {' '.join(packages)}`"
