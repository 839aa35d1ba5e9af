"""Cuts text where a tokenizer won't notice."""

from collections.abc import Callable, Iterable, Iterator

from ..basics.errors import MAX_RECORD_CHARS, too_long
from ..formats.markers import END


def recut(blocks: Iterable[str], last_cut: Callable[[str], int], name: str) -> Iterator[str]:
    """The same text, in blocks that end only at an end marker or where `last_cut` allows (0 for nowhere)."""
    held: list[str] = []
    held_length = 0
    for block in blocks:
        if cut := len(block) if block.endswith(END) else last_cut(block):
            yield "".join([*held, block[:cut]])
            held, held_length = [], 0
        if cut < len(block):
            held.append(block[cut:])
            if (held_length := held_length + len(block) - cut) > MAX_RECORD_CHARS:
                raise too_long(name, "a stretch with no break", 'Add spaces or line ends, or use tokenizer="char".')
    if held:
        yield "".join(held)


def after_white_space(block: str) -> int:
    return max(map(block.rfind, " \n\t")) + 1
