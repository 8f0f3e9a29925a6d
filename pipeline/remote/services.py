"""What differs between a web server, S3, Google's storage and the Hugging Face Hub.

Every read is one HTTP GET, and a service says where to send it and with which credentials. A range
through s3fs takes nine times the CPU of that. Buckets are written and listed through fsspec.
All of this runs on the one thread of fsspec's event loop.
"""

import asyncio
import math
import os
import re
import ssl
import time
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

from ..base.extras import missing_extra
from ..errors import ShardlineError

_KEPT = 240  # Seconds for which a signature, a token or a redirect is used again.
_MOST_KEPT = 50_000
_DENIED = (401, 403)
_CLIENT_SILENCE = 60


class Refused(Exception):
    """A reply with an error's status."""

    def __init__(self, status: int, message: str, region: str | None = None) -> None:
        self.status, self.message, self.region = status, message, region
        self.was_kept = False  # Whether the request had been used before.

    @property
    def is_unsupported(self) -> bool:
        return self.status == 501 or "NotImplemented" in self.message


class Request(NamedTuple):
    url: Any  # Text, or a `yarl.URL` whose encoding must stay as it is.
    headers: dict[str, str]
    tls: ssl.SSLContext | bool = True


class Service:
    """A web server. There is one of these for each host or bucket, in each process."""

    packages: ClassVar[tuple[str, ...]] = ("aiohttp", "fsspec")
    extra: ClassVar[str] = "http"

    def __init__(self, host: str) -> None:
        self.host = host
        self.has_answered = False
        self.has_ranges = self.has_conditions = True  # Until a reply shows otherwise.
        self.warned_at = -math.inf
        self._kept: dict[str, tuple[Request, float]] = {}

    async def request(self, address: str) -> tuple[Request, bool]:
        """And whether it was made earlier."""
        request, until = self._kept.get(address, (None, 0))
        if request and time.monotonic() < until:
            return request, True
        self._keep(address, request := await self._new_request(address))
        return request, False

    def redirected(self, address: str, url: Any) -> None:
        """A request has ended at `url`."""

    def reconsider(self, refusal: Refused) -> bool:
        """Whether an attempt from a fresh start might not be refused."""
        return False

    def advice(self, refusal: Refused | None) -> str:
        return ""

    async def files(self) -> Any:
        """An fsspec file system, if the service can be written to."""
        return None

    async def _new_request(self, address: str) -> Request:
        return Request(address, {})

    def _keep(self, address: str, request: Request) -> None:
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        self._kept[address] = request, time.monotonic() + _KEPT


class _Guarded(Service):
    """Its credentials expire. Where none are found, it is asked without."""

    is_anonymous = False

    def reconsider(self, refusal: Refused) -> bool:
        if refusal.status not in (400, *_DENIED):
            return False
        self._kept.clear()
        return refusal.was_kept

    def advice(self, refusal: Refused | None) -> str:
        is_why = self.is_anonymous and refusal and refusal.status in _DENIED
        return " No credentials were found, so the request had none." if is_why else ""


class Hub(_Guarded):
    """hf://datasets/OWNER/NAME[@REVISION]/PATH"""

    packages, extra = (*Service.packages, "huggingface_hub"), "hf"

    def redirected(self, address: str, url: Any) -> None:
        """The Hub limits its requests, and the store that it sends them on to does not."""
        if not str(url).startswith(f"{self._endpoint}/"):
            self._keep(address, Request(url, {}))

    @property
    def _endpoint(self) -> str:
        return os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")

    async def _new_request(self, address: str) -> Request:
        from huggingface_hub import get_token
        from yarl import URL

        if not (match := re.fullmatch(r"hf://(datasets/[^/]+/[^/@]+)(?:@([^/]+))?(/.+)", address)):
            raise ShardlineError("A dataset on the Hub is hf://datasets/OWNER/NAME[@REVISION].")
        revision = quote(match[2] or "main", safe="%")
        url = f"{self._endpoint}/{quote(match[1])}/resolve/{revision}{quote(match[3])}"
        self.is_anonymous = not (token := get_token())
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return Request(URL(url, encoded=True), headers)


class _Bucket(_Guarded):
    def __init__(self, host: str) -> None:
        super().__init__(host)
        self._files: Any = None
        self._connecting = asyncio.Lock()

    async def files(self) -> Any:
        async with self._connecting:
            if self._files is None:
                self._files = await self._connect()
            return self._files

    def reconsider(self, refusal: Refused) -> bool:
        """The search for credentials may have failed only for a moment."""
        if is_retried := self.is_anonymous and refusal.status in _DENIED:
            self._files = None
        return super().reconsider(refusal) or is_retried

    async def _connect(self) -> Any:
        raise NotImplementedError


class S3(_Bucket):
    packages, extra = ("s3fs",), "s3"

    _region: str | None = None
    _ssl: ssl.SSLContext | bool = True

    def reconsider(self, refusal: Refused) -> bool:
        """A signature holds for one region, and a refusal names the right one."""
        if refusal.region and refusal.status in (301, 400):
            self._region, self._files = refusal.region, None
            self._kept.clear()
            return True
        return super().reconsider(refusal)

    async def _connect(self) -> Any:
        from botocore.exceptions import NoCredentialsError

        files = await self._client()
        if not files.s3.meta.endpoint_url.rpartition(".amazonaws.")[0]:
            style = {}
        else:  # Or it signs for the global endpoint, which the newer regions refuse.
            files = await self._client(style := {"s3": {"addressing_style": "virtual"}})
        try:
            await files._url(f"{self.host}/key")  # noqa: SLF001  It only signs.
            self.is_anonymous = False
        except NoCredentialsError:
            files, self.is_anonymous = await self._client(style, anon=True), True
        verify = files.client_kwargs.get("verify", files.session.get_config_variable("ca_bundle"))
        if verify is not None:
            is_bundle = isinstance(verify, str)
            self._ssl = ssl.create_default_context(cafile=verify) if is_bundle else verify
        return files

    async def _client(self, config: dict[str, Any] | None = None, **options: Any) -> Any:
        import fsspec

        own = {"connect_timeout": _CLIENT_SILENCE, "read_timeout": _CLIENT_SILENCE}
        config = (
            own | {"retries": {"max_attempts": 0}, "signature_version": "s3v4"} | (config or {})
        )
        if self._region:
            given = fsspec.config.conf.get("s3", {}).get("client_kwargs", {})
            options["client_kwargs"] = given | {"region_name": self._region}
        files = fsspec.filesystem("s3", config_kwargs=config, **_FRESH, **options)
        files.retries = 1  # Attempts, in fact. Its own would multiply ours.
        await files.set_session()
        return files

    async def _new_request(self, address: str) -> Request:
        from yarl import URL

        signed = await (await self.files())._url(address, expires=4 * _KEPT)  # noqa: SLF001
        return Request(URL(signed, encoded=True), {}, self._ssl)


class Gcs(_Bucket):
    packages, extra = ("gcsfs",), "gcs"

    async def _connect(self) -> Any:
        import aiohttp
        import fsspec

        # A bare number would limit the whole of a slow upload.
        timeout = aiohttp.ClientTimeout(sock_connect=_CLIENT_SILENCE, sock_read=_CLIENT_SILENCE)
        files = fsspec.filesystem("gs", requests_timeout=timeout, **_FRESH)
        self.is_anonymous = files.credentials.credentials is None
        return files

    async def _new_request(self, address: str) -> Request:
        from yarl import URL

        files, headers = await self.files(), dict[str, str]()
        files.credentials.apply(headers)
        return Request(URL(files.url(address), encoded=True), headers)


SCHEMES: dict[str, type[Service]] = {"s3": S3, "gs": Gcs, "hf": Hub}
SCHEMES |= dict.fromkeys(["http", "https"], Service)

_FRESH = {"use_listings_cache": False, "skip_instance_cache": True}
# By process: a forked child must neither use its parent's connections nor close them.
_services: dict[tuple[int, str, str], Service] = {}


def service_of(scheme: str, host: str, url: object) -> Service:
    if (key := (os.getpid(), scheme, host)) not in _services:
        kind = SCHEMES[scheme]
        if package := next((name for name in kind.packages if not find_spec(name)), None):
            raise missing_extra(f"{url} needs {package}", kind.extra)
        if issubclass(kind, _Guarded) and "@" in host:
            raise ShardlineError(f"{url} has a key in its URL. Give it in the environment instead.")
        _services.setdefault(key, kind(host))
    return _services[key]
