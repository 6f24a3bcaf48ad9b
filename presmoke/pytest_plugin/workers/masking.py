"""Mask the values of secret variables in a worker, before its reports reach the controller."""

import os
from collections.abc import Generator
from typing import Any

import pytest

from presmoke.keeper.secrets import Secrets, mask_text, secrets_in

_TEXTS = ("longrepr", "sections", "user_properties", "wasxfail")


class Masking:
    """A plugin."""

    def __init__(self) -> None:
        self._at_the_start = secrets_in(os.environ)

    def mask(self, value: Any) -> Any:
        """Also the secrets that a conftest.py has loaded since the start."""
        secrets = tuple({*self._at_the_start, *secrets_in(os.environ)})
        return _masked(value, secrets) if secrets else value

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(self) -> Generator[None, Any, Any]:
        data = yield
        if data and (texts := {name: data[name] for name in _TEXTS if data.get(name)}):
            data.update(self.mask(texts))
        return data

    def pytest_make_parametrize_id(self, val: object) -> str | None:
        """Masked at its source, a node id is the same in every session, so `--lf` finds it."""
        if isinstance(val, str) and (masked := mask_text(val, self._at_the_start)) != val:
            return masked.encode("unicode_escape").decode()
        return None


def _masked(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, str):
        return mask_text(value, secrets)
    if isinstance(value, dict):
        return {key: _masked(each, secrets) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_masked(each, secrets) for each in value)
    return value
