"""Every private name of pytest, pytest-xdist and execnet that the plugin uses.

Importing this module checks them, so that a release without one gives a usage error at the start.
"""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any, NoReturn

import execnet
import pytest


def _refuse(name: str) -> NoReturn:
    from presmoke.model.card import listing

    installed = listing(f"{each} {version(each)}" for each in ("pytest", "pytest-xdist", "execnet"))
    pins = Path(__file__).parents[1] / "pins"
    raise pytest.UsageError(
        f"presmoke's plugin needs {name}, which is not in {installed}. "
        f"Upgrade presmoke, or install the versions that are pinned in {pins}"
    )


def _find(name: str, *members: str) -> Any:
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError):
        _refuse(name)
    for member in members:
        if not hasattr(found, member):
            _refuse(f"{name}.{member}")
    return found


BOOTSTRAP_LINE: str = _find("execnet.gateway_io:popen_bootstrapline")
NodeManager = _find("xdist.workermanage:NodeManager")
_Popen2IO = _find("execnet.gateway_base:Popen2IO", "close_read", "close_write")
_get_execmodel = _find("execnet.gateway_base:get_execmodel")
_bootstrap = _find("execnet.gateway_bootstrap:bootstrap")
_WorkerController = _find(
    "xdist.workermanage:WorkerController",
    *("setup", "shutdown", "send_runtest_some", "process_from_remote", "notify_inproc"),
)
_JUNIT = _find("_pytest.junitxml:xml_key")
_find("_pytest.capture:CaptureManager", "resume_global_capture", "read_global_capture")
_find("execnet:Gateway", "_rinfo")
_find("xdist.remote:WorkerInteractor", "sendevent")
_find("_pytest.runner:SetupState", "teardown_exact")


def make_mark(name: str, arguments: tuple[object, ...]) -> pytest.Mark:
    """Unlike `pytest.mark`, it takes any word as the name."""
    try:
        return pytest.Mark(name, arguments, {}, _ispytest=True)
    except TypeError:
        _refuse("pytest:Mark(_ispytest=True)")


def scratch_directory(config: pytest.Config, name: str) -> Path:
    """Beside those of `tmp_path`, where pytest keeps the last few runs and removes older ones."""
    factory = getattr(config, "_tmp_path_factory", None)
    return Path(factory.mktemp(name) if factory else tempfile.mkdtemp(prefix=f"pytest-{name}-"))


def junit_writer(config: pytest.Config) -> Any:
    """The plugin behind `--junitxml`, or None. Its `pytest_sessionfinish` may be called again."""
    return config.stash.get(_JUNIT, None)


@contextmanager
def capturing(config: pytest.Config, output: list[str]) -> Iterator[None]:
    """Add to `output` what is printed between two tests."""
    manager: Any = config.pluginmanager.get_plugin("capturemanager")
    if manager is None:
        yield
        return
    manager.resume_global_capture()
    try:
        yield
    finally:
        manager.suspend_global_capture()
        output += manager.read_global_capture()


def fixture_teardown(session: pytest.Session) -> Callable[[pytest.Item | None], None]:
    """The function that tears down all fixtures that the given item has no use for."""
    if not hasattr(session, "_setupstate"):
        _refuse("pytest:Session._setupstate")
    return session._setupstate.teardown_exact


def unregister_xdist_session(config: pytest.Config, stand_in: object) -> None:
    """Plugins such as pytest-cov know a distributed session by its name, which `stand_in` takes."""
    for name in ("dsession", "terminaldistreporter"):
        config.pluginmanager.unregister(name=name)
    config.pluginmanager.register(stand_in, "dsession")


class Pipes:
    """execnet's connection to a process that execnet did not start."""

    def __init__(self, to_worker: IO[bytes], from_worker: IO[bytes]) -> None:
        self._io = _Popen2IO(to_worker, from_worker, _get_execmodel("main_thread_only"))
        self.close_read: Callable[[], None] = self._io.close_read
        self.close_write: Callable[[], None] = self._io.close_write

    def connect(self, name: str) -> execnet.Gateway:
        spec = execnet.XSpec(f"execmodel=main_thread_only//popen//id={name}")
        gateway: execnet.Gateway = _bootstrap(self._io, spec)
        return gateway


def remote_pid(gateway: execnet.Gateway) -> int:
    return int(gateway._rinfo().pid)


class Node(_WorkerController):  # type: ignore[misc,valid-type]
    """xdist's handle on a worker, which also passes on our own events."""

    def set_up_with(self, arguments: Sequence[str]) -> None:
        """Start the worker's session with this command line, in place of the controller's."""
        own = self.config.invocation_params
        self.config.invocation_params = dataclasses.replace(own, args=tuple(arguments))
        try:
            self.setup()
        finally:
            self.config.invocation_params = own

    def process_from_remote(self, eventcall: Any) -> None:
        if isinstance(eventcall, tuple) and eventcall[0].startswith("npu_"):
            self.notify_inproc(eventcall[0], **eventcall[1])
        else:
            super().process_from_remote(eventcall)


class ControllerChannel:
    """A worker's line to the controller."""

    def __init__(self, config: pytest.Config) -> None:
        # execnet runs xdist's module from source, so its class is not the one that we can import.
        plugins = config.pluginmanager.get_plugins()
        self._xdist: Any = next(p for p in plugins if type(p).__name__ == "WorkerInteractor")

    def send(self, event: str, **data: object) -> None:
        self._xdist.sendevent(event, **data)

    def next_test(self) -> int | None:
        """Wait for the index of a test. None means that the worker is to end."""
        command, data = self._xdist.channel.receive()
        if command != "runtests":
            return None
        (index,) = data["indices"]
        self._xdist.item_index = index
        return int(index)
