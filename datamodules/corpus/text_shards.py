"""From a recipe of text to each side's shards: which jobs make them, and how the two sides of pairs line up."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from ..basics.entries import Entry
from ..formats.aligned import Tally, in_all, surplus_of
from ..tokenizing.base import Tokenizer
from ..tokenizing.fitting import Fitting
from ..tokenizing.options import Choice
from ..tokenizing.scanning import Frame
from .drafts import Translation
from .from_text import Manner, Scan, TextJob
from .jobs import Job, Lent, entries_of, grouped_by_content, parts_of
from .recipe import Recipe
from .shards import Shard, Side


class TextShards:
    """With a fitting among the `choices`, that side's shards are drafts."""

    def __init__(self, recipe: Recipe, choices: Sequence[Choice], drafts: "TextShards | None" = None) -> None:
        """Shards that are missing are made from the `drafts` if they can be, and otherwise from the text."""
        is_translatable = drafts and all(isinstance(each, Fitting) and not each.scans_again for each in drafts._choices)
        self._drafts = drafts if is_translatable else None
        self._recipe = recipe
        self._choices: Sequence[Choice] = choices[: recipe.sides]
        self._frames = [self._frame(side, choice) for side, choice in enumerate(self._choices)]
        self._scans = [
            Scan(
                Lent(each.unfitted() if isinstance(each, Fitting) else each, recipe.cache),
                frame.after,
                isinstance(each, Fitting),
            )
            for each, frame in zip(self._choices, self._frames, strict=True)
        ]
        sources = recipe.sources[: recipe.sides]
        self._parts: list[list[list[Any]]] = self._drafts._parts if self._drafts else list(map(self._parts_of, sources))
        recipe.check_no_text_twice(self._parts[0])
        self.jobs = [self._jobs_of(number, parts) for number, parts in enumerate(self._parts)]
        """For each list of sources."""

    @staticmethod
    def sides_of_all(corpora: Sequence["TextShards"]) -> list[list[Side]]:
        """The workers get the jobs of all together, so that many small corpora keep them busy too."""
        if not corpora:
            return []
        recipe, jobs = corpora[0]._recipe, [each._translations(each._all_jobs) for each in corpora]
        entries = iter(entries_of(list(chain(*jobs)), recipe.cache, recipe.workers, "Tokenizing"))
        return [each._sides(list(islice(entries, len(own)))) for each, own in zip(corpora, jobs, strict=True)]

    @property
    def _all_jobs(self) -> list[TextJob]:
        return list(chain(*self.jobs))

    def _sides(self, entries: list[Entry]) -> list[Side]:
        recipe, jobs = self._recipe, self._all_jobs
        unlike = [n for n, job in enumerate(jobs) if entries[n].facts["kept_spaces"] not in (None, job.keeps_spaces)]
        particular = [replace(jobs[number], is_particular=True) for number in unlike]
        for number, entry in zip(
            unlike, entries_of(particular, recipe.cache, recipe.workers, "Tokenizing"), strict=True
        ):
            entries[number] = entry
        if len(self.jobs) == 1:
            return [self._side(side, [Shard(entry, side) for entry in entries]) for side in range(recipe.sides)]
        by_side = entries[: len(self.jobs[0])], entries[len(self.jobs[0]) :]
        surplus = surplus_of([self._tallies(side, each) for side, each in enumerate(by_side)])
        return [self._side(side, [Shard(entry, 0) for entry in by_side[side]], surplus[side]) for side in (0, 1)]

    def _side(self, side: int, shards: list[Shard], surplus: Sequence[range] = ()) -> Side:
        frame = self._frames[side]
        return Side(shards, frame.before, frame.size if self._recipe.layout.has_records else 0, surplus)

    def _frame(self, side: int, choice: Choice) -> Frame:
        if isinstance(choice, Tokenizer):
            return self._recipe.layout.frame(side, choice)
        has_ends = self._recipe.layout.has_records or choice.scans_again
        return Frame((), choice.unfitted().code_scanner(running=False).markers[1:] if has_ends else ())

    def _is_running(self, source: Any) -> bool:
        """Documents that are a table's rows are read as records, so that all DataModules share their shards."""
        return not (self._recipe.layout.has_records or (self._frames[0].after and source.records_are_documents))

    def _parts_of(self, sources: list[Any]) -> list[list[Any]]:
        cutters = [self._scans[0] if self._is_running(source) else None for source in sources]
        return parts_of(sources, cutters, self._recipe.workers)

    def _jobs_of(self, number: int, parts: list[list[Any]]) -> list[TextJob]:
        recipe, scans = self._recipe, self._scans[number : number + 1] if len(self._parts) == 2 else self._scans
        groups, jobs = grouped_by_content([part for each in parts for part in each]), []
        for group in groups:
            is_running, is_last = self._is_running(group[0]), group is groups[-1]
            ends_line = not is_last or scans[0].lent.tokenizer.ends_lines or bool(scans[0].after)
            manner = Manner(is_running, is_running and ends_line, recipe.layout.has_pairs, number + len(scans) == 2)
            jobs.append(TextJob(group, scans, manner, keeps_spaces=not recipe.layout.has_records))
        return jobs

    def _translations(self, jobs: list[TextJob]) -> list[Job]:
        chosen, cache = list[Job](jobs), self._recipe.cache
        for number, draft in enumerate(self._drafts._all_jobs if self._drafts else ()):
            if not cache.find(jobs[number].key) and (entry := cache.find(draft.key)):
                chosen[number] = Translation(jobs[number], entry, [scan.lent for scan in jobs[number].scans])
        return chosen

    def _tallies(self, side: int, entries: list[Entry]) -> list[Tally]:
        """For each file."""
        of_parts = (Tally((), *tally) for entry in entries for tally in entry.facts["tallies"])
        return [in_all(list(islice(of_parts, len(parts))), parts[:1]) for parts in self._parts[side]]
