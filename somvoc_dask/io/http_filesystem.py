"""An fsspec HTTP file system that distinguishes a failed request from an absent file."""

import errno
import html
import re
from http.client import responses
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import aiohttp
from fsspec.asyn import sync_wrapper
from fsspec.implementations.http import HTTPFileSystem

_ABSENT_STATUSES = 404, 410
_RETRYABLE_CLIENT_STATUSES = 408, 425, 429
_SOCKET_TIMEOUT_SECONDS = 60.0
_HREF = re.compile(r"""<a\s[^<>]*?(?<=\s)href=(?:"([^"]*)"|'([^']*)'|([^\s<>]+))""", re.IGNORECASE)


def _convert_status(status: int) -> OSError | None:
    """Return the error for an HTTP `status` that a retry would not change."""
    message = f"HTTP {status} {responses.get(status, '')}".strip()
    if status in _ABSENT_STATUSES:
        return FileNotFoundError(errno.ENOENT, message)
    if 400 <= status < 500 and status not in _RETRYABLE_CLIENT_STATUSES:
        return PermissionError(errno.EACCES, message)
    return None


class StrictHttpFileSystem(HTTPFileSystem):
    """404 and 410 raise FileNotFoundError, and other client errors PermissionError.

    Every other failure propagates at once, for the caller to retry.
    """

    def __init__(self, **options: Any) -> None:
        timeout_seconds = _SOCKET_TIMEOUT_SECONDS
        # No total timeout: it would include the wait for a pooled connection.
        timeout = aiohttp.ClientTimeout(sock_connect=timeout_seconds, sock_read=timeout_seconds)
        super().__init__(retries=0, client_kwargs={"timeout": timeout}, **options)

    def _raise_not_found_for_status(self, response: aiohttp.ClientResponse, url: str) -> None:
        if error := _convert_status(response.status):
            raise error
        response.raise_for_status()

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        try:
            info = await super()._info(url, **options)
        except FileNotFoundError as error:
            # The base class wraps every failure in this type.
            cause = error.__cause__ or error
            raise _convert_status(getattr(cause, "status", 0)) or cause from None
        # A server redirects a directory's URL to one with a final slash.
        if info.get("mimetype") == "text/html" and urlsplit(info["url"]).path[-1:] in ("", "/"):
            info["type"] = "directory"
        return info

    async def _exists(self, path: str, **options: Any) -> bool:
        return await super()._exists(path, strict=True)

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        try:
            return await super()._cat_file(url, start, end, **options)
        except ValueError:
            # The server ignores Range headers.
            return (await super()._cat_file(url, **options))[start:end]

    async def _list_links(self, url: str) -> list[str]:
        """Return the percent-encoded names in an index page; a directory's ends in a slash."""
        session = await self.set_session()
        async with session.get(self.encode_url(url.rstrip("/") + "/")) as response:
            self._raise_not_found_for_status(response, url)
            page, page_url = await response.text(errors="replace"), response.url
        prefix, names = str(page_url).rpartition("/")[0] + "/", set()
        for groups in _HREF.findall(page):
            try:
                link = urldefrag(urljoin(prefix, html.unescape("".join(groups)))).url
                link = str(self.encode_url(link))
            except ValueError:
                continue
            name = link.removeprefix(prefix)
            is_child = name != link and re.fullmatch(r"[^/?]+/?", name)
            if is_child and unquote(name).strip("./"):
                names.add(name)
        return sorted(names)

    async def _supports_ranges(self, url: str) -> bool:
        session = await self.set_session()
        async with session.get(self.encode_url(url), headers={"Range": "bytes=0-0"}) as response:
            self._raise_not_found_for_status(response, url)
            return response.status == 206

    cat_file = sync_wrapper(_cat_file)
    list_links = sync_wrapper(_list_links)
    supports_ranges = sync_wrapper(_supports_ranges)
