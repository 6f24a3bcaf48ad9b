"""Fail a test that would show itself, or a child, a card outside its worker's lease."""

import os
import re
import sys
from typing import Any

import pytest


class CardNotLeased(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    pass


class LeaseGuard:
    def __init__(self, cards: tuple[int, ...], variable: str, visible: str) -> None:
        """`variable` shows cards to the runtime, and the worker began with the value `visible`."""
        self._cards = cards
        self._variable = variable
        self._visible = visible
        self._refusal: CardNotLeased | None = None

    def check_collection(self) -> None:
        if (visible := os.environ.get(self._variable)) != self._visible:
            raise pytest.UsageError(
                f'a conftest.py or a test module changed {self._variable} from "{self._visible}" '
                f'to "{visible}", and would use a card that is not leased. With --npu, remove that'
            )

    def install(self) -> None:
        """An audit hook stops the change before it takes effect, however briefly it would last."""

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            __tracebackhide__ = True
            if event == "os.putenv" and os.fsdecode(arguments[0]) == self._variable:
                self._check(os.fsdecode(arguments[1]))
            elif event == "subprocess.Popen" and arguments[3]:
                self._check(str(arguments[3].get(self._variable, "")))

        sys.addaudithook(audit)

    def reset(self) -> None:
        """Between tests. Without the variable, the next one would see every card."""
        os.environ[self._variable] = self._visible
        self._refusal = None

    def fail_if_refused(self, report: pytest.TestReport, error: BaseException | None) -> None:
        """Also if the test caught the refusal, or is expected to fail."""
        refusal = error if isinstance(error, CardNotLeased) else self._refusal
        self._refusal = None
        if refusal is not None:
            if not report.failed:
                report.outcome, report.longrepr = "failed", str(refusal)
            vars(report).pop("wasxfail", None)
            vars(report)["npu_left_lease"] = True

    def _check(self, value: str) -> None:
        __tracebackhide__ = True
        if any(int(card) not in self._cards for card in re.findall(r"(?<![-\d])\d{1,5}", value)):
            from presmoke.model.card import name_cards

            self._refusal = CardNotLeased(
                f'the test set {self._variable} to "{value}", but its worker has leased only '
                f"{name_cards(self._cards)}. Leave it alone, and ask for cards with "
                "@pytest.mark.npu(cards=N)"
            )
            raise self._refusal
