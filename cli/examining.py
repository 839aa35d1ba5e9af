"""`prepare` and `inspect`: a config's data, without its model."""

from argparse import SUPPRESS
from itertools import islice
from typing import Any, Literal

from seqfeed.datamodules import LMBatch, PairBatch, TextDataModule, Tokenizer
from seqfeed.datamodules.toolkit import printable, redact

from .arguments import parser_for, spelled_out
from .picture import draw

_TRAINING_SECTIONS = ("model", "trainer", "seed_everything", "optimizer", "lr_scheduler", "ckpt_path", "weights_only")
_RESET, _PADDING = "‖", "·"
_STEPS_DRAWN = 6


def run(command: str, arguments: list[str]) -> None:
    parser = parser_for(command)
    parser.add_argument("-c", "--config", action="config", help="A YAML file, or the name of a shipped config.")
    parser.add_subclass_arguments(TextDataModule, "data", required=True)
    for section in _TRAINING_SECTIONS:
        parser.add_argument(f"--{section}", type=Any, help=SUPPRESS)
    if command == "prepare":
        parser.add_argument("--output", type=str | None, help="A folder or an address to write the prepared corpus to.")
    else:
        splits = Literal["train", "val", "test", "predict"]
        parser.add_argument("--split", type=splits, default="train", help="The split to show.")
        parser.add_argument("--batches", type=int, default=2, help="How many batches to show.")
        parser.add_argument("--rows", type=int, default=8, help="How many rows of each.")
        parser.add_argument("--picture", default="inspect.png", help="Where the picture goes; empty for none.")
    options = parser.parse_args(spelled_out(arguments))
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
    print(f"\n{_RESET} is a reset, {_PADDING} is padding, and [brackets] hold inputs whose targets aren't scored.")
    names = data.corpus_names(options.split)
    for step, batch in enumerate(batches[: options.batches]):
        show = _lane if isinstance(batch, LMBatch) else _pair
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
