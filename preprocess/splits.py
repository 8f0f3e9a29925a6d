"""Recognise train, val and test in the names of a source's folders and lists."""

import re

_NAMES = "(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?|evaluation)"
_WORD = re.compile(rf"(?<![a-z])(?:{_NAMES})(?:data|set|charbound)?(?![a-z])")


def split_in(path: str) -> str | None:
    """The split that a relative path names as a word. The innermost mention wins."""
    matches = list(_WORD.finditer(path.lower()))
    return matches[-1].lastgroup if matches else None
