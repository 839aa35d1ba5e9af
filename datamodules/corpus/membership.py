"""From what the user gave for each split to the members, and to the members that serve each split."""

from typing import Any

from ..basics.cache import Cache
from ..basics.errors import DataError
from ..formats.reading import Reading
from .division import Split
from .exported_member import ExportedMember, is_exported
from .layouts import Layout
from .members import Member
from .naming import UNNAMED, Given, corpora_in
from .sourcing import Sourcing

Sets = dict[str, dict[str, Member]]
"""For each split, its corpora by name."""


def sets_of(given: dict[str, Any], layout: Layout, reading: dict[str, Any], split: Split, cache: Cache) -> Sets:
    """A set with the name of a training corpus has its reading options and its tag, unless it says otherwise."""
    corpora = {name: corpora_in(name, value, layout) for name, value in given.items()}
    given_splits, trained = [name for name in corpora if corpora[name]], corpora["train"]
    grouped: dict[tuple[str, str], tuple[Given, dict[str, Any]]] = {}
    for split_name, named in corpora.items():
        for name, own in named.items():
            usual = trained.get(name, Given(None, {}))
            is_apart = split_name != "train" and (own.options or own.tag not in (None, usual.tag))
            described = Given(None, _overridden(usual.options, own.options), own.tag or usual.tag)
            _, data = grouped.setdefault((name, split_name if is_apart else ""), (described, dict.fromkeys(given)))
            data[split_name] = own.data
    members, sharing = [], list[Sourcing]()
    for (name, _), (described, data) in grouped.items():
        options = Reading.from_options(_overridden(reading, described.options), layout.column_count)
        sourcing = Sourcing(layout, data, options, cache, [] if described.options else sharing)
        sourcing.sharing.append(sourcing)
        kind = ExportedMember if is_exported(data["train"]) else Member
        if kind is ExportedMember and described.options:
            raise DataError(f"{name or '`train`'} is a prepared corpus. Leave `{min(described.options)}` out.")
        members.append(kind(name, sourcing, split, described.tag, given_splits))
    sets = {name: {each.name: each for each in members if each.has(name)} for name in given}
    _check_tags(sets)
    return sets | {name: {each: sets[name][each] for each in corpora[name]} for name in given_splits}


def _overridden(usual: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return usual | ({"column": None, "columns": None} if own.keys() & {"column", "columns"} else {}) | own


def _check_tags(sets: Sets) -> None:
    tags = {member.tag for member in sets["train"].values()}
    for split, members in sets.items() if tags else ():
        for name, member in members.items():
            if member.tag not in tags:
                what = f"`{split}`" if name == UNNAMED else f"`{split}`'s corpus {name!r}"
                raise DataError(
                    f"{what} has {f'the tag {member.tag!r}' if member.tag else 'no `tag`'}, but training has only "
                    f"{sorted(tags, key=str)}. Give it one of those as `tag`, beside its source."
                )
