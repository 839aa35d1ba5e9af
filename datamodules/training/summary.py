"""What preparation found."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from ..corpus.naming import UNNAMED
from ..corpus.part import Counts, Part
from ..corpus.sourcing import Files
from ..serving.base import Server
from ..serving.mixing import MixedServer
from .feed import Feed

SPLITS = ("train", "val", "test", "predict")
_MOST_CORPORA_SHOWN = 30


class Served(NamedTuple):
    """One corpus in one split."""

    part: Part
    server: Server
    files: Files


def summarized(feed: Feed, splits: list[str]) -> "Summary":
    summary, files, tokenizers = Summary(), dict[str, Any](), feed.splits.tokenizers
    for split in splits:
        corpora = _served(feed, split)
        summary[split] = _figures(list(corpora.values()))
        if UNNAMED not in corpora:
            summary[split]["corpora"] = {name: _figures([each]) for name, each in corpora.items()}
        if split == "train":
            _add_epoch(summary[split], feed)
        read, passed_over = (list(chain(*paths)) for paths in zip(*(c.files for c in corpora.values()), strict=True))
        files |= {split: Files(read, passed_over)._asdict()} if read else {}
    sides = ("source_", "target_") if len(tokenizers) == 2 else ("",)
    summary |= {f"{side}vocab_size": each.vocab_size for side, each in zip(sides, tokenizers, strict=True)}
    if feed.splits.layout.has_chats and (chat := tokenizers[0].chat):
        summary["chat_template"] = chat["origin"]
    summary["files"] = files
    return summary


def _served(feed: Feed, split: str) -> dict[str, Served]:
    parts, members = feed.splits.parts(split), feed.splits.sets[split]
    if split != "train":
        servers: Sequence[Server] = [feed.server(split, name) for name in parts]
    else:
        servers = planned.servers if isinstance(planned := feed.servers.planned(feed.run), MixedServer) else [planned]
    return {
        name: Served(parts[name], each, members[name].files(split)) for name, each in zip(parts, servers, strict=True)
    }


def _add_epoch(figures: dict[str, Any], feed: Feed) -> None:
    run = feed.run
    plan = feed.servers.for_training(run).plan
    figures |= {"batches": plan.steps, "padding": plan.padding()}
    if isinstance(planned := feed.servers.planned(run), MixedServer):
        passes = planned.mixed.passes()
        tokens = passes * [each.tokens() for each in planned.mixed.plans]
        for number, own in enumerate(figures["corpora"].values()):
            own |= {"share": float(tokens[number] / tokens.sum()), "passes": float(passes[number])}
            own["batches"] = round(planned.mixed.mixing.pattern.shares[number] * plan.steps)


def _figures(corpora: list[Served]) -> dict[str, Any]:
    counts = [
        Counts(*map(sum, zip(*side, strict=True))) for side in zip(*(c.part.counts for c in corpora), strict=True)
    ]
    tokens, plans = sum(side.tokens for side in counts), [each.server.plan for each in corpora]
    steps, left_out = sum(plan.steps for plan in plans), Counter[str]()
    for each in corpora:
        left_out += Counter(each.server.left_out() | {"files skipped": len(each.files.passed_over)})
        left_out += Counter({} if each.part.share else each.part.prepared.left_out)
    sides: dict[str, float] = {}
    for prefix, side in zip(("source_", "target_"), counts, strict=True) if len(counts) == 2 else ():
        sides |= {f"{prefix}tokens": side.tokens, f"{prefix}unknown_rate": side.unknown / max(side.tokens, 1)}
    return {
        "records": counts[0].records,
        "tokens": tokens,
        "unknown_rate": sum(side.unknown for side in counts) / max(tokens, 1),
        **sides,
        "special_tokens": sum(side.special for side in counts),
        "batches": steps,
        "padding": sum(plan.padding() * (plan.steps / max(steps, 1)) for plan in plans),
        "left_out": dict(left_out),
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
        for name, figures in splits.items():
            lines += _corpus_table(name, figures["corpora"]) if "corpora" in figures else []
        lines += [f"{name.replace('_', ' ')}: {size:,}" for name, size in self.items() if name.endswith("size")]
        lines += [f"chat template: {self['chat_template']}"] if "chat_template" in self else []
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


def _corpus_table(split: str, corpora: dict[str, dict[str, Any]]) -> list[str]:
    """Of many corpora, those with the most passes."""
    shown = set(sorted(corpora, key=lambda name: -corpora[name].get("passes", 0))[:_MOST_CORPORA_SHOWN])
    width, is_mixed = max(len(split) + 8, *(len(name) + 2 for name in shown)), split == "train"
    lines = [f"{f'{split} corpora':{width}}{'records':>13}{'tokens':>16}" + f"{'share':>9}  passes an epoch" * is_mixed]
    for name in filter(shown.__contains__, corpora):
        row = "{:{}}{records:13,}{tokens:16,}" + "{share:9.1%}{passes:17,.2f}" * is_mixed
        lines.append(row.format(f"  {name}", width, **corpora[name]))
    more = f"  and {len(corpora) - len(shown):,} more" + ", with fewer passes" * is_mixed
    return lines + [more] * (len(shown) < len(corpora))


def _some(paths: list[str]) -> str:
    return ", ".join(paths) if len(paths) <= 6 else f"{', '.join(paths[:3])}, ..., {paths[-1]} ({len(paths):,} files)"
