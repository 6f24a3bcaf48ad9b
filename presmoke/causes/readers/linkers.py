"""GNU ld, gold and lld, and the dynamic loader."""

import re

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log

_SYMBOL = re.compile(
    r"undefined reference to [`'‘](.*)['’]|ld[\w.]*: error: undefined symbol: (.*)"
)
_LIBRARY = re.compile(r"\bld[\w.]*: (?:error: )?((?:cannot find|unable to find library) (\S+).*)")
_OTHER = re.compile(
    r"multiple definition of [`'‘].*?['’]|relocation \S+ against .*|\bld\.\w+: (?:fatal )?error: .*"
    r"|(?<!\S)\S+: (?:file format not recognized|error adding symbols: .*)"
)
_LOADER = re.compile(
    r"(?:error while loading shared libraries|symbol lookup error): .*"
    r"|(?<!\S)\S+: version `\w+_[\d.]+' not found"
)


def read(line: Line, log: Log) -> Error | None:
    text = line.text.strip()
    if "warning: " in text:
        return None
    if found := _SYMBOL.search(text):
        symbol = found[1] or found[2]
        scope = Scope.SAMPLE if symbol == "main" else Scope.RUN
        return Error(line, found[0], Rank.DIAGNOSED, scope, f"undefined {symbol}")
    if found := _LIBRARY.search(text):
        scope = Scope.RUN if found[2].startswith(("-l", "/")) else Scope.SAMPLE
        return Error(line, text, Rank.DIAGNOSED, scope, found[1])
    if found := _OTHER.search(text):
        return Error(line, found[0], Rank.DIAGNOSED, Scope.SAMPLE)
    if found := _LOADER.search(text):
        return Error(line, text, Rank.FATAL, Scope.RUN, found[0])
    return None


READERS = (
    Reader(read, ("undefined (?:reference|symbol)",)),
    Reader(read, ("error(?: while| adding|: (?![-0-9]))", "cannot find ", "multiple definition")),
    Reader(read, ("relocation R_", "file format not", "version `"), words=(b"not found",)),
)
