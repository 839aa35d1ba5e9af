"""`export`: a fine-tuned model as a folder that transformers opens."""

from pathlib import Path

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import printable
from seqfeed.models import PretrainedLM, load_model

from .arguments import parser_for


def run(command: str, arguments: list[str]) -> None:
    parser = parser_for(command)
    parser.add_argument("--ckpt_path", required=True, help="A checkpoint, or the folder of a run.")
    parser.add_argument("--output", required=True, help="A new or empty folder.")
    options = parser.parse_args(arguments)
    if (output := Path(options.output)).is_file() or any(output.glob("*")):
        raise DataError(f"{output} isn't empty. Choose a new folder.")
    if not isinstance(model := load_model(options.ckpt_path), PretrainedLM):
        raise DataError(f"{options.ckpt_path} holds a {type(model).__name__}. Only a PretrainedLM can be exported.")
    model.save_pretrained(output)
    print(printable(f"The model is in {output}"))
