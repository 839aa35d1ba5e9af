"""Keeps what a run has held out from training, whatever data it goes on with."""

from dataclasses import replace
from typing import Any

from lightning.pytorch.utilities import rank_zero_warn

from ..basics.errors import DataError
from ..corpus.division import Boundaries, HeldText, Split
from ..corpus.held_text import held_text_of, is_trained_on
from ..corpus.naming import UNNAMED
from ..corpus.part import HeldOut, Part
from ..corpus.splits import Splits
from .run import Run

Saved = dict[str, Any]


def described(splits: Splits) -> Saved:
    """For `Run.split`."""
    each = {name: _described(splits.sets["train"][name].split, part) for name, part in splits.parts("train").items()}
    return each.get(UNNAMED) or {"corpora": each}


def use_splits_of(run: Run | None, splits: Splits) -> None:
    """With the run's own, nothing changes sides when a corpus grows."""
    members, kept = splits.sets["train"], {}
    for name, saved in _saved_for_each(run, splits).items():
        own = members[name].split
        if own.is_trivial or not _is_asked_alike(own, saved):
            continue
        is_the_same = splits.is_prepared("train") and saved.get("data") == splits.parts("train")[name].fingerprint
        kept[name] = _as_saved(own, saved), is_the_same and not saved["is_format1"]
    if not (kept.keys() == members.keys() and all(is_the_same for _, is_the_same in kept.values())):
        splits.use_splits({name: split for name, (split, _) in kept.items()})


def check_none_was_trained_on(run: Run | None, splits: Splits, split: str) -> None:
    """For a checkpoint that is scored on a share of the very corpus that it was trained on."""
    for name, saved in _saved_for_each(run, splits).items():
        member = splits.sets["train"][name]
        if "size" not in saved or not member.has(split) or member.is_given(split):
            continue
        own = member.split
        is_random = splits.layout.has_records or own.chunk is not None
        is_safe = own.fractions[0] >= saved["fractions"][0] and not (is_random and own.seed != saved["seed"])
        if (not is_safe or own.chunk != saved["chunk"]) and _size_of(part := splits.parts("train")[name]) == saved[
            "size"
        ]:
            raise DataError(
                f"This split of {part.name} would score text that the checkpoint was trained on. Keep split="
                f"{tuple(saved['fractions'])}, split_seed={saved['seed']} and `shuffle_split`, or pass other "
                f"text as `{split}`."
            )


def check_still_held_out(run: Run, splits: Splits) -> None:
    for name, saved in _saved_for_each(run, splits).items():
        own, part = splits.sets["train"][name].split, splits.parts("train")[name]
        if saved.get("data") == part.fingerprint or not any(saved.get("fractions", own.fractions)[1:]):
            continue
        if "fractions" not in saved:
            rank_zero_warn(
                "This checkpoint doesn't say which text it held out. Unless only a README or a header has gone from "
                "the data, some of that may be trained on now."
            )
        elif cause := _cause_of_leak(own, saved, part, is_its_own=name in _saved_in(run)):
            raise DataError(f"Can't go on with {part.name}: text that the run held out would be trained on. {cause}")


def _cause_of_leak(own: Split, saved: Saved, part: Part, *, is_its_own: bool) -> str | None:
    division = part.prepared.division
    if held := saved.get("held_text"):
        if is_trained_on(HeldText(*held), part):
            return "Keep `split` and the end of the old text as they were, and add new text before or after it."
        return None
    if not is_its_own:
        return None
    if not _is_asked_alike(own, saved):
        return f"Keep split={tuple(saved['fractions'])} and split_seed={saved['seed']}, with no `val` or `test` added."
    if not isinstance(division, HeldOut):
        return "Under `shuffle_split`, keep the text and `seq_len`. New text can be another corpus of a mixture."
    if not division.boundaries or list(division.boundaries.cuts) != saved["boundaries"][0]:
        return "Pass the sources in place of this export, or keep the old one and add the new text as another corpus."
    return None


def _described(split: Split, part: Part) -> Saved:
    boundaries, held_text = getattr(part.prepared.division, "boundaries", None), held_text_of(part)
    return {
        "data": part.fingerprint,
        "size": _size_of(part),
        "chunk": split.chunk,
        "fractions": list(split.fractions),
        "seed": split.seed,
        "boundaries": boundaries and boundaries.plain,
        "held_text": None if split.chunk or not held_text else list(held_text),
        "is_format1": split.is_format1,
    }


def _size_of(part: Part) -> int:
    """It tells a corpus from another, however that is split."""
    return sum(side.tokens for share in part.prepared.counts for side in share)


def _as_saved(own: Split, saved: Saved) -> Split:
    boundaries, held_text = saved.get("boundaries"), None if own.chunk else saved.get("held_text")
    return replace(
        own,
        boundaries=boundaries and Boundaries(*map(tuple, boundaries)),
        held_text=held_text and HeldText(*held_text),
        is_format1=saved["is_format1"],
    )


def _is_asked_alike(own: Split, saved: Saved) -> bool:
    return (tuple(saved.get("fractions", own.fractions)), saved.get("seed", own.seed)) == (own.fractions, own.seed)


def _saved_in(run: Run | None) -> dict[str, Saved]:
    return dict(run.split.get("corpora") or {UNNAMED: run.split}) if run and run.split else {}


def _saved_for_each(run: Run | None, splits: Splits) -> dict[str, Saved]:
    """By name. A corpus with a new name may be one whose name has gone, so it takes that one's split."""
    saved, names = _saved_in(run), splits.sets["train"]
    found = {name: saved[name] for name in names if name in saved}
    new, gone = [name for name in names if name not in saved], [saved[name] for name in saved if name not in names]
    if not (new and gone):
        return found
    by_data = {each.get("data"): each for each in gone}
    renamed = {name: by_data[data] for name in new if (data := splits.parts("train")[name].fingerprint) in by_data}
    changed = [each for each in gone if each not in renamed.values()]
    return found | (dict.fromkeys(new, changed[0]) if changed else {}) | renamed
