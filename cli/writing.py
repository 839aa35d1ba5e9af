"""`generate`, `translate` and `score`: from a checkpoint alone, with only results on standard output."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import torch

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import printable, read_lines, read_text
from seqfeed.models import Sampling, load_model
from seqfeed.models.language import CausalModel
from seqfeed.models.lines import LineError
from seqfeed.models.predictions import one_line
from seqfeed.models.translator import Translator

from . import machine
from .arguments import Parser, parser_for

_LINES_AT_ONCE = 4096
_SAMPLING = [each.name for each in fields(Sampling)]


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    if options.prompt is not None and options.input is not None:
        raise DataError("Both --prompt and --input were given. Pass one.")
    model = load_model(options.ckpt_path)
    if not hasattr(model, command):
        other = "translate" if command == "generate" else "generate"
        raise DataError(f"{options.ckpt_path} holds a {type(model).__name__}, which can't {command}. Use `{other}`.")
    machine.keep_freed_memory()
    model.to(options.device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    commands: dict[str, Any] = {"generate": _generated, "translate": _translated, "score": _scored}
    with _writing_to(options.output) as write:
        for line in commands[command](model, options):
            write(f"{line}\n")


def _parser(command: str) -> Parser:
    parser = parser_for(command)
    parser.add_argument("--ckpt_path", required=True, help="A checkpoint, or the folder of a run.")
    parser.add_argument("--prompt", "--text", help="The text to work on.")
    parser.add_argument("--input", help="A file that holds it. - is standard input, the default except for generate.")
    parser.add_argument("--output", default="-", help="The file to write. By default, standard output.")
    parser.add_argument("--encoding", default="utf-8", help="How the input was saved.")
    parser.add_argument("--newline", help=r"\n makes a bare CR text rather than a line end.")
    parser.add_argument("--device", help="Such as cpu or cuda. By default an accelerator, if there is one.")
    if command == "generate":
        parser.add_method_arguments(CausalModel, "generate", skip={"prompt"})
        return parser
    parser.add_argument("--tag", help="For a translator, the tag of a corpus that it was trained on, such as '<2de>'.")
    if command == "score":
        parser.add_argument("--target", help="The targets or answers, line by line. By default, they follow a tab.")
        return parser
    parser.add_argument("--beam_size", type=int | None, help="By default the checkpoint's. 1 is greedy search.")
    parser.add_argument("--length_penalty", type=float | None, help="Higher favours longer translations.")
    parser.add_argument("--nbest", type=int, default=1, help="How many lines to write for each, the best first.")
    parser.add_argument("--scores", action="store_true", help="Begin each line with its score and a tab.")
    parser.add_argument("--sample", action="store_true", help="Sample translations. The next four options imply it.")
    parser.add_class_arguments(Sampling, as_group=False)
    return parser


def _generated(model: CausalModel, options: Any) -> Iterable[str]:
    prompt = options.prompt or ""
    if options.input:
        prompt = read_text(options.input, options.encoding, options.newline).removesuffix("\n")
    sampling = {name: options[name] for name in _SAMPLING} | {"seed": _seed(options)}
    count = 1 if options.num_samples is None else options.num_samples
    samples = model.generate(prompt, options.max_tokens, num_samples=count, **sampling)
    return [("\n-----\n" if any("\n" in sample for sample in samples) else "\n").join(samples)]


def _translated(model: Translator, options: Any) -> Iterator[str]:
    asked = Sampling(**{name: options[name] for name in _SAMPLING})
    sampling = replace(asked, seed=_seed(options)) if options.sample or asked != Sampling() else None
    search = {"length_penalty": options.length_penalty, "sampling": sampling, "tag": options.tag}
    for found in _in_blocks(
        lambda lines: model.hypotheses(lines, options.nbest, options.beam_size, **search), _lines(options), options
    ):
        yield from (f"{score:.4f}\t" * options.scores + one_line(text) for text, score in found)


def _scored(model: Any, options: Any) -> Iterator[str]:
    is_translator = isinstance(model, Translator)
    takes_pairs = is_translator or model.is_for_chats
    if (options.target and not takes_pairs) or (options.tag and not is_translator):
        raise DataError(f"{options.ckpt_path} holds a language model, which scores lines. Pass only --input.")

    def score(lines: list[Any]) -> Any:
        given = [_pair(n, line, as_json=not is_translator) for n, line in enumerate(lines)] if takes_pairs else lines
        return model.score(given, **{"tag": options.tag} if is_translator else {})

    lines: Iterator[Any] = _lines(options)
    if options.target:
        lines = zip_longest(lines, chain.from_iterable(read_lines(options.target, options.encoding, options.newline)))
    for each in _in_blocks(score, lines, options):
        yield f"{each.log_probability:.4f}\t{each.tokens}\t{each.perplexity:.4f}"


def _pair(number: int, line: Any, *, as_json: bool) -> Any:
    if isinstance(line, tuple) and None in line:
        raise LineError(number, "is in only one of --input and --target. Give them equally many lines.")
    if isinstance(line, tuple) or (as_json and line.lstrip().startswith(('{"', "[{"))):
        return line
    if line.count("\t") != 1 and line:
        raise LineError(number, "isn't two texts with one tab between them. Make it so, or pass --target.")
    return line.partition("\t")[::2]


def _lines(options: Any) -> Iterator[str]:
    if options.prompt is not None:
        return iter(str(options.prompt).split("\n"))
    return chain.from_iterable(read_lines(options.input or "-", options.encoding, options.newline))


def _in_blocks(work: Callable[[list[Any]], Iterable[Any]], lines: Iterator[Any], options: Any) -> Iterator[Any]:
    done = 0
    while block := list(islice(lines, _LINES_AT_ONCE)):
        try:
            yield from work(block)
        except LineError as error:
            name = "the input" if options.input in (None, "-") else options.input
            raise DataError(f"Line {done + error.number + 1:,} of {name} {error.fault}") from None
        done += len(block)


def _seed(options: Any) -> int:
    return torch.seed() if options.seed is None else int(options.seed)


@contextmanager
def _writing_to(output: str) -> Iterator[Callable[[str], object]]:
    """A file is replaced only once it is whole, so it may even be the input."""
    if output == "-":
        yield lambda text: sys.stdout.write(printable(text))
        return
    is_device = os.path.exists(output) and not os.path.isfile(output)
    partial = Path(output if is_device else f"{os.path.realpath(output)}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            yield file.write
        if not is_device:
            partial.replace(os.path.realpath(output))
    finally:
        if not is_device:
            partial.unlink(missing_ok=True)
