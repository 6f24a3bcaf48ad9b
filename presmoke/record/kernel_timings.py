"""The kernel timings of a run's attempts, with the hardware that they were taken on."""

from presmoke.model.profile import KernelTimings
from presmoke.record.run import Attempt, RunRecord


def timings_of(record: RunRecord, attempt: Attempt | None) -> KernelTimings:
    if attempt is None:
        return KernelTimings()
    cards = (record.cards.get((attempt.host, card)) for card in attempt.cards)
    names = sorted({card.card.name for card in cards if card and card.card.name})
    return KernelTimings(
        kernels=attempt.analysis.kernels if attempt.analysis else (),
        arch=record.start.plan.arch,
        card_name=", ".join(names) or None,
        has_profile=attempt.has_profile,
        edits=files.digest_of_edits if (files := record.fingerprint.files) else "",
    )
