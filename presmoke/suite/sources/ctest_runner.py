"""Run one CTest test, and exit with 0, 1 or 77 where CTest would pass, fail or skip it.

This is the program of a run stage: `RULES COMMAND...`, with the test's properties as JSON. It
loads only the standard library. Starting `ctest` itself for each test would read all the build's
tests each time, prefix every line of output, and hide the signal of a crash.
"""

import json
import os
import re
import signal
import subprocess
import sys
from typing import Any

PATTERNS = ("PASS_REGULAR_EXPRESSION", "FAIL_REGULAR_EXPRESSION", "SKIP_REGULAR_EXPRESSION")
PROPERTIES = (
    *PATTERNS,
    *("WILL_FAIL", "SKIP_RETURN_CODE", "REQUIRED_FILES"),
    *("ENVIRONMENT", "ENVIRONMENT_MODIFICATION"),
)
PASS, FAIL, SKIP = 0, 1, 77

_TOKEN = re.compile(rb"\\(.)|\[(\^?)(\]?[^\]]*)\]|(.)", re.DOTALL)
_SEPARATORS = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}


def main() -> None:
    code, reason = _run(json.loads(sys.argv[1]), sys.argv[2:])
    if reason:
        os.write(1, f"\n{reason}\n".encode(errors="replace"))
    sys.exit(code)


def _run(rules: dict[str, Any], command: list[str]) -> tuple[int, str]:
    if not (command := command or _look_up(*rules["lookup"])):
        return FAIL, "error: CTest found no program for this test; build it first"
    for path in rules.get("REQUIRED_FILES", ()):
        if not os.path.exists(path):
            return FAIL, f"error: {path} of REQUIRED_FILES is missing"
    # The keeper signals the test as well, whose last words must still reach the log.
    signal.signal(signal.SIGTERM, lambda *_: None)
    stdout = subprocess.PIPE if any(name in rules for name in PATTERNS) else None
    try:
        environ = _environment(rules)
        test = subprocess.Popen(command, env=environ, stdout=stdout, stderr=subprocess.STDOUT)
    except (OSError, ValueError) as error:
        return FAIL, f"error: cannot start the test: {error}"
    output = bytearray()
    while test.stdout and (chunk := os.read(test.stdout.fileno(), 2**16)):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
        output += chunk
    return _result(rules, test.wait(), _as_lines(output))


def _look_up(listing: list[str], build_dir: str, name: str, namesakes: int) -> list[str]:
    """Ask CTest again for a test's command, since a fixture may have built its program by now."""
    try:
        output = subprocess.run(listing, cwd=build_dir, stdout=subprocess.PIPE).stdout
        tests = [test for test in json.loads(json_in(output))["tests"] if test["name"] == name]
        return list(tests[namesakes]["command"])
    except (OSError, ValueError, LookupError):
        return []


def json_in(listing: bytes) -> bytes:
    """A listing without what CTest printed before it, such as complaints about patterns."""
    start = re.search(rb"(?m)^\{\s*$", listing)
    return listing[start.start() :] if start else listing


def _result(rules: dict[str, Any], code: int, output: bytes) -> tuple[int, str]:
    """The exit code of the stage, and the reason where the test's own code does not give it."""
    if code < 0:
        return 128 - code, ""  # No property excuses a crash.
    required, forbidden, skipping = (
        next((p for p in rules.get(name, ()) if _is_found(p, output)), None) for name in PATTERNS
    )
    # googletest also says this of the tests whose suite failed to set up, and then exits with 1.
    is_failed_setup = code != 0 and _is_found(skipping or "^$", b"[  SKIPPED ]\n")
    if skipping is not None and not is_failed_setup:
        return SKIP, f"the output matches SKIP_REGULAR_EXPRESSION {skipping}"
    if code == rules.get("SKIP_RETURN_CODE"):
        return SKIP, f"exit code {code} is its SKIP_RETURN_CODE"

    if forbidden is not None:
        plain = FAIL, f"error: the output matches FAIL_REGULAR_EXPRESSION {forbidden}"
    elif wanted := rules.get("PASS_REGULAR_EXPRESSION"):
        missing = f"error: the output lacks PASS_REGULAR_EXPRESSION {' or '.join(wanted)}"
        plain = (FAIL, missing) if required is None else (PASS, "")
    else:
        plain = (FAIL, f"error: exit code {SKIP}") if code == SKIP else (code, "")
    if not rules.get("WILL_FAIL"):
        return plain
    return (FAIL, "error: it passed, but has WILL_FAIL") if plain[0] == PASS else (PASS, "")


def _is_found(pattern: str, output: bytes) -> bool:
    compiled = compile_pattern(pattern)
    return bool(compiled and compiled.search(output))


def compile_pattern(pattern: str) -> re.Pattern[bytes] | None:
    """CMake's syntax: no classes or counts, `.` matches a line end, `^` and `$` only the ends.

    None if CMake cannot compile the pattern.
    """

    def translate(token: re.Match[bytes]) -> bytes:
        escaped, negation, members, other = token.groups()
        if members is not None:
            return b"[%s%s]" % (negation, re.sub(rb"[\\\[\]^&~|]", rb"\\\g<0>", members))
        if escaped is not None or other in b"{}":
            return re.escape(escaped or other)
        return rb"\Z" if other == b"$" else other

    operators = _TOKEN.sub(lambda token: token[4] or b"x", pattern.encode())
    if re.search(rb"[(*+?][*+?]", operators):  # Python gives these a meaning.
        return None
    try:
        return re.compile(_TOKEN.sub(translate, pattern.encode()), re.DOTALL)
    except re.error:
        return None


def _as_lines(output: bytearray) -> bytes:
    """The output as CTest searches it: every line ends in one line feed."""
    text = bytes(output).replace(b"\0", b"\n").replace(b"\r\n", b"\n")
    return text if not text or text.endswith(b"\n") else text + b"\n"


def _environment(rules: dict[str, Any]) -> dict[str, str]:
    # Not os.environ, to which Python may have added a locale.
    with open("/proc/self/environ", "rb") as file:
        assignments = [*os.fsdecode(file.read()).split("\0"), *rules.get("ENVIRONMENT", ())]
    latest = {each.partition("=")[0]: each for each in assignments}
    start = dict(each.split("=", 1) for each in latest.values() if "=" in each)  # NAME unsets.
    environ = dict(start)
    for modification in rules.get("ENVIRONMENT_MODIFICATION", ()):
        name, _, change = modification.partition("=")
        operation, _, value = change.partition(":")
        kind, _, end = operation.rpartition("_")
        if operation == "set":
            environ[name] = value
        elif operation == "reset" and name in start:
            environ[name] = start[name]
        elif operation in ("reset", "unset"):
            environ.pop(name, None)
        elif kind in _SEPARATORS and end in ("append", "prepend"):
            old = [environ[name]] if environ.get(name) else []
            parts = [*old, value] if end == "append" else [value, *old]
            environ[name] = _SEPARATORS[kind].join(parts)
        else:
            raise ValueError(f"ENVIRONMENT_MODIFICATION has no operation {operation!r}")
    return environ
