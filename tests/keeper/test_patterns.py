"""`expect` and `forbid` mean what they do in Python, and take a bounded time."""

import random
import re
import signal
import warnings

from presmoke.keeper.patterns import matches
from tests.support.project import wait_until

PROGRESS_BAR = "seq -f '%g%% #####' 200000 | tr '\\n' '\\r'; echo"
ENDLESS = "(a|aa)+$"
TRAP = f"echo {'a' * 80}!"


def test_a_slow_pattern_passes_at_once_and_an_endless_one_is_never_green(project):
    project.case("clean", run=PROGRESS_BAR, forbid=[".*ERROR.*"])
    project.case("error", run=f"{PROGRESS_BAR}; echo an ERR''OR", forbid=[".*ERROR.*"])
    project.case("endless", run=f"{TRAP}; exit 77", forbid=[ENDLESS])
    project.case("hangs", run=f"{TRAP}; sleep 300", expect=[ENDLESS], timeout=0.5)
    run = project.run(cards="virtual:4", retries=0).assert_all_agree(1)
    assert run.statuses == {"clean": "PASS", "error": "FAIL", "endless": "FAIL", "hangs": "FAIL"}
    assert "forbidden" in run["error"].reason and run["hangs"].reason == "timeout"
    assert f"the pattern '{ENDLESS}' took over" in run["endless"].reason


def test_an_endless_pattern_does_not_outlast_a_signal(project):
    floods = f'{TRAP}; head -c 1000000 /dev/zero; touch "$NOTES/began"; yes {"a" * 80}!'
    project.case("a", run=floods, forbid=[ENDLESS])
    run = project.start(log_limit_mb=1)
    wait_until((project.notes / "began").exists)
    run.process.send_signal(signal.SIGTERM)
    assert run.wait().code == 128 + signal.SIGTERM
    assert run["a"].reason == "interrupted" and not project.survivors()


def test_patterns_mean_what_they_do_to_re():
    parts = [*"ab1 .*+?|()[]{}^$-,\\", "{e}", "{s<=1}", "{2}", "{,1}", "[:alpha:]", "(?i)", "(?x)"]
    parts += [r"\d", r"\w", r"\b", r"\[", r"\Z", "(?#[)", r"\N{DIGIT ONE}", "&&", "(?<=a)"]
    texts = ["ab", "A1 b", "a{e}", "b{s<=1}", "aa\nb", ":]", "[a]", "{}", "算子-,"]
    rng, compared = random.Random(1), 0
    for _ in range(4000):
        pattern = "".join(rng.choices(parts, k=rng.randint(1, 6)))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                usual = re.compile(pattern, re.MULTILINE)
        except re.error:
            continue
        compared += 1
        for text in texts:
            assert matches(pattern, text) == bool(usual.search(text)), (pattern, text)
    assert compared > 1000
