"""Figures and phrases that several reports share."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from presmoke.causes.groups import causes_of, let_through
from presmoke.model.card import Slots, name_cards
from presmoke.model.events import CardChecked, HungProcess
from presmoke.model.outcome import Purpose, Status
from presmoke.model.profile import ProfileSummary
from presmoke.record.cost import Cost, Share, card_seconds, cost_of, host_seconds
from presmoke.record.evidence import explain_codes
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord
from presmoke.report.card_leftovers import leftovers_on
from presmoke.report.commands import exec_command as exec_command
from presmoke.report.commands import reproduce as reproduce
from presmoke.report.more_slots import more_slots_hint
from presmoke.util.text import count, listed, shorten

VIRTUAL_NOTE = "The cards were virtual: nothing ran on an NPU."
NOTHING_RAN_NOTE = "NOTHING RAN: every selected case was skipped."
FAULTS = {"case": "the case's fault", "card": "the card's fault", None: "fault not established"}
SPECIAL_KINDS = {
    "needed_alone": "needed the card alone",
    "declared_flaky": "declared flaky",
    "xfail": "expected to fail",
}
WIDE_CAUSE = 5
"""The headline tells of a cause with this many cases."""
NAMED = 10
"""How many cases a note names."""
_ARCHS_HINT = "Supported archs: "
_NO_SLOTS = Slots(jobs=0, builds=0, make_jobs=0, npu_slots=0, cpu_run_slots=0)


class CardUse(NamedTuple):
    slots: int
    busy_s: float
    idle_s: float
    max_slot_busy_s: float
    max_slot_idle_s: float
    utilization: float


def slots_of(record: RunRecord, host: str | None = None) -> Slots:
    """The slots of this host, or of the first. All are 0 in a dry run, which has no host."""
    info = record.hosts.get(host or "") or next(iter(record.hosts.values()), None)
    return info.slots if info else _NO_SLOTS


def working_cards(record: RunRecord) -> list[CardRecord]:
    """The pool, and the spare cards that were used."""
    cards = record.cards.values()
    return [c for c in cards if c.busy_s or (c.state != "excluded" and not c.card.spare)]


def card_use(record: RunRecord, cards: Sequence[CardRecord]) -> CardUse:
    """How busy these cards were while their hosts were in the run. Shards need not overlap.

    The sums are of slots, and an attempt that had its card alone took all of them.
    """
    per_card, seconds = slots_of(record).npu_slots or 1, host_seconds(record)
    in_use = {card: card_seconds(record)[card.host, card.card.id] for card in cards}
    busy = per_card * sum(in_use.values())
    available = per_card * sum(seconds[card.host] for card in cards)
    return CardUse(
        slots=per_card * len(cards),
        busy_s=busy,
        idle_s=max(0.0, available - busy),
        max_slot_busy_s=max([0.0, *in_use.values()]),
        max_slot_idle_s=max([0.0, *(seconds[c.host] - in_use[c] for c in cards)]),
        utilization=min(1.0, busy / available) if available else 0.0,
    )


def primary_run(record: RunRecord) -> str:
    """The shell script's name for the first attempts together."""
    pool = [card for host in record.hosts.values() for card in host.pool]
    return "full_multi" if len(pool) > 1 else f"full_card{pool[0].id if pool else 0}"


def card_list(record: RunRecord) -> str:
    """The cards of the pool, such as `0,1,2`, or on several hosts `a:0,1 b:0,1`."""
    pools = {name: ",".join(str(c.id) for c in host.pool) for name, host in record.hosts.items()}
    return " ".join(f"{name}:{ids}" if len(pools) > 1 else ids for name, ids in pools.items())


def place(record: RunRecord, host: str, card_ids: Sequence[int]) -> str:
    """Where something ran: `card 3`, on several hosts `card 3 of a`, or nothing."""
    parts = [name_cards(card_ids)] if card_ids else []
    return " of ".join([*parts, host] if len(record.hosts) > 1 else parts)


def quarantined(record: RunRecord) -> list[CardRecord]:
    return [card for card in record.cards.values() if card.state == "quarantined"]


def card_trouble(record: RunRecord) -> list[str]:
    """Each quarantine, and each card that the run did not leave as it found it."""
    remarks = []
    for card in record.cards.values():
        name = place(record, card.host, [card.card.id])
        if card.state == "quarantined":
            remarks.append(f"{name} quarantined: {card.evidence}")
        if red := [result for result in card.victims if result.status is Status.FAIL]:
            them = "it" if len(red) == 1 else "them"
            remarks.append(f"{name} fails {names(red)}, and other cards pass {them}")
        if forgiven := [result for result in card.victims if result.status is not Status.FAIL]:
            remarks.append(f"{name} is to blame for failures of {names(forgiven)}")
        if (left := leftovers_on(card, record)) and left.remark:
            remarks.append(f"{name} after the run: {left.remark}")
    return remarks


def describe_check(check: CardChecked) -> str:
    """A check of a card in words, such as `control vector/add failed: timeout`."""
    what = f"control {check.case.label}" if check.case else check.kind
    outcome = {Status.PASS: "passed", Status.FAIL: "failed", Status.SKIP: "skipped"}[check.status]
    why = shorten(check.reason.strip().rpartition("\n")[2], 200)
    return f"{what} {outcome}{why and f': {why}'}"


def remarks_on(attempt: Attempt, record: RunRecord) -> list[str]:
    """What the runtime's codes in a failed attempt mean, and what else its host found."""
    hints = (hint for step in attempt.steps if step.end for hint in step.end.hints)
    return [*explain_codes(attempt, record), *hints]


def retries_of(result: CaseResult) -> list[Attempt]:
    """The attempts after the first, but not a set-up's first ones on further hosts."""
    later = result.attempts[1:]
    return [a for a in later if not (result.case.is_setup and a.purpose is Purpose.FIRST)]


def log_of(attempt: Attempt | None, record: RunRecord) -> str | None:
    """The path of an attempt's log. A test of `pytest --npu` that printed nothing has none."""
    if attempt is None:
        return None
    end = attempt.steps[-1].end
    is_silent = record.start.options.is_pytest and not (end and end.output[1])
    return None if is_silent else attempt.files.log


def hang_of(attempt: Attempt) -> str:
    """The processes of a stage that timed out, each with its stack."""
    end = attempt.steps[-1].end
    return "\n".join(map(_hung_process, end.hung)) if end else ""


def _hung_process(process: HungProcess) -> str:
    state = " in ".join(filter(None, [process.state, process.wait_channel]))
    title = f"process {process.pid}{state and f' ({state})'}: {shorten(process.command, 200)}"
    return "\n  ".join([title, *process.stack.splitlines()])


def names(results: Sequence[CaseResult]) -> str:
    return listed([result.case.label for result in results], NAMED)


def ended_early(record: RunRecord) -> bool:
    return record.is_partial or not record.has_finished


def headline(record: RunRecord) -> str:
    """The run in a sentence or two."""
    counts, said = record.counts, ["The run ended early."] if ended_early(record) else []
    if record.failures:
        said += [*missing_runtime(record), *_about_failures(record)]
    elif record.problems:
        said.append(f"No case failed, but {record.problems[0]}.")
    elif record.nothing_ran:
        said.append("Nothing ran.")
    else:
        skipped = f", {counts['SKIP']} skipped" if counts["SKIP"] else ""
        said.append(f"{count(counts['PASS'], 'case')} passed{skipped}.")
    if known := let_through(record):
        said.append(f"{count(len(known), 'known failure')} let through.")
    for card in quarantined(record):
        name = place(record, card.host, [card.card.id])
        said.append(f"{name[0].upper()}{name[1:]} went into quarantine.")
    if record.flaky:
        said.append(f"{count(len(record.flaky), 'case')} passed only on a later try.")
    return " ".join(said)


def missing_runtime(record: RunRecord) -> list[str]:
    """A sentence on the hosts without CANN, if there are any and a case has failed."""
    lacking = [name for name, host in record.hosts.items() if host.lacks_runtime]
    return [f"CANN is missing on {listed(lacking, NAMED)}."] if lacking and record.failures else []


def _about_failures(record: RunRecord) -> list[str]:
    failed, causes = len(record.failures), causes_of(record)
    origins = [result.origin for result in record.failures]
    split = f" ({origins.count('new')} new, {origins.count('known')} known)" if any(origins) else ""
    source = f", from {count(len(causes), 'cause')}" if failed > 1 else ""
    said = [f"{failed} of {count(len(record.results), 'case')} failed{split}{source}."]
    widest = max(len(cause.headlines) for cause in causes)
    return (
        [*said, f"One cause accounts for {widest} of them."]
        if WIDE_CAUSE <= widest < failed
        else said
    )


@lru_cache(maxsize=1)
def cost(record: RunRecord) -> Cost:
    return cost_of(record, working_cards(record))


def spent(share: Share, cost: Cost) -> str:
    """Money if there is a price, and otherwise card-hours."""
    if share.amount is None:
        return f"{figure(share.card_hours)} card-hours"
    return f"{figure(share.amount)} {cost.currency or ''}".rstrip()


def figure(value: float) -> str:
    """Two decimals, or as many as two digits take: a smoke run often costs less than a cent."""
    decimals = next((n for n in range(2, 7) if value >= 10 ** (1 - n)), 6 if value else 2)
    return f"{value:.{decimals}f}"


def notes(record: RunRecord) -> list[str]:
    """What a reader must know before trusting the verdict, and what bears on sharing cards."""
    found = [f"{problem[:1].upper()}{problem[1:]}." for problem in record.problems]
    if record.start.options.dry_run:
        found.append("This was a dry run: nothing ran.")
    elif record.nothing_ran and record.verdict is Status.PASS:
        found.append(
            NOTHING_RAN_NOTE
            if record.results
            else f"NOTHING RAN: no case was selected for {record.start.plan.arch}."
        )
    is_of_a_change = "--changed-since" in record.start.options.selection
    if (is_of_a_change or not record.results) and (others := _for_other_archs(record)):
        found.append(f"Not run, since they are not for {record.start.plan.arch}: {others}.")
    if known := let_through(record):
        found.append(f"Let through as known failures: {names(known)}.")
    if declared := [result for result in record.results if result.case.flaky]:
        found.append(f"Declared flaky: {names(declared)}.")
    if declared := [result for result in record.results if result.case.xfail]:
        found.append(f"Expected to fail: {names(declared)}.")
    if alone := [result for result in record.results if result.needed_alone]:
        found.append(f"Needed the card alone: {names(alone)}.")
    cards = working_cards(record)
    if hint := more_slots_hint(record, card_use(record, cards).utilization, len(cards)):
        found.append(hint)
    if record.start.options.stages == "build":
        found.append("Only the builds ran.")
    return [*found, VIRTUAL_NOTE] if record.is_virtual else found


def _for_other_archs(record: RunRecord) -> str:
    """The cases that the selection left out for their arch, each with its archs."""
    hints = {
        each.example: each.hint
        for each in record.start.plan.suggestions
        if each.hint.startswith(_ARCHS_HINT)
    }
    return listed(
        [f"{case} ({hint.removeprefix(_ARCHS_HINT)})" for case, hint in hints.items()], NAMED
    )


def special_cases(record: RunRecord) -> list[tuple[CaseResult, str, str]]:
    """Each case that every report lists, with a key of SPECIAL_KINDS and the reason."""
    return [(result, *mark) for result in record.results for mark in marks_of(result)]


def marks_of(result: CaseResult) -> list[tuple[str, str]]:
    """The keys of SPECIAL_KINDS that hold for a case, each with the reason."""
    alone = result.evidence if result.needed_alone else None
    marks = zip(SPECIAL_KINDS, (alone, result.case.flaky, result.case.xfail), strict=True)
    return [(kind, why) for kind, why in marks if why is not None]


def analyses(record: RunRecord) -> list[tuple[CaseResult, Attempt, ProfileSummary]]:
    attempts = ((result, attempt) for result in record.results for attempt in result.attempts)
    return [(result, attempt, attempt.analysis) for result, attempt in attempts if attempt.analysis]
