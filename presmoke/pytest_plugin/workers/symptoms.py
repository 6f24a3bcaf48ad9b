"""What a failed test's exceptions or last words say about why it failed."""

import re
import traceback
import zlib
from collections.abc import Iterator

from presmoke.accel.codes import find_codes


def symptoms_of(error: BaseException, has_failed: bool) -> dict[str, object]:
    """The attributes that a worker adds to a test's report.

    They come from the messages and not from the traceback, whose source lines may name a code
    or a lack of memory that never occurred.
    """
    chain = [(each, "".join(traceback.format_exception_only(each))) for each in _chain(error)]
    found: dict[str, object] = {"npu_codes": find_codes("\n".join(text for _, text in chain))}
    if has_failed:
        said = (_own_words(each, message) for each, message in chain)
        found["npu_lacked_memory"] = says_out_of_memory("\n".join(said))
        found["npu_symptom"] = _digest(chain[0][1].partition("\n")[0])
    return {name: value for name, value in found.items() if value}


def says_out_of_memory(text: str) -> bool:
    from presmoke.keeper.scan import Scanner

    scanner = Scanner((), ())
    scanner.feed(text.encode(errors="replace"))
    scanner.finish()
    return scanner.says_out_of_memory


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _own_words(error: BaseException, message: str) -> str:
    """An assertion's message without the source and the values that pytest adds to it."""
    if isinstance(error, AssertionError):
        return re.split(r"(?:: |\n)assert ", message)[0]
    return message


def _digest(line: str) -> str:
    """A digest of the line, without the numbers in which one cause's failures differ."""
    plain = re.sub(r"0x[0-9a-f]+|-?[0-9][0-9.e+-]*", "", line)
    return f"{zlib.crc32(plain.encode(errors='replace')):08x}"
