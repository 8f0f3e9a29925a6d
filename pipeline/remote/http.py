"""One GET request, on a background thread that all of a process's requests share.

It uses aiohttp directly: s3fs takes nine times the CPU, and obstore hangs in a forked process.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from .services import Refused, Service

CONNECTIONS = 96  # At 30 ms a request, enough for all that one thread can handle.

_ERROR_BYTES = 4096
_Result = TypeVar("_Result")
_sessions: dict[int, Any] = {}  # By process.


def start(work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
    """Cancelling the future ends the work at once. The thread keeps no process alive."""
    from fsspec.asyn import get_loop

    return asyncio.run_coroutine_threadsafe(work, get_loop())


@asynccontextmanager
async def get(
    service: Service, address: str, silence: float, span: range | None = None
) -> AsyncIterator[Any]:
    """A reply whose status is no error, before its body is read."""
    import aiohttp

    (url, headers, ssl), was_kept = await service.request(address)
    if span is not None:
        asked = f"bytes={span.start}-{span.stop - 1}"
        headers = headers | {"Range": asked, "Accept-Encoding": "identity"}
    timeout = aiohttp.ClientTimeout(sock_connect=silence, sock_read=silence)
    async with (await _session()).get(url, headers=headers, ssl=ssl, timeout=timeout) as reply:
        if reply.status >= 300:
            refusal = _refusal(reply, await reply.content.read(_ERROR_BYTES))
            refusal.was_kept = was_kept
            raise refusal
        if reply.history:
            service.redirected(address, reply.url)
        yield reply


def _refusal(reply: Any, body: bytes) -> Refused:
    """With what S3's XML, Google's JSON or the Hub's header says. A page may repeat the URL."""
    text = body.decode(errors="replace")
    told = dict(re.findall(r"<(Code|Message|Region)>([^<]*)<", text))
    region = reply.headers.get("x-amz-bucket-region") or told.pop("Region", None)
    lines = [*told.values(), *re.findall(r'"message": *"((?:[^"\\]|\\.)*)"', text)[:1]]
    lines += reply.headers.getall("X-Error-Message", [])
    if reply.headers.get("X-GUploader-UploadID") and not lines:  # Google's media come as text.
        lines = [text]
    return Refused(reply.status, ": ".join(lines), region)


async def _session() -> Any:
    """Through fsspec, which closes it when Python exits."""
    if os.getpid() not in _sessions:
        import fsspec

        _sessions[os.getpid()] = fsspec.filesystem("http", get_client=_client)
    return await _sessions[os.getpid()].set_session()


async def _client(**_: object) -> Any:
    from urllib.request import getproxies

    import aiohttp

    # Looking for proxies and logins takes a thread for each request, so only if there are any.
    netrc = Path(os.path.expanduser(os.environ.get("NETRC", "~/.netrc")))
    trust_env = bool(getproxies().keys() - {"no"}) or os.path.exists(netrc)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=CONNECTIONS),
        trust_env=trust_env,
        requote_redirect_url=False,  # It may be signed.
        read_bufsize=1 << 20,
    )
