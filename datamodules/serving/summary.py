"""What preparation found."""

from typing import Any

from ..corpus.part import Part
from ..tokenizing.base import Tokenizer
from .base import Server

SPLITS = ("train", "val", "test", "predict")


def summary_of(served: dict[str, tuple[Part, Server]], tokenizers: list[Tokenizer]) -> "Summary":
    sides = ("source_", "target_") if len(tokenizers) == 2 else ("",)
    sizes = {f"{side}vocab_size": each.vocab_size for side, each in zip(sides, tokenizers, strict=True)}
    return Summary(**{name: _figures(*split) for name, split in served.items()}, **sizes)


def _figures(part: Part, server: Server) -> dict[str, Any]:
    return {
        "records": part.counts["records"],
        "tokens": part.counts["tokens"],
        "unknown_rate": part.counts["unknown"] / max(part.counts["tokens"], 1),
        "batches": server.plan.steps,
        "padding": server.plan.padding(),
        "left_out": server.left_out(),
    }


class Summary(dict[str, Any]):
    """Vocabulary sizes, and a dictionary of figures for each split. It prints as a table."""

    def __str__(self) -> str:
        splits = {name: figures for name, figures in self.items() if name in SPLITS}
        lines = [f"{'':8}{'records':>13}{'tokens':>16}{'unknown':>9}{'batches':>12}{'padding':>9}"]
        lines += [
            "{:8}{records:13,}{tokens:16,}{unknown_rate:9.2%}{batches:12,}{padding:9.2%}".format(name, **figures)
            for name, figures in splits.items()
        ]
        lines += [f"{name.replace('_', ' ')}: {size:,}" for name, size in self.items() if name not in SPLITS]
        lines += [
            f"left out of {name}: {count:,} {reason}"
            for name, figures in splits.items()
            for reason, count in figures["left_out"].items()
        ]
        return "\n".join(lines)
