"""What the words of an error say about it, whichever tool printed them."""

import os
import re

from presmoke.accel.codes import find_codes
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
_ELSEWHERE = re.compile(
    r"(?i)\b(?:see|refer to|reported as|check|look at)\b.{0,50}"
    r"\b(?:above|below|stack ?trace|traceback|logs?|error message)\b"
    r"|(?:died|exited|terminated) unexpectedly|process disappeared|(?:closed|reset) by peer"
)
_ONLY_A_FAILURE = re.compile(
    r"(?i)(?:\b(?:code|errno|error no|ret|rc|status|result|error)|(?-i:Ret))(?: is)?[ :=>(\[-]*"
    r"(?:\d+|0x[\da-f]+)\W*$|\binner error\W*$|failed to (?:start|run .*pipeline)\W*$"
    r"|\b(?:failed|failure|error|an exception|detail)\W*$|\b(?:launch|run|execute) \w+ failed: \S+$"
)
_DECORATION = re.compile(r"^\s*[\w.]*(?:Error|Exception)\b:?|\[[A-Za-z]+\]|\bat \d+:\d+:.*")
_WRONG_VALUE = re.compile(
    r"(?i)mismatch(?!\w*\W+0\b)|\bdiffers?\b|\bwrong\b|incorrect|not (?:equal|close|match)"
    r"|\b(?:expect(?:ed)?|want(?:ed)?|golden|should be)\b[ :=\w]{0,12}?-?\d|\d ?!= ?-?\d"
)
_SUCCESS = re.compile(r"(?i)\b(?:ok|pass(?:ed)?|success\w*)\W*$|\b(?:0|no) (?:mismatch|wrong)")


def names_a_fault(text: str) -> bool:
    """False for a banner, a generic code, a bare "failed", and a pointer to another error."""
    if set(find_codes(text)) - {"EZ9999"} or re.search(r"[Aa]ssert|Check failed", text):
        return True
    return not (
        is_banner(text)
        or points_elsewhere(text)
        or _WRAPPER.search(text)
        or _ONLY_A_FAILURE.search(text)
    )


def is_banner(text: str) -> bool:
    """Whether the text has no words but a heading's, so that the message follows it."""
    rest = _DECORATION.sub("", text)
    is_bare_exception = text and not rest and ":" not in text and "[" not in text
    return not is_bare_exception and (rest.rstrip().endswith(":") or not rest.strip(" \t/=*#_^-"))


def points_elsewhere(text: str) -> bool:
    """Whether the text refers to an error in another place or another process."""
    return bool(_ELSEWHERE.search(text))


def shows_a_wrong_result(text: str) -> bool:
    return bool(_WRONG_VALUE.search(text)) and not _SUCCESS.search(text)


def rank_of(text: str, otherwise: Rank) -> Rank:
    return Rank.WRAPPER if _WRAPPER.search(text) else otherwise


def is_missing_from_host(text: str) -> bool:
    """Whether the host lacks something, which is one error wherever in the code it is met."""
    return bool(_MISSING_FROM_HOST.search(text))


def is_vague(text: str) -> bool:
    """Whether the text ends by saying that something failed, and not why."""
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
