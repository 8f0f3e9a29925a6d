"""Make docs/reference/ from the docstrings and from click. `tools/docs` runs this."""

import re
import tempfile
from pathlib import Path

import click
import griffe
from griffe2md import render_object_docs

from shardline.tools.cli import main
from tests.compatibility.surface import FOR_FRAMEWORKS, MADE_FOR_USERS, MODULES

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "reference"

_NOTE = "<!-- Made by tools/docs. Edit the docstrings and help texts instead. -->"
_INTRODUCTIONS = {
    "pipeline.transforms": [
        "`field` names what a transform works on. `boxes`, `points`, `masks` and `labels` name "
        "[fields that follow the picture](../transforms.md#boxes-points-and-masks)."
    ]
}
_STYLE = {
    "summary": False,
    "show_bases": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_object_full_path": False,
    "members_order": "source",
    "line_length": 100,
}


class _Tidy(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """With a blank line after `Example:`, Markdown takes what is indented for code."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Example:\n", obj.docstring.value)

    def on_function_instance(self, *, func, **_):
        """The loader's `default` makes an attribute, as `property` does."""
        if any(str(each.value) == "default" for each in func.decorators):
            func.parent.set_member(func.name, griffe.Attribute(func.name, docstring=func.docstring))


def _shown(thing):
    """A class's signature lists its arguments, so they need no entries as attributes too."""
    if not thing.is_class:
        return _STYLE
    if thing.name == "Settings":  # Its help texts are in its attributes' values.
        return _STYLE | {"merge_init_into_class": False}
    hidden = {each.name for each in thing.parameters}
    hidden |= {name for owner, name in FOR_FRAMEWORKS if owner == thing.name}
    names = [name for name in thing.all_members if name[0] != "_" and name not in hidden]
    return _STYLE | {"members": names, "merge_init_into_class": thing.name not in MADE_FOR_USERS}


def _rendered(thing):
    """Without griffe2md's links on types and names, whose anchors these pages do not have."""
    text = re.sub(r"\[([^][]+)\]\(#[^)]+\)", r"\1", render_object_docs(thing, _shown(thing)))
    return re.sub(r"</?code>", "`", text)


def api_pages():
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "shardline").mkdir()
        for name in ("pipeline", "preprocess", "training"):  # As they are once installed.
            (Path(folder) / "shardline" / name).symlink_to(ROOT / name)
        package = griffe.load(
            "shardline",
            search_paths=[folder],
            extensions=griffe.load_extensions(_Tidy),
            docstring_parser="google",
            docstring_options={"warnings": False},
        )
        for name in MODULES:
            module = package[name]
            parts = [_rendered(module[each]) for each in sorted(module.exports)]
            yield name, f"`{module.path}`", [*_INTRODUCTIONS.get(name, []), *parts]


def command_help(command, name, parent=None):
    context = click.Context(command, parent, name, terminal_width=100, **command.context_settings)
    heading = "#" * max(2, len(context.command_path.split()))
    text = command.get_help(context)
    if parent and parent.info_name == "sweep":  # `train` lists the same settings.
        text = text.partition("\n\nSettings for --set")[0]
    yield f"{heading} `{context.command_path}`\n\n```text\n{text}\n```"
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from command_help(command.get_command(context, each), each, context)


@click.command()
@click.option("--check", is_flag=True, help="Write nothing, and fail if a page is out of date.")
def make(check):
    alias = "`pack-shards` is the same as `shardline pack`."
    commands = ("commands", "Commands", [alias, *command_help(main, "shardline")])
    for name, title, parts in [*api_pages(), commands]:
        page, text = FOLDER / f"{name}.md", "\n\n".join([f"# {title}", _NOTE, *parts])
        text = re.sub(r"\n{3,}", "\n\n", re.sub(r" +\n", "\n", text)).rstrip() + "\n"
        if not check:
            page.write_text(text, "utf-8")
        elif not page.exists() or page.read_text("utf-8") != text:
            raise click.ClickException(f"{page} is out of date. Run tools/docs, and commit it.")


if __name__ == "__main__":
    make()
