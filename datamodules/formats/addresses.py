"""From an address to its fsspec filesystem, and from that one's errors to ours, which show no credentials."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

import fsspec

from ..basics.errors import DataError, MissingFileError, redact

_S3_KEYS = re.compile(r"(s3a?://)([^:/]+):([^@]+)@(.*)")
_TEMPORARY = (408, 425, 429, 500, 502, 503, 504)


class UnreachableError(DataError):
    """Trying again may help."""


def is_address(location: str) -> bool:
    return bool(re.match(r"[\w:+]+://", location)) and not location.startswith("file://")


def is_web(address: str) -> bool:
    return address.startswith(("http://", "https://"))


def names_a_file(address: str) -> bool:
    """Whether it has an extension, so that nobody need ask if it is a folder."""
    return bool(re.search(r"://.*/[^/]*\.[A-Za-z][A-Za-z0-9]{0,6}$", redact(address)))


def locate(address: str) -> tuple[Any, str]:
    options: dict[str, Any] = {"skip_instance_cache": True}  # a cached listing could be stale
    if keys := _S3_KEYS.fullmatch(address):
        address = keys[1] + keys[4]
        options |= {"key": unquote(keys[2]), "secret": unquote(keys[3])}
    if is_web(address):
        # Proxy settings are honoured, and a signed address is sent just as it is spelled.
        options |= {"client_kwargs": {"trust_env": True}, "encoded": True}
        address = quote(address, "%/:=&?~#+!$,;'@()*[]")
    system, path = fsspec.url_to_fs(address, **options)
    return system, path


@contextmanager
def reported(address: str, action: str = "downloaded") -> Iterator[None]:
    """Every backend has exceptions of its own, and they quote the address, so none is passed on or chained."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        raise _explained(error, address, action) from None


def _explained(error: BaseException, address: str, action: str) -> DataError:
    # fsspec calls a web address missing whatever went wrong.
    cause = error.__cause__ or error if isinstance(error, FileNotFoundError) and is_web(address) else error
    name, status = (
        redact(address),
        getattr(cause, "status", None) or getattr(getattr(cause, "response", None), "status_code", None),
    )
    if status in (404, 410) or (isinstance(cause, FileNotFoundError) and not status):
        return MissingFileError(f"{name} wasn't found. Check the address.")
    detail = (
        f"the server answered {status} {getattr(cause, 'message', '')}".strip() if status else _cleaned(cause, address)
    )
    if status in (401, 403) or isinstance(cause, PermissionError):
        return DataError(f"{name} may not be {action}: {detail}. Check the credentials and the permissions.")
    if isinstance(cause, ImportError | ValueError) or (status and status not in _TEMPORARY) or not is_address(address):
        return DataError(f"{name} couldn't be {action}: {detail}. Check the address.")
    return UnreachableError(f"{name} couldn't be {action} whole: {detail}. Check the connection, then try again.")


def _cleaned(error: BaseException, address: str) -> str:
    """A backend may quote a secret without the rest of its address."""
    text, shown = redact(str(error)) or type(error).__name__, set(re.split(r"[:/@?&=]", redact(address)))
    for secret in set(re.split(r"[:/@?&=]", address)) - shown:
        if len(secret) > 2:
            text = text.replace(secret, "...").replace(unquote(secret), "...")
    return text.rstrip(".")
