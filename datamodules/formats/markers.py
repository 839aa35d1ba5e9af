"""Where records start and end inside a block of text.

The markers are lone surrogates, which no valid text holds. As bytes, they are the two that UTF-8 never uses.
"""

START, END = "\udcfe", "\udcff"
START_BYTE, END_BYTE = 0xFE, 0xFF


def marked_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def marked_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def framed(records: list[str]) -> str:
    """The records end to end, each between its markers. One of white space alone counts as empty."""
    return "".join([f"{START}{'' if record.isspace() else record}{END}" for record in records])
