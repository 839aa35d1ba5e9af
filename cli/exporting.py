"""`average` and `export`: a new model from a run's checkpoints."""

from pathlib import Path

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import printable
from seqfeed.models import PretrainedLM, average_checkpoints, load_model

from .arguments import Parser, parser_for


def run(command: str, arguments: list[str]) -> None:
    (_average if command == "average" else _export)(parser_for(command), arguments)


def _average(parser: Parser, arguments: list[str]) -> None:
    parser.add_argument("checkpoints", nargs="+", metavar="RUN", help="The folder of a run, or several checkpoints.")
    parser.add_argument("--output", required=True, help="The checkpoint to write.")
    options = parser.parse_args(arguments)
    paths = average_checkpoints(options.checkpoints, options.output)
    print(printable("\n".join([f"{options.output} is the average of", *(f"  {path}" for path in paths)])))


def _export(parser: Parser, arguments: list[str]) -> None:
    parser.add_argument("--ckpt_path", required=True, help="A checkpoint, or the folder of a run.")
    parser.add_argument("--output", required=True, help="A new or empty folder.")
    options = parser.parse_args(arguments)
    if (output := Path(options.output)).is_file() or any(output.glob("*")):
        raise DataError(f"{output} isn't empty. Choose a new folder.")
    if not isinstance(model := load_model(options.ckpt_path), PretrainedLM):
        raise DataError(f"{options.ckpt_path} holds a {type(model).__name__}. Only a PretrainedLM can be exported.")
    model.save_pretrained(output)
    print(printable(f"The model is in {output}"))
