import pytest

from tests.compatibility.surface import LIST_PATH, as_text, listed, present


@pytest.mark.parametrize(
    "path", sorted(LIST_PATH.parent.glob("*surface.txt")), ids=lambda x: x.name
)
def test_nothing_public_has_gone(path):
    gone = as_text(listed(path) - present())
    assert not gone, f"Users' programs rely on these, so bring them back (N= is a place):\n{gone}"


def test_everything_public_is_listed():
    new = as_text(present() - listed())
    assert not new, (
        f"These are new:\n{new}Make them private, or promise to keep them: run "
        "`python -m tests.compatibility.surface`, and commit tests/compatibility/surface.txt."
    )
