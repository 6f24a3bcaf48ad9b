"""Make the Case that a definition stands for in one mode."""

import os
import re
import shlex
import zlib
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

from msgspec.structs import replace

from presmoke.model.case import Case, Command, Stage
from presmoke.settings.table import Settings
from presmoke.suite import globs
from presmoke.suite.definition import Definition, Program
from presmoke.suite.sources.directories import RUNNER
from presmoke.util.errors import PresmokeError

# Leaves room in a 255-byte name for `retry_`, the card, the attempt and a host.
MAX_STEM_BYTES = 150
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# An item is any text, and CI artifact stores refuse names with characters such as `:` and `*`.
_UNUSUAL = re.compile(r"[^\w.+-]")
_PASSED_ON = (
    *("group", "group_lock", "requires", "expect", "forbid", "checked_stages"),
    *("provokes_error", "rebuild_on_retry", "profile_paths", "max_kernel_us", "tags", "env"),
    *("exclusive", "flaky", "xfail"),
)


def file_stems(ids: Sequence[str], of_suites: Container[str] = ()) -> dict[str, str]:
    """The shell script's names, with a checksum where those would clash or not fit."""
    plain = {
        case_id: (_UNUSUAL if case_id in of_suites else _CONTROL).sub(
            "_", case_id.replace("/", "__")
        )
        for case_id in ids
    }
    uses = Counter(plain.values())
    stems = {}
    for case_id, stem in plain.items():
        if uses[stem] > 1 or len(stem.encode()) > MAX_STEM_BYTES:
            start = stem.encode()[: MAX_STEM_BYTES - 9].decode(errors="ignore")
            stem = f"{start}-{zlib.crc32(case_id.encode()):08x}"
        stems[case_id] = stem
    return stems


def skip_reason(definition: Definition, mode: str) -> str | None:
    if "skip" in definition.keys:
        reason: str | None = definition.keys["skip"]
        return reason
    if definition.manifest.skip:
        return definition.manifest.skip_reason or "skipped in the manifest"
    if mode in _lowered(definition.manifest.skip_modes):
        return f"Mode {mode} in skip_modes"
    return None


def archs_of(definition: Definition) -> tuple[str, ...]:
    """Empty stands for any, as for the modes."""
    return tuple(definition.keys.get("archs", _lowered(definition.manifest.supported_archs)))


def modes_of(definition: Definition) -> tuple[str, ...]:
    return tuple(definition.keys.get("modes", _lowered(definition.manifest.supported_modes)))


def has_row(definition: Definition, mode: str, arch: str) -> bool:
    """Whether the case gets a result: it runs here, or is skipped wherever it would run."""
    supported = arch in (archs_of(definition) or [arch]) and mode in (
        modes_of(definition) or [mode]
    )
    return supported or skip_reason(definition, mode) is not None


def inputs_of(definition: Definition, root: Path) -> tuple[str, ...]:
    """The globs of the key `inputs`, from the project root and without braces."""
    written = definition.keys.get("inputs", ())
    plain = (each for glob in written for each in globs.alternatives(glob))
    return tuple(dict.fromkeys(_from_root(glob, definition.directory, root) for glob in plain))


def _from_root(glob: str, directory: str, root: Path) -> str:
    if glob.startswith(("./", "../")):
        return os.path.relpath(Path(directory).resolve() / glob, root.resolve())
    return glob.strip("/")


def _lowered(names: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(name.strip().lower() for name in names) if names else ()


def make_case(definition: Definition, mode: str, stem: str, settings: Settings) -> Case:
    keys = definition.keys
    commands = _commands(definition, mode, settings)
    card_stages = tuple(s for s in keys.get("card_stages", (Stage.RUN,)) if s in commands)
    cards = (
        keys.get("cards", 0 if definition.is_setup else 1) if mode == "npu" and card_stages else 0
    )
    locks = keys.get("locks", ())
    is_runner = definition.runner_dir is not None
    if is_runner and (len(settings.modes) > 1 or definition.matrix):
        # Nothing says that a run.sh keeps the builds of its modes or matrix values apart.
        locks += (definition.directory,)
    return Case(
        id=definition.id,
        mode=mode,
        stem=stem,
        sample=definition.sample,
        commands=commands,
        is_runner=is_runner,
        has_build_dir=definition.has_case_file
        or definition.item is not None
        or definition.is_setup,
        cards=cards,
        card_stages=card_stages if cards else (),
        locks=locks,
        profile=bool(
            cards and Stage.RUN in card_stages and _is_profiled(definition, commands, settings)
        ),
        skip_reason=skip_reason(definition, mode),
        matrix=definition.matrix,
        item=definition.item,
        paths=definition.paths,
        estimate_s=definition.estimate_s,
        is_setup=definition.is_setup,
        inputs=inputs_of(definition, settings.project_root),
        **{key: keys[key] for key in _PASSED_ON if key in keys},
    )


def _is_profiled(
    definition: Definition, commands: dict[Stage, Command], settings: Settings
) -> bool:
    """`--profile` leaves alone a case that starts a profiler itself."""
    if "profile" in definition.keys or definition.is_setup or not settings.profile:
        return bool(definition.keys.get("profile"))
    from presmoke.profiling.own_profiler import starts_profiler

    run = commands[Stage.RUN]
    if definition.item is not None:  # The command names the item only as a variable.
        run = replace(run, text=f"{run.text} {shlex.quote(definition.item)}")
    return not starts_profiler(run)


def _commands(definition: Definition, mode: str, settings: Settings) -> dict[Stage, Command]:
    keys = definition.keys
    build_timeout = keys.get("build_timeout", settings.build_timeout)
    timeouts = {Stage.CLEAN: build_timeout, Stage.BUILD: build_timeout}
    if settings.stages == "all" or definition.is_setup:  # A build may need the whole set-up.
        usual = settings.timeout if mode == "npu" else settings.cpu_run_timeout
        usual = build_timeout if definition.is_setup else usual
        timeouts[Stage.RUN] = keys.get("timeout", usual)
        timeouts[Stage.VERIFY] = keys.get("verify_timeout", settings.verify_timeout)
    timeouts[Stage.CLEANUP] = build_timeout

    runner = f"{definition.directory}/{RUNNER}"
    quoted = shlex.quote(runner)
    commands = {}
    for stage, timeout in timeouts.items():
        script = keys.get("teardown" if stage is Stage.CLEANUP else stage.value)
        if isinstance(script, Program):
            commands[stage] = Command(*script, timeout, may_skip=True)
        elif script:
            argv = ("bash", "-e", "-o", "pipefail", "-c", script)
            may_skip = stage in (Stage.BUILD, Stage.RUN)
            commands[stage] = Command(argv, script.strip(), definition.directory, timeout, may_skip)
        elif definition.runner_dir is not None:
            word = "clean" if stage is Stage.CLEANUP else stage.value
            call, text = ("bash", runner, word), f"bash {quoted} {word}"
            commands[stage] = Command(call, text, definition.runner_dir, timeout)
    return commands


def check_runnable(definition: Definition) -> None:
    if definition.refusal is not None:
        raise PresmokeError(
            f"{definition.id}: {definition.refusal}. "
            "Change the test, or give it a `skip` in an [[override]]"
        )
    if definition.runner_dir is not None:
        _check_runner(os.path.join(definition.directory, RUNNER))


def _check_runner(path: str) -> None:
    """bash makes nonsense of a script with Windows line ends, so say what is wrong."""
    if not os.path.isfile(path):
        raise PresmokeError(f"{path}: not a regular file")
    try:
        with open(path, "rb") as file:
            first_line = file.readline(4096)
    except OSError as error:
        raise PresmokeError(f"{path}: {error.strerror}") from None
    if first_line.endswith(b"\r\n"):
        raise PresmokeError(
            f"{path}: has Windows line ends (CRLF), which bash cannot run. "
            "Convert them to LF, for example with dos2unix"
        )
