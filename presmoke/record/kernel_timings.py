"""The kernel timings of a run's attempts, with the hardware that they were taken on."""

import hashlib

from presmoke.model.fingerprint import WRITTEN_BY_A_RUN, Files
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
        edits=_digest_of_edits(record.fingerprint.files),
    )


def _digest_of_edits(files: Files | None) -> str:
    changed = {**files.of_cases, **files.tracked} if files else {}
    edits = sorted(item for item in changed.items() if item[1] != WRITTEN_BY_A_RUN)
    return hashlib.sha256(ascii(edits).encode()).hexdigest()[:16] if edits else ""
