"""A place in object storage or on a web server, with the few things that we do there.

A `Url` has the names of `Path` for what both can do, so most code takes a `Place`, which is either.
Every request goes through `retries.persist`. That tries a passing fault again, and makes a lasting
one an error that names the URL without its credentials.
"""

import asyncio
import errno
import io
import logging
import os
import re
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from ..base.stopping import result_of
from ..errors import ShardlineError
from . import http
from .retries import Unsupported, checked_patience, persist
from .services import SCHEMES, Service, service_of

ARRIVALS = 3  # Content that has come wrong so often is wrong on the server.

# A colon that starts no port, and an @ only after the place where the host should have ended.
_ODD_LOGIN = re.compile(r"://[^/?@\[:]*:(?!\d*(?:[/?]|$))[^/?@]*[/?].*@")

_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Url:
    """Shown and recorded without its password and query, which may be credentials."""

    address: str
    patience: float | None = field(default=None, compare=False)  # In seconds.

    def __post_init__(self) -> None:
        if self._scheme not in SCHEMES:
            raise ShardlineError(f"{self} is not a folder, nor an s3, gs, hf, http or https URL.")
        if _ODD_LOGIN.search(self.address):
            raise ShardlineError(
                f"{self} has a key or password with / or ? in it. Percent-encode it."
            )

    def __repr__(self) -> str:
        return without_secrets(self.address).rstrip("/")

    def __truediv__(self, name: str) -> "Url":
        name = quote(name) if self._is_web else name
        return replace(self, address=f"{self._path}/{name}{self._query}")

    @property
    def name(self) -> str:
        name = self._path.rpartition("/")[2]
        return unquote(name) if self._is_web else name

    @property
    def parent(self) -> "Url":
        return replace(self, address=self._path.rpartition("/")[0] + self._query)

    @property
    def has_secret(self) -> bool:
        return str(self) != self._path + self._query

    @property
    def has_ranges(self) -> bool:
        """True until the server has answered a request for a range with the whole file."""
        return self._service.has_ranges

    def read_bytes(self) -> bytes:
        return bytes(self._get("read", lambda reply: reply.read()))

    def read_checked(self, parse: Callable[[bytes], _Result]) -> _Result:
        """A fault that `parse` finds may have come about on the way, so it is read again."""
        for _ in range(ARRIVALS - 1):
            content = self.read_bytes()
            with suppress(ShardlineError):
                return parse(content)
        return parse(self.read_bytes())

    async def read_ranges(self, starts: Sequence[int], targets: Sequence[memoryview]) -> None:
        """Fill each target from its start, side by side. Without ranges, raises `Unsupported`."""
        service, address = self._service, self._target

        async def read(start: int, target: memoryview, silence: float) -> None:
            span = range(start, start + len(target))
            async with http.get(service, address, silence, span) as reply:
                if reply.status != 206 and (start or reply.content_length != len(span)):
                    raise Unsupported(f"The server of {self} does not send ranges.")
                if len(content := await reply.read()) != len(span):
                    raise ShardlineError(f"{self} is shorter than its manifest says.")
                target[:] = content

        reads = [partial(read, *each) for each in zip(starts, targets, strict=True)]
        try:
            await together([persist(each, service, "read", self, self.patience) for each in reads])
        except Unsupported:
            service.has_ranges = False
            raise

    def open(self, mode: str = "rb") -> io.BytesIO:
        """For small files."""
        return io.BytesIO(self.read_bytes())

    def exists(self) -> bool:
        """Asking for the content needs the fewest rights. It is left unread."""
        try:
            self._get("read", lambda _: asyncio.sleep(0))
        except FileNotFoundError:
            return False
        return True

    def size(self) -> int | None:
        """In bytes, if the server says."""
        size: int | None = self._get("read", lambda reply: asyncio.sleep(0, reply.content_length))
        return size

    def read_range(self, start: int, target: memoryview) -> None:
        result_of(http.start(self.read_ranges([start], [target])))

    def modified(self) -> float:
        """When an object was written, rounded up to the second."""
        written = self._get("read", lambda reply: asyncio.sleep(0, reply.headers["Last-Modified"]))
        return parsedate_to_datetime(str(written)).timestamp() + 1

    def find(self, pattern: str) -> "list[Url]":
        """The objects that a pattern in this one's place matches. Only buckets list any."""
        if not self._is_bucket:
            return []
        found = self._call("list", "glob", self._target + pattern)
        return [Url(f"{self._scheme}://{name}") for name in found]

    def download(self, path: Path) -> None:
        async def save(reply: Any) -> None:
            # A cancelled download may still get here, and must not bring back a deleted file.
            with path.open("r+b") as file:
                file.truncate()
                async for content, _ in reply.content.iter_chunks():
                    file.write(content)

        path.touch()
        self._get("download", save)

    def upload(self, path: Path, mode: str = "overwrite") -> None:
        self._write(mode, "put_file", str(path), self._target)

    def write_bytes(self, content: bytes, mode: str = "overwrite") -> None:
        """The object appears whole. With the mode "create", one that is there already stays."""
        self._write(mode, "pipe_file", self._target, content)

    def unlink(self) -> None:
        self._call("delete", "rm_file", self._target)

    @property
    def _scheme(self) -> str:
        return self.address.partition("://")[0].lower()

    @property
    def _is_web(self) -> bool:
        return self._scheme.startswith("http")

    @property
    def _path(self) -> str:
        return (self.address.partition("?")[0] if self._is_web else self.address).rstrip("/")

    @property
    def _query(self) -> str:
        return "".join(self.address.partition("?")[1:]) if self._is_web else ""

    @property
    def _target(self) -> str:
        return self._scheme + self._path[len(self._scheme) :] + self._query

    @property
    def _is_bucket(self) -> bool:
        return self._scheme in ("s3", "gs")

    @property
    def _service(self) -> Service:
        return service_of(self._scheme, f"{self._path}//".split("/")[2], self)

    def _get(self, verb: str, use: Callable[[Any], Awaitable[_Result]]) -> _Result:
        service = self._service

        async def attempt(silence: float) -> _Result:
            async with http.get(service, self._target, silence) as reply:
                return await use(reply)

        return result_of(http.start(persist(attempt, service, verb, self, self.patience)))

    def _write(self, mode: str, method: str, *arguments: object) -> None:
        if mode == "create" and self._service.has_conditions:
            try:
                self._call("write", method, *arguments, mode=mode)
                return
            except Unsupported:
                self._service.has_conditions = False
                _log.warning(
                    "The store of %s lacks If-None-Match, so packers that start at the same "
                    "moment are not kept apart. Run one at a time.",
                    self.parent,
                )
        if mode == "create" and self.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(self))
        self._call("write", method, *arguments, mode="overwrite")

    def _call(self, verb: str, method: str, *arguments: object, **options: object) -> Any:
        """A method of fsspec's, in the form that can be cancelled."""
        if not self._is_bucket:
            raise ShardlineError(f"Cannot {verb} {self}: only s3 and gs take datasets.")
        service = self._service

        async def attempt(_: float) -> Any:
            return await getattr(await service.files(), f"_{method}")(*arguments, **options)

        return result_of(http.start(persist(attempt, service, verb, self, self.patience)))


Place = Path | Url


def place_of(name: "str | os.PathLike[str] | Url") -> Place:
    if isinstance(name, Url):
        return name
    text = os.fspath(name)
    if match := re.match(r"(s3|gs|hf|https?):/(?!/)", text):  # A Path has swallowed one slash.
        text = f"{match[0]}/{text[match.end() :]}"
    return Url(text) if re.match(r"[A-Za-z][A-Za-z0-9+]+://", text) else Path(name)


def with_patience(place: Place, patience: float | None) -> Place:
    if isinstance(place, Path) or patience is None:
        return place
    return Url(place.address, checked_patience(patience))


def without_secrets(text: str) -> str:
    """An argument that may end in a URL, less that URL's login and, on the web, its query."""
    text = re.sub(
        r"(?<=://)(.*@)" if _ODD_LOGIN.search(text) else r"(?<=://)[^/?]*@", "", text, count=1
    )
    return re.sub(r"(?i)(https?://[^?]*)\?.*", r"\1", text)


def local_path(name: "str | os.PathLike[str] | Url") -> Path:
    """For what cannot be remote. A URL would become a folder called s3:, and nobody would know."""
    if isinstance(place := place_of(name), Url):
        raise ShardlineError(f"{place} is a URL, and this must be a local path.")
    return place


async def together(works: Sequence[Coroutine[Any, Any, None]]) -> None:
    """The first to fail ends the others."""
    if len(works) == 1:
        return await works[0]
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
