"""A member is one corpus with the splits that it has: its own files for them, or shares of its training data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..formats import named
from ..formats.fairseq import data_bin
from ..formats.registry import splits_in
from .division import SHARES, Split
from .sourcing import Files, Sourcing


@dataclass(eq=False)
class Member:
    name: str
    sourcing: Sourcing
    split: Split
    tag: str | None
    given_splits: Collection[str]
    """Those that the user gave any data for. No corpus adds its own to them."""
    vocab: Any = field(default=None, init=False)
    """The vocabulary that it brings, if any."""

    def __post_init__(self) -> None:
        given, brought = self.sourcing.given, self._brought()
        given |= {name: brought[name] for name in SHARES if name in brought and self._may_bring(name)}
        self.vocab, (kept, val, test) = brought.get("vocab"), self.split.fractions
        if "val" in self.given_splits or self.is_given("val"):
            self.split = Split()
        elif "test" in self.given_splits or self.is_given("test"):
            self.split = replace(self.split, fractions=(kept + test, val, 0.0))

    def is_given(self, split: str) -> bool:
        return self.sourcing.given[split] is not None

    def has(self, split: str) -> bool:
        if self.is_given(split):
            return True
        is_shared_out = split in SHARES and split not in self.given_splits and self.is_given("train")
        return is_shared_out and self.split.fractions[SHARES.index(split)] > 0

    def files(self, split: str) -> Files:
        """A file that another split reads isn't passed over."""
        sourcing = self.sourcing
        read, passed_over = sourcing.files.get(split, Files([], []))
        same = [other for other, given in sourcing.given.items() if passed_over and given is sourcing.given[split]]
        for other in same:
            sourcing.sources(other)
        used = {path for other in same for path in sourcing.files[other].read}
        return Files(read, [path for path in passed_over if path not in used] if same[:1] == [split] else [])

    def _may_bring(self, split: str) -> bool:
        return split == "train" or split not in self.given_splits

    def _brought(self) -> Mapping[str, Any]:
        train, sourcing = self.sourcing.given["train"], self.sourcing
        if named.is_named(train):
            return {name: train for name in (*SHARES, "vocab") if named.has_part(train, name)}
        return data_bin(train) or dict.fromkeys(splits_in(train, sourcing.reading, sourcing.cache), train)
