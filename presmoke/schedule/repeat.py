"""`--repeat`: run each case a fixed number of times across the cards, and forgive nothing."""

from collections import Counter

from presmoke.model.outcome import Purpose, Status
from presmoke.schedule.blame import Blame, Dossier, Try
from presmoke.schedule.result import Result, Sign, Subject
from presmoke.schedule.roster import Demand, Roster


class Repeat(Blame):
    def __init__(self, roster: Roster, times: int) -> None:
        super().__init__(roster, retries=0)
        self._times = times
        self._cut_short: set[Subject] = set()

    def finish(self, subject: Subject, result: Result) -> None:
        flight = self._flights.pop(subject, None)
        self.paused.discard(subject)
        latest = Try(result, flight.cards if flight else ())
        self._dossiers.setdefault(subject, Dossier()).tries.append(latest)
        if flight is None:  # It never came as far as its run stage.
            self._cut_short.add(subject)
        self._quarantine_if_stuck(subject, latest)

    def _unforgivable(self, dossier: Dossier) -> Result | None:
        return next((t.result for t in dossier.tries if t.result.status is Status.FAIL), None)

    def _next_steps(self) -> dict[Subject, Demand]:
        demands = {}
        for subject, dossier in list(self._dossiers.items()):
            if subject in self._flights or subject in self.paused:
                continue
            if len(dossier.tries) >= self._times or subject in self._cut_short:
                self._conclude(subject, [attempt.result for attempt in dossier.tries])
            elif demand := self._least_used_cards(subject, dossier):
                demands[subject] = demand
            else:
                last = dossier.tries[-1].result.attempt
                lacking = Result(Status.FAIL, f"needs {subject.count} cards", Sign.NONE, last)
                self._conclude(subject, [lacking])
        return demands

    def _least_used_cards(self, subject: Subject, dossier: Dossier) -> Demand | None:
        uses = Counter(standing for attempt in dossier.tries for standing in attempt.cards)
        for host in subject.hosts:
            pool = sorted(self.roster.pool(host), key=lambda standing: uses[standing])
            if len(pool) >= subject.count:
                most = uses[pool[subject.count - 1]] if subject.count else -1
                ids = tuple(standing.card.id for standing in pool if uses[standing] <= most)
                return Demand(Purpose.REPEAT, host, ids)
        return None

    def _conclude(self, subject: Subject, results: list[Result]) -> None:
        worst_first = (Status.FAIL, Status.PASS, Status.SKIP)
        del self._dossiers[subject]
        self._cut_short.discard(subject)
        self._outcomes.append((subject, min(results, key=lambda r: worst_first.index(r.status))))
