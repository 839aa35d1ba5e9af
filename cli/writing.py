"""`generate` and `translate`: from a checkpoint alone, with only results on standard output."""

from typing import Any

import torch

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import printable, read_lines, read_text
from seqfeed.models import load_model
from seqfeed.models.language import CausalModel
from seqfeed.models.predictions import one_line
from seqfeed.models.translator import Translator

from . import machine
from .arguments import parser_for


def run(command: str, arguments: list[str]) -> None:
    parser = parser_for(command)
    parser.add_argument("--ckpt_path", required=True, help="A checkpoint, or the folder of a run.")
    parser.add_argument("--prompt", "--text", help="The text to start from.")
    parser.add_argument("--input", help="A file that holds it instead. - is standard input, the default for translate.")
    parser.add_argument("--encoding", default="utf-8", help="How that file was saved.")
    parser.add_argument("--newline", help=r"\n makes a bare CR text rather than a line end.")
    parser.add_argument("--device", help="Such as cpu or cuda. By default an accelerator, if there is one.")
    if command == "generate":
        parser.add_method_arguments(CausalModel, "generate", skip={"prompt"})
    else:
        parser.add_argument("--beam_size", type=int | None, help="By default the checkpoint's. 1 is greedy search.")
        parser.add_argument("--tag", help="The tag of one of the corpora that it was trained on, such as '<2de>'.")
    options = parser.parse_args(arguments)
    if options.prompt is not None and options.input is not None:
        raise DataError("Both --prompt and --input were given. Pass one.")
    model = load_model(options.ckpt_path)
    if not hasattr(model, command):
        other = "translate" if command == "generate" else "generate"
        raise DataError(f"{options.ckpt_path} holds a {type(model).__name__}, which can't {command}. Use `{other}`.")
    machine.keep_freed_memory()
    model.to(options.device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    (_generate if command == "generate" else _translate)(model, options)


def _generate(model: CausalModel, options: Any) -> None:
    prompt = options.prompt or ""
    if options.input:
        prompt = read_text(options.input, options.encoding, options.newline)
    sampling = {name: options[name] for name in ("max_tokens", "temperature", "top_k", "top_p")}
    seed = torch.seed() if options.seed is None else options.seed
    print(printable(model.generate(prompt.removesuffix("\n") if options.input else prompt, seed=seed, **sampling)))


def _translate(model: Translator, options: Any) -> None:
    blocks: Any = read_lines(options.input or "-", options.encoding, options.newline)
    for lines in blocks if options.prompt is None else [options.prompt.split("\n")]:
        for translation in model.translate(lines, options.beam_size, tag=options.tag):
            print(printable(one_line(translation)))
