"""The vocabularies of fairseq and OpenNMT, which are lists of words, with the ids that those tools give them."""

import re
from itertools import chain

from ..basics.errors import MAX_VOCAB, DataError
from ..formats.files import File
from ..formats.text import line_blocks
from .base import Tokenizer
from .words import WordTokenizer

_FAIRSEQ = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>"}
_OPENNMT_PY = {"unk": "<unk>", "pad": "<blank>", "bos": "<s>", "eos": "</s>"}
_FAIRSEQ_LINE = re.compile(r"([^\t ]+) \d+( #fairseq:overwrite)?")
_OPENNMT_LINE = re.compile(r"([^\t ]+)\t\d+")
_WORD_ALONE = re.compile(r"([^\t ]+)")
KNOWN_FILES = (
    "Pass a file written by `tokenizer.save`, a checkpoint, a tokenizer.json or its folder, a SentencePiece .model, "
    "or a dictionary of fairseq, OpenNMT or a Lua loader."
)


def from_word_list(file: File) -> Tokenizer:
    lines = enumerate(chain.from_iterable(line_blocks(file)), 1)
    words: list[str] = []
    form = None
    for number, line in ((number, line.strip(" \t")) for number, line in lines if line.strip(" \t")):
        form = form or next((each for each in (_FAIRSEQ_LINE, _OPENNMT_LINE) if each.fullmatch(line)), _WORD_ALONE)
        if not (entry := form.fullmatch(line)) or len(words) == MAX_VOCAB:
            raise DataError(
                f"{file.name} can't be read as a vocabulary: line {number:,} is {line[:60]!r}. {KNOWN_FILES}"
            )
        words.append(entry[1])
    if form is _FAIRSEQ_LINE and words[:2] == ["<blank>", "<unk>"]:
        raise DataError(
            f"{file.name} has ids rather than counts, as the Lua OpenNMT's files do. End its name in .dict."
        )
    if form is _FAIRSEQ_LINE:
        return _tokenizer([*_FAIRSEQ.values(), *words], _FAIRSEQ)
    if form is _OPENNMT_LINE:
        return _tokenizer(list(dict.fromkeys([*_OPENNMT_PY.values(), *words])), _OPENNMT_PY)
    if words[:3] == ["<blank>", "<s>", "</s>"]:  # OpenNMT-tf's, whose unknown word follows the last
        return _tokenizer(list(dict.fromkeys([*words, "<unk>"])), _OPENNMT_PY)
    if set(words[:4]) == set(_OPENNMT_PY.values()):
        return _tokenizer(words, _OPENNMT_PY)
    raise DataError(
        f"{file.name} lists tokens with neither counts nor special tokens, so their ids depend on the tool. "
        f"For BERT's vocab.txt, pass its folder as `tokenizer`. {KNOWN_FILES}"
    )


def _tokenizer(symbols: list[str], spellings: dict[str, str]) -> Tokenizer:
    return WordTokenizer(symbols=symbols, special_ids={name: symbols.index(each) for name, each in spellings.items()})
