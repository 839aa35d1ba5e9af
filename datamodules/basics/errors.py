"""The errors a user can fix, the limits behind some of them, and safe ways to show a user's text."""

import re
from collections.abc import Collection

MAX_RECORD_CHARS = 64_000_000
MAX_VOCAB = 10_000_000

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A password may hold slashes, but a port isn't one. In Azure's addresses, what stands before the @ is a container.
_USER_INFO = re.compile(
    r"(?<=://)(?:[^/\s:@]*:(?!\d+/|:)(?:(?!://)[^\s@])*|(?<!abfs://)(?<!abfss://)(?<!az://)[^/\s]*)(?:@[^/\s@]*(?=@))*@"
)
# Outside the web, a question mark with no value or token after it belongs to a glob.
_QUERY = re.compile(
    r"(https?://[^\s?'\"]*)\?[^\s'\"]*|(://[^\s?'\"]*)\?(?:[^\s'\"]*=[^\s'\"]*|[\w%+-]{5,}(?![^\s'\"]))"
)


class DataError(ValueError):
    """A file or an option can't be used. The message names it, the cause and the remedy."""


class MissingFileError(DataError, FileNotFoundError):
    """A source doesn't exist."""


def printable(text: str) -> str:
    """Escape what a terminal would obey rather than show. Tabs and line ends stay."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def redact(text: str) -> str:
    """Remove user names, passwords and query strings from the addresses in `text`."""
    return _QUERY.sub(r"\1\2", _USER_INFO.sub("", text))


def too_long(name: str, what: str, remedy: str) -> DataError:
    return DataError(f"{name}: {what} is longer than the limit of {MAX_RECORD_CHARS:,} characters. {remedy}")


def check_count(minimum: int = 1, /, **options: object) -> None:
    """Refuse an option that is set to anything but a whole number of at least `minimum`."""
    for name, value in options.items():
        if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum):  # type: ignore[operator]
            raise DataError(f"`{name}` must be a whole number of at least {minimum}, but is {value!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise DataError(f"`{name}` must be one of {', '.join(map(repr, choices))}, but is {value!r}.")
