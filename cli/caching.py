"""`cache`: lists entries, and removes them."""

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
    entries = {entry.folder.name[:_SHOWN_KEY]: entry for entry in cache.entries()}
    keys = list(entries if options.clear else dict.fromkeys(options.remove or ()))
    if unknown := [key for key in keys if key not in entries]:
        raise DataError(f"{cache.root} has no entry {unknown[0]}. Run `cache` alone for the list.")
    for key in keys:
        cache.remove(entries[key])
    if options.clear:
        cache.remove_abandoned()
    removing = options.clear or options.remove
    shown = {key: entries[key] for key in (keys if removing else entries)}
    for key, entry in shown.items():
        first, *others = entry.facts["sources"]
        sources = ", ".join([first, *others[:1]]) + (f" and {len(others) - 1:,} more" if others[1:] else "")
        print(printable(f"{key}  {entry.size / 1e6:10,.1f} MB  {entry.facts['holds']:20}  {sources}"))
    total = sum(entry.size for entry in shown.values()) / 1e6
    print(f"{len(shown):,} entries, {total:,.1f} MB, {'removed from' if removing else 'in'} {cache.root}")
