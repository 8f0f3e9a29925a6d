"""Parse TOML that may be damaged, within a limit on its depth."""

import re
import tomllib
from typing import Any

from .json_files import TOO_DEEP, check_nesting
from .limits import MAX_NESTING

# The parser's memory grows with the square of a dotted key's length.
_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_PART})[ \t]*+){{{MAX_NESTING}}}")


def load_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, which shows the line at fault."""
    if _DEEP_KEY.search(text):
        raise ValueError(TOO_DEEP)
    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except tomllib.TOMLDecodeError as error:
        place, lines = re.search(r"at line (\d+), column \d+\)$", str(error)), text.split("\n")
        line = lines[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        advice = ". Decimals follow a point" if re.search(r"=\s*\d+,\d", line) else ""
        raise ValueError(f"{error}: {line!r:.80}{advice}") from error
    check_nesting(tables)
    return tables
