"""`prepare` and `inspect`: a config's data, without its model."""

import re
from argparse import SUPPRESS
from itertools import groupby, islice, pairwise
from operator import itemgetter
from typing import Any, Literal

from seqfeed.datamodules import LMBatch, PairBatch, TextDataModule, Tokenizer
from seqfeed.datamodules.toolkit import printable, redact
from seqfeed.models.pretrained_lm import tokenizer_of

from .arguments import SELECTING, parser_for, spelled_out
from .picture import draw

_TRAINING_SECTIONS = (
    "model", "trainer", "seed_everything", "optimizer", "lr_scheduler", "ckpt_path", "weights_only", "init_from",
    *SELECTING,
)  # fmt: skip
_RESET, _PADDING = "‖", "·"
_STEPS_DRAWN = 6
_MODEL_NAME = re.compile(r"^--model\.(init_args\.)?name\b")  # a pretrained model brings its tokenizer


def run(command: str, arguments: list[str]) -> None:
    parser = parser_for(command)
    parser.add_argument("-c", "--config", action="config", help="A YAML file, or the name of a shipped config.")
    parser.add_subclass_arguments(TextDataModule, "data", required=True)
    for section in _TRAINING_SECTIONS:
        parser.add_argument(f"--{section}", type=Any, help=SUPPRESS)
    parser.add_argument("--pretrained", help=SUPPRESS)
    if command == "prepare":
        parser.add_argument("--output", type=str | None, help="A folder or an address to write the prepared corpus to.")
    else:
        splits = Literal["train", "val", "test", "predict"]
        parser.add_argument("--split", type=splits, default="train", help="The split to show.")
        parser.add_argument("--batches", type=int, default=2, help="How many batches to show.")
        parser.add_argument("--rows", type=int, default=8, help="How many rows of each.")
        parser.add_argument("--picture", default="inspect.png", help="Where the picture goes; empty for none.")
    options = parser.parse_args([_MODEL_NAME.sub("--pretrained", each) for each in spelled_out(arguments)])
    given = options.data.init_args
    model = options.model.get("init_args", {}) if hasattr(options.model, "get") else {}
    if (name := options.pretrained or model.get("name")) and given.tokenizer is given.vocab is None:
        given.tokenizer = tokenizer_of(name)
    for section in _TRAINING_SECTIONS:
        options[section] = None
    data = parser.instantiate_classes(options).data
    print(data.summary(*([options.split] if command == "inspect" else [])))
    if command == "inspect":
        _inspect(data, options)
    elif options.output:
        data.export(options.output)
        print(f"The prepared corpus is in {printable(redact(options.output))}")


def _inspect(data: TextDataModule, options: Any) -> None:
    batches: list[Any] = list(islice(data.preview(options.split), max(options.batches, _STEPS_DRAWN)))
    is_partly_scored = any(part.prepared.scored for part in data.parts(options.split))
    legend = (
        "| parts the tokens, and «these» are scored"
        if is_partly_scored
        else "[brackets] hold inputs whose targets aren't scored"
    )
    print(f"\n{_RESET} is a reset, {_PADDING} is padding, {'' if is_partly_scored else 'and '}{legend}.")
    names = data.corpus_names(options.split)
    for step, batch in enumerate(batches[: options.batches]):
        show: Any = _tokens if is_partly_scored else _lane if isinstance(batch, LMBatch) else _pair
        print(f"\nbatch {step}: {' x '.join(map(str, batch.targets.shape))}, {batch.total_targets:,} targets")
        for row in range(min(options.rows, len(batch.targets))):
            corpus = "" if batch.corpus is None else f"{[*names, ''][batch.corpus[row]]:{max(map(len, names))}}  "
            print(f"{row:4}  {corpus}{show(batch, row, data.tokenizers)}")
    if options.picture and batches:
        draw(data, options.split, batches[:_STEPS_DRAWN]).savefig(options.picture)
        print(f"\nThe picture is in {options.picture}")


def _lane(batch: LMBatch, row: int, tokenizers: list[Tokenizer]) -> str:
    tokenizer, scored, resets = tokenizers[0], batch.mask[row].tolist(), batch.reset[row].tolist()
    context = scored.index(True) if any(scored) and resets[0] and not any(resets[1:]) else 0
    starts = [step for step in range(len(scored)) if step == 0 or resets[step] or scored[step] != scored[step - 1]]
    parts = []
    for start, stop in zip(starts, [*starts[1:], len(scored)], strict=True):
        inputs = batch.inputs[row, start:stop]
        text = _text(inputs.tolist(), tokenizer) if batch.scored is None else f"({len(inputs)} vectors)"
        shown = text if scored[start] else f"[{text}]" if start < context else _PADDING * len(inputs)
        parts.append(_RESET * resets[start] + shown)
    return " ".join(parts)


def _tokens(batch: LMBatch, row: int, tokenizers: list[Tokenizer]) -> str:
    """A record to a line. An unscored token at a record's very end is in no batch, as nothing follows from it."""
    tokenizer, inputs, targets = tokenizers[0], batch.inputs[row].tolist(), batch.targets[row].tolist()
    length = len(inputs)
    while length and targets[length - 1] < 0 and inputs[length - 1] == (tokenizer.pad_id or 0):
        length -= 1
    starts, records = [step for step in range(length) if step == 0 or batch.reset[row, step]], []
    for start, stop in pairwise([*starts, length]):
        tokens = [*inputs[start:stop], *(targets[stop - 1 : stop] if targets[stop - 1] >= 0 else ())]
        scored = zip([False, *(target >= 0 for target in targets[start:stop])], tokens, strict=False)
        stretches = [
            (is_scored, "|".join(_text([t], tokenizer) for _, t in own))
            for is_scored, own in groupby(scored, itemgetter(0))
        ]
        records.append(_RESET + "|".join(f"«{text}»" if is_scored else text for is_scored, text in stretches))
    return "\n      ".join(records) + f" {_PADDING} x {len(inputs) - length}" * (length < len(inputs))


def _pair(batch: PairBatch, row: int, tokenizers: list[Tokenizer]) -> str:
    sides = (batch.source[row], batch.source_mask[row]), (batch.targets[row], batch.mask[row])
    texts = [
        f"{_text(ids[real].tolist(), tokenizer)} {_PADDING * int((~real).sum())}".rstrip()
        for (ids, real), tokenizer in zip(sides, tokenizers, strict=True)
    ]
    return f"#{int(batch.index[row]):<7} {'  =>  '.join(filter(None, texts))}"


def _text(ids: list[int], tokenizer: Tokenizer) -> str:
    """Decoded on one line, with the special tokens that decoding would hide."""
    hidden, parts, start = {tokenizer.pad_id, tokenizer.bos_id, tokenizer.eos_id}, [], 0
    for place, token in enumerate(ids):
        if token in hidden:
            parts += [tokenizer.decode(ids[start:place]), tokenizer.spell(token)]
            start = place + 1
    text = tokenizer.token_separator.join(filter(None, [*parts, tokenizer.decode(ids[start:])]))
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
