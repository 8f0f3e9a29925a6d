"""What the routes share: reading a request's values, and sending pictures."""

import base64
import io
from typing import Any, TypeVar

from flask import abort, request

from ..inspection.tiles import Panel, Tile

PAGE_SIZE = 48

_Kind = TypeVar("_Kind")


def posted(name: str, kind: type[_Kind]) -> _Kind:
    body = request.get_json()
    value = body.get(name) if isinstance(body, dict) else None
    if not isinstance(value, kind):
        abort(400, f"The request needs {name!r}, as a {kind.__name__}.")
    return value


def posted_texts(name: str) -> list[str]:
    return [str(item) for item in posted(name, list)]


def whole_number(name: str, default: int | None = None) -> int:
    value = request.args.get(name, type=int) if name in request.args else default
    if value is None or value < 0:
        abort(400, f"{name} must be a whole number.")
    return value


def page_slice() -> slice:
    first = whole_number("page", 0) * PAGE_SIZE
    return slice(first, first + PAGE_SIZE)


def tiles_reply(tiles: list[Tile], count: int) -> dict[str, Any]:
    shown = [
        {"caption": tile.caption, "origin": tile.origin, "panels": list(map(_panel, tile.panels))}
        for tile in tiles
    ]
    return {"tiles": shown, "count": count, "page_size": PAGE_SIZE}


def _panel(panel: Panel) -> dict[str, str]:
    file = io.BytesIO()
    panel.picture.save(file, "PNG", compress_level=1)
    picture = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return {"picture": picture, "label": panel.label}
