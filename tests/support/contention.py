"""Four runs and four `exec`s compete for two cards, and are killed at random."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil

from tests.support.project import Project, Run, wait_until

CARDS = "virtual:2"
# Each process that uses a card has its witness file locked. That lock ends with the last of them,
# so it knows nothing of presmoke's own. One of them leaves the session, and outlives the others.
USE_CARDS = r"""
for card in ${PRESMOKE_LEASED_CARDS//,/ }; do
  exec {witness}> "$NOTES/card$card"
  flock -n $witness; [ $? = 1 ] && echo "card $card" >> "$NOTES/clashes"
done
setsid sleep 300 &
echo "$1" >> "$NOTES/uses"
sleep 0.3
"""


def contend(directory, seed, kills):
    """Raises AssertionError if a card had two holders or stays held. Returns what happened."""
    chance, tally = random.Random(seed), Counter()
    projects = [Project(directory / f"project{number}", directory / "host") for number in range(4)]
    host = projects[0]
    host.program("use-cards", USE_CARDS)
    for project in projects:
        project.cases(2, run="use-cards 'a run'")

    def start(slot):
        project = projects[slot % 4]
        if slot < 4:
            return project.start(cards=CARDS, popen={"start_new_session": True})
        flags = [f"--cards={CARDS}", "-n", chance.choice("112")]
        command = ["exec", *flags, "--", "use-cards", "an exec"]
        return Run(project, command, None, None, {"start_new_session": True})

    def has_both_kinds():
        return len(set(host.noted("uses"))) == 2

    running, give_up = [start(slot) for slot in range(8)], time.monotonic() + 120 + 10 * kills
    while tally["kills"] < kills or not has_both_kinds():
        assert time.monotonic() < give_up, f"the cards went unused: {running}"
        time.sleep(chance.uniform(0, 0.3))
        # Most kills should hit one that has a card.
        holding = [run for run in running if _uses_a_card(run)]
        if holding and tally["kills"] < kills:
            tally[_kill(chance.choice(holding if chance.random() < 0.8 else running), chance)] += 1
            tally["kills"] += 1
        for slot, run in enumerate(running):
            if run.process.poll() is not None:
                run.wait()
                running[slot] = start(slot)
    for run in running:
        run.process.terminate()
    for run in running:
        run.wait()

    last = host.command("exec", f"--cards={CARDS}", "-n2", "--card-wait-timeout=30", "use-cards")
    assert last.code == 0, f"a card stays held: {last}"
    assert not host.noted("clashes"), f"two holders at once: {host.noted('clashes')}"
    wait_until(lambda: not any(each.survivors() for each in projects), "all processes to end")
    tally.update(f"uses by {user}" for user in host.noted("uses") if user)
    return tally


def _family(run):
    """The process of presmoke, and all below it."""
    with suppress(psutil.Error):
        if run.process.poll() is None:
            top = psutil.Process(run.process.pid)
            return [top, *top.children(recursive=True)]
    return []


def _name(process):
    with suppress(psutil.Error):
        return process.name()
    return ""


def _uses_a_card(run):
    return "sleep" in map(_name, _family(run))


def _kill(run, chance):
    family = _family(run)
    own = [process for process in family if _name(process).startswith("python")]
    choices = {
        "SIGTERM to presmoke": own[:1],
        "SIGKILL to presmoke": own[:1],
        "SIGKILL to its keepers and fork server": own[1:],
        "SIGKILL to all of presmoke's processes": own,
        "SIGKILL to any one process": chance.sample(family, min(1, len(family))),
    }
    how = chance.choice(list(choices))
    for process in choices[how]:
        with suppress(psutil.Error):
            process.send_signal(getattr(signal, how.split()[0]))
    return how
