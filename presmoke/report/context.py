"""The values that the templates of a whole run get. docs/reports.md lists them."""

from functools import partial
from typing import Any

from presmoke.record.evidence import explain_codes
from presmoke.record.run import RunRecord
from presmoke.report import summaries
from presmoke.report.card_leftovers import leftovers_on
from presmoke.report.causes import causes_of
from presmoke.report.diagnosis import failing_attempt, quote_failure
from presmoke.report.excerpts import Quote
from presmoke.report.view import ResultView, Views

MAX_CAUSES = 30
"""So many are shown with their logs."""
HEAD_LINES, TAIL_LINES = 3, 12


def template_values(record: RunRecord, views: Views) -> dict[str, Any]:
    cost, costs = summaries.cost(record), _costs(record)
    result_behind, attempt_behind = views.result_behind, views.attempt_behind

    def quotes(result: ResultView) -> list[Quote]:
        attempt = failing_attempt(result_behind[result])
        return quote_failure(record, attempt, HEAD_LINES, TAIL_LINES) if attempt else []

    return {
        "run": views.run,
        "headline": summaries.headline(record),
        "notes": summaries.notes(record),
        "causes": [views.cause(cause) for cause in causes_of(record)],
        "max_causes": MAX_CAUSES,
        "faults": summaries.FAULTS,
        "cards": [
            (views.run.cards[key], leftovers_on(card, record)) for key, card in record.cards.items()
        ],
        "analyses": [
            (views.results[result], views.attempts[attempt], analysis)
            for result, attempt, analysis in summaries.analyses(record)
        ],
        "costs": costs,
        "dearest": [(r.case.label, summaries.spent(s, cost)) for r, s in cost.dearest if costs],
        "place": partial(summaries.place, record),
        "reproduce": lambda result: summaries.reproduce(record, result_behind[result]),
        "excerpt": lambda result: "\n".join(quote.text for quote in quotes(result)),
        "quotes": quotes,
        "explain_codes": lambda attempt: explain_codes(attempt_behind[attempt], record),
        "remarks": lambda attempt: summaries.remarks_on(attempt_behind[attempt], record),
        "hang": lambda attempt: summaries.hang_of(attempt_behind[attempt]),
        "describe_check": summaries.describe_check,
    }


def _costs(record: RunRecord) -> list[tuple[str, str]]:
    """Empty if the run had neither cards nor a price."""
    cost = summaries.cost(record)
    if not (cost.total.card_hours or cost.total.amount):
        return []
    whole = "The whole run"
    if cost.price_per_hour is not None:
        rate = f"{cost.price_per_hour:g} {cost.currency or ''}".rstrip()
        whole += f": {summaries.figure(cost.host_hours)} host-hours at {rate}"
    shares = {whole: cost.total, "Idle cards": cost.idle, "Timeouts": cost.timeouts}
    return [(name, summaries.spent(share, cost)) for name, share in shares.items()]
