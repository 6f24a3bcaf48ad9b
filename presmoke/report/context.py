"""The values that the templates of a whole run get. docs/reports.md lists them."""

from functools import partial
from typing import Any

from presmoke.causes.diagnosis import failing_attempt
from presmoke.causes.groups import causes_of
from presmoke.model.outcome import Status
from presmoke.record.evidence import explain_codes
from presmoke.record.run import CaseResult, RunRecord
from presmoke.report import summaries
from presmoke.report.card_leftovers import leftovers_on
from presmoke.report.excerpts import Quote, quote_failure

MAX_CAUSES = 30
"""How many causes are shown with their logs."""
HEAD_LINES, TAIL_LINES = 3, 12


def template_values(record: RunRecord) -> dict[str, Any]:
    cost, costs = summaries.cost(record), _costs(record)

    def quotes(result: CaseResult) -> list[Quote]:
        attempt = failing_attempt(result)
        return quote_failure(record, attempt, HEAD_LINES, TAIL_LINES) if attempt else []

    return {
        "run": record,
        "headline": summaries.headline(record),
        "notes": summaries.notes(record),
        "causes": causes_of(record),
        "skips": [result for result in record.results if result.status is Status.SKIP],
        "max_causes": MAX_CAUSES,
        "faults": summaries.FAULTS,
        "cards": [(card, leftovers_on(card, record)) for card in record.cards.values()],
        "analyses": summaries.analyses(record),
        "costs": costs,
        "dearest": [(r.case.label, summaries.spent(s, cost)) for r, s in cost.dearest if costs],
        "place": partial(summaries.place, record),
        "reproduce": partial(summaries.reproduce, record),
        "exec_command": partial(summaries.exec_command, record),
        "special_cases": summaries.special_cases(record),
        "special_kinds": summaries.SPECIAL_KINDS,
        "quotes": quotes,
        "explain_codes": partial(explain_codes, record=record),
        "remarks": partial(summaries.remarks_on, record=record),
        "retries": summaries.retries_of,
        "hang": summaries.hang_of,
        "describe_check": summaries.describe_check,
    }


def _costs(record: RunRecord) -> list[tuple[str, str]]:
    """The rows of the table of costs. Empty if the run had neither cards nor a price."""
    cost = summaries.cost(record)
    if not (cost.total.card_hours or cost.total.amount):
        return []
    whole = "The whole run"
    if cost.price_per_hour is not None:
        rate = f"{cost.price_per_hour:g} {cost.currency or ''}".rstrip()
        whole += f": {summaries.figure(cost.host_hours)} host-hours at {rate}"
    shares = {whole: cost.total, "Idle cards": cost.idle, "Timeouts": cost.timeouts}
    return [(name, summaries.spent(share, cost)) for name, share in shares.items()]
