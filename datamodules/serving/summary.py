"""What preparation found."""

from typing import Any

from ..corpus.part import Part
from ..corpus.sourcing import Files
from ..tokenizing.base import Tokenizer
from .base import Server

SPLITS = ("train", "val", "test", "predict")


def summary_of(
    served: dict[str, tuple[Part, Server]], tokenizers: list[Tokenizer], files: dict[str, Files]
) -> "Summary":
    sides = ("source_", "target_") if len(tokenizers) == 2 else ("",)
    sizes = {f"{side}vocab_size": each.vocab_size for side, each in zip(sides, tokenizers, strict=True)}
    summary = Summary(**{name: _figures(*split) for name, split in served.items()}, **sizes)
    summary["files"] = {name: each._asdict() for name, each in files.items() if each.read}
    for name, each in files.items():
        if each.passed_over:
            summary[name]["left_out"]["files passed over"] = len(each.passed_over)
    return summary


def _figures(part: Part, server: Server) -> dict[str, Any]:
    tokens = sum(side.tokens for side in part.counts)
    sides: dict[str, float] = {}
    for prefix, side in zip(("source_", "target_"), part.counts, strict=True) if len(part.counts) == 2 else ():
        sides |= {f"{prefix}tokens": side.tokens, f"{prefix}unknown_rate": side.unknown / max(side.tokens, 1)}
    return {
        "records": part.counts[0].records,
        "tokens": tokens,
        "unknown_rate": sum(side.unknown for side in part.counts) / max(tokens, 1),
        **sides,
        "special_tokens": sum(side.special for side in part.counts),
        "batches": server.plan.steps,
        "padding": server.plan.padding(),
        "left_out": server.left_out(),
    }


class Summary(dict[str, Any]):
    """Vocabulary sizes, a dictionary of figures for each split, and their `files`. It prints as a table."""

    def __str__(self) -> str:
        splits = {name: figures for name, figures in self.items() if name in SPLITS}
        lines = [f"{'':8}{'records':>13}{'tokens':>16}{'unknown':>9}{'batches':>12}{'padding':>9}"]
        for name, figures in splits.items():
            lines.append(
                "{:8}{records:13,}{tokens:16,}{unknown_rate:9.2%}{batches:12,}{padding:9.2%}".format(name, **figures)
            )
            for side in ("source", "target") if "source_tokens" in figures else ():
                lines.append(f"  {side:19}{figures[f'{side}_tokens']:16,}{figures[f'{side}_unknown_rate']:9.2%}")
        lines += [f"{name.replace('_', ' ')}: {size:,}" for name, size in self.items() if name.endswith("size")]
        for name, files in self["files"].items():
            lines += [f"{what.replace('_', ' ')} for {name}: {_some(paths)}" for what, paths in files.items() if paths]
        lines += [
            f"special tokens spelled in the text of {name}: {figures['special_tokens']:,}"
            for name, figures in splits.items()
            if figures["special_tokens"]
        ]
        lines += [
            f"left out of {name}: {count:,} {reason}"
            for name, figures in splits.items()
            for reason, count in figures["left_out"].items()
        ]
        return "\n".join(lines)


def _some(paths: list[str]) -> str:
    return ", ".join(paths) if len(paths) <= 6 else f"{', '.join(paths[:3])}, ..., {paths[-1]} ({len(paths):,} files)"
