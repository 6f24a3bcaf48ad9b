"""What the words of an error say about it, whichever tool printed them."""

import os
import re

from presmoke.causes.error import Rank, Scope

_WRAPPER = re.compile(
    r"^(?:\S*make(?:\[\d+\])?: \*\*\* (?!No rule|No targets|missing)|ninja: build stopped|FAILED: )"
    r"|collect2: |(?:linker|frontend) command failed|\d+ errors? (?:generated|detected)"
    r"|Errors while running CTest|tests failed out of|following tests FAILED|Test +#\d+: "
    r"|^\s*\d+ - \S+ \(|Configuring incomplete|^See also |subprocess-exited-with-error"
    r"|-generation-failed|finished with status|did not run successfully"
    r"|Failed (?:building|to build)"
    r"|CalledProcessError|returned non-zero exit|failed with exit (?:code|status)|ChildFailedError"
    r"|failed \(exitcode|\bERR\d{5}\b|Process(?:Raised|Exited)Exception|EngineDeadError"
    r"|^===+ .* ===+$|ExceptionGroup: |Caught \w+ in |Error (?:building|compiling) "
    r"|(?i:\bsee\b.{0,30}\babove|compilation (?:failed|terminated))"
)
_WRONG_RESULT = re.compile(
    r"(?i)assert(?:ion(?:error)?)?\b|mismatch|\bdiff|toleran|not (?:equal|close)|precision|accura"
    r"|golden|expected|wrong|incorrect|\bresults?\b(?! = \d)|verif|compar|\bnan\b|精度|比对"
    r"|\b(?:max|mean|abs|rel)\w*[ _]err|error (?:ratio|rate)"
)
_MISSING_FROM_HOST = re.compile(
    r"No module named|cannot import name|cannot open shared object|undefined symbol"
    r"|version `\w+_[\d.]+' not found|command not found|No space left|Disk quota"
)
_ABOUT_A_FILE = re.compile(
    r"(?i)no such file|not exist|(?:cannot|failed to|could not) (?:open|read)"
)
_ABSOLUTE_PATH = re.compile(r"(?:^|[\s'\"=])/[\w.]")
_VAGUE = re.compile(r"(?i)(?:fail(?:ed|ure)?|error|失败|错误)\W*(?:(?:ret|rc|code)\W*-?\d\W*)?$")


def rank_of(text: str, otherwise: Rank) -> Rank:
    return Rank.WRAPPER if _WRAPPER.search(text) else otherwise


def is_missing_from_host(text: str) -> bool:
    """Such an error is the same wherever in the code it is met."""
    return bool(_MISSING_FROM_HOST.search(text))


def is_vague(text: str) -> bool:
    """It says that something failed, and not why."""
    return bool(_VAGUE.search(text))


def scope_of(text: str, otherwise: Scope) -> Scope:
    if is_missing_from_host(text):
        return Scope.RUN
    if _ABOUT_A_FILE.search(text):
        return Scope.RUN if _ABSOLUTE_PATH.search(text) else min(otherwise, Scope.SAMPLE)
    return Scope.CASE if _WRONG_RESULT.search(text) or is_vague(text) else otherwise


def locate(path: str) -> tuple[str, Scope]:
    """A source file's name as all cases spell it, and among which cases it means one file."""
    path = os.path.normpath(path)
    leaves_the_case = re.match(r"\.\./.*\.(?:h|hh|hpp|cuh|inc|inl|cmake)$|\.\./\.\./", path)
    scope = Scope.RUN if os.path.isabs(path) or leaves_the_case else Scope.SAMPLE
    return re.sub(r"^(?:\.\./)+", "", path), scope
