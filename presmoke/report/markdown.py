"""`FINAL_REPORT.md`."""

from functools import partial

from presmoke.record.evidence import explain_codes
from presmoke.record.run import Attempt, RunRecord
from presmoke.report import facts
from presmoke.report.excerpts import step_output
from presmoke.report.templates import Templates

_OUTPUT_BYTES = (1000, 3000)


def final_report(record: RunRecord, templates: Templates) -> str:
    def output(attempt: Attempt) -> str:
        return step_output(record, attempt, attempt.steps[-1], *_OUTPUT_BYTES)

    return templates.render(
        "FINAL_REPORT.md.j2",
        run=record,
        notes=facts.notes(record),
        primary_run=facts.primary_run(record),
        card_list=facts.card_list(record),
        slots=facts.slots_of(record),
        use=facts.card_use(record, facts.working_cards(record)),
        reproduce=partial(facts.reproduce, record),
        explain_codes=partial(explain_codes, record=record),
        output=output,
    )
