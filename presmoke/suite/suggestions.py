"""Remarks on the project's cases that do not bear on the verdict."""

import os
from collections.abc import Iterator

from presmoke.model.plan import Suggestion
from presmoke.settings.load import RUNNERS_DIR
from presmoke.settings.table import Settings
from presmoke.suite.cases import archs_of, has_row, modes_of
from presmoke.suite.definition import Definition
from presmoke.suite.sources.directories import RUNNER


def suggestions_for(definition: Definition, settings: Settings) -> Iterator[Suggestion]:
    archs, modes = archs_of(definition), modes_of(definition)
    for mode in settings.modes:
        if not has_row(definition, mode, settings.arch):
            arch_list, mode_list = ", ".join(archs) or "any arch", ", ".join(modes) or "any"
            lacks_arch = archs and settings.arch not in archs
            yield Suggestion(
                definition.id,
                "unsupported",
                f"not planned for {settings.arch} in {mode} mode: "
                f"it supports {arch_list} in {mode_list} mode",
                hint=f"Supported archs: {arch_list}"
                if lacks_arch
                else f"Supported modes: {mode_list}",
            )
    entry = definition.manifest
    if entry.confidence not in (None, "", "high"):
        reasons = ", ".join(entry.reasons or ())
        yield Suggestion(
            definition.id,
            "confidence",
            f"its runner was generated with {entry.confidence} confidence: "
            f"{reasons or 'no reason given'}",
            severity="warn" if entry.confidence == "low" else "info",
            hint=reasons,
        )


def suggest_a_runner(sample: str) -> Suggestion:
    name = os.fsencode(sample).decode(errors="replace")
    message = "this sample has no runner, so no run tests it"
    return Suggestion(name, "no-runner", message, "warn", f"Add {RUNNERS_DIR}/{name}/{RUNNER}")
