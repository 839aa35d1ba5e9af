"""`cache`: lists what the cache holds for each source, and removes it."""

from typing import Any

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import Cache, printable

from .arguments import parser_for

_SHOWN_KEY = 12


def run(command: str, arguments: list[str]) -> None:
    parser = parser_for(command)
    parser.add_argument("--cache_dir", help="By default SEQFEED_CACHE, or else the user's cache folder.")
    parser.add_argument(
        "--remove", nargs="+", metavar="KEY", help="Remove these entries, named as the list names them."
    )
    parser.add_argument("--clear", action="store_true", help="Remove every entry. Files of anyone else's stay.")
    options = parser.parse_args(arguments)
    cache = Cache(options.cache_dir)
    by_sources: dict[str, list[Any]] = {}
    for entry in cache.entries():
        by_sources.setdefault(", ".join(entry.facts["sources"]), []).append(entry)
    entries = {group[0].folder.name[:_SHOWN_KEY]: group for _, group in sorted(by_sources.items())}
    keys = list(entries if options.clear else dict.fromkeys(options.remove or ()))
    if unknown := [key for key in keys if key not in entries]:
        raise DataError(f"{cache.root} has no entry {unknown[0]}. Run `cache` alone for the list.")
    for entry in (entry for key in keys for entry in entries[key]):
        cache.remove(entry)
    if options.clear:
        cache.remove_abandoned()
    removing = options.clear or options.remove
    shown = {key: entries[key] for key in (keys if removing else entries)}
    sizes = {key: sum(entry.size for entry in group) / 1e6 for key, group in shown.items()}
    for key, group in shown.items():
        holds = ", ".join(sorted({entry.facts["holds"] for entry in group}))
        print(printable(f"{key}  {sizes[key]:10,.1f} MB  {', '.join(group[0].facts['sources'])}  ({holds})"))
    total = sum(sizes.values())
    print(f"{len(shown):,} entries, {total:,.1f} MB, {'removed from' if removing else 'in'} {cache.root}")
