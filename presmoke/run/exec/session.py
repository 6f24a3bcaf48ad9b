"""The cards, variables and temporary files of one `presmoke exec`."""

import math
import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from presmoke.cards.desk import Lease
from presmoke.cards.leases import Leases
from presmoke.host.cpus import choose_slots, usable_cpus
from presmoke.host.discover_host import discover_host
from presmoke.host.stage_env import StageEnv
from presmoke.host.workspace import TempDirs, Workspace
from presmoke.keeper.attached import run_attached
from presmoke.keeper.client import Keepers
from presmoke.keeper.protocol import Job, Outcome
from presmoke.keeper.secrets import mask_text, secrets_in
from presmoke.keeper.shared_memory import describe_kept
from presmoke.model.case import Case
from presmoke.model.events import CardExcluded, Waiting, Warned
from presmoke.model.messages import Reply
from presmoke.settings.table import Settings


class ExecSession:
    """`say` gets each line that the user should read. Always `close` a session."""

    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        keepers: Keepers,
        needs_a_card: bool,
        say: Callable[[str], None],
    ) -> None:
        self.settings, self.keepers, self.say = settings, keepers, say
        self.id = f"exec-{os.urandom(4).hex()}"
        found = discover_host(keepers, settings, environ, needs_a_card)
        keepers.dismiss_idle()
        self.environ = found.environ
        slots = choose_slots(settings, len(found.pool.usable), usable_cpus())
        self.host = found.host_info(socket.gethostname(), settings, slots)
        self._found = found
        self._paths = self._new_leases()
        self._held: list[Lease] = []
        self._temp_dirs = TempDirs()
        keepers.remove_at_exit(self._temp_dirs.root)
        self.directory = self._temp_dirs.new_path()
        """Takes the place of a run directory."""
        for warning in found.pool.warnings if needs_a_card else ():
            say(f"warning: {warning}")

    def close(self) -> None:
        self._paths.close()

    def begin(self, settings: Settings) -> None:
        """Call it once `directory` and the project root that the commands are to see are known."""
        self.env = StageEnv(
            settings, self.host, self.environ, self.directory, self.id, self._temp_dirs
        )

    def workspace(self, case: Case) -> Workspace:
        """Make the directories that the case's variables name."""
        made = Workspace(self.directory, case, 1)
        build = [made.build_dir] if case.has_build_dir else []
        shared = made.artifact_dir, made.junit.parent, made.profile_dir, made.runtime_log_dir
        for directory in (*build, *shared, self._temp_dirs.of_case(case.key)):
            directory.mkdir(parents=True, exist_ok=True)
        return made

    def hold_paths(self, paths: Sequence[str], purpose: str) -> None:
        """Lease `group_lock` paths, in place of those held so far, until the session ends."""
        self._paths.close()
        self._held = [self._paths.acquire_paths(paths, self._label(purpose))] if paths else []

    @contextmanager
    def lease(self, cards: int, purpose: str) -> Iterator[Lease | None]:
        if not cards:
            yield None
            return
        with closing(self._new_leases()) as leases:
            lease = leases.acquire(cards, self._label(purpose))
            yield lease
            leases.rest(lease)

    def run(
        self,
        argv: Sequence[str],
        directory: str,
        workspace: Workspace,
        lease: Lease | None,
        stage_timeout: float | None = None,
    ) -> Outcome:
        """Run the user's command, or with `stage_timeout` a stage, which prints to stderr."""
        cards, ports = (lease.cards, lease.port_variables) if lease else ((), {})
        variables = self.env.variables(workspace, cards, ports)
        job = Job(argv, variables, directory, stage_timeout or math.inf)
        locks = [each for held in (lease, *self._held) if held for each in held.descriptors]
        outcome = run_attached(job, locks, is_quiet=stage_timeout is not None)
        if lease:
            lease.note_ending(outcome.was_killed, was_busy=False)
        if outcome.leftovers:
            self.say(f"warning: ended {', '.join(outcome.leftovers)}, which it had left running")
        if outcome.stuck:
            self.say("warning: a process survived SIGKILL, and keeps its cards until it ends")
        if outcome.kept_segments:
            self.say(f"warning: {describe_kept(outcome.kept_segments)}")
        return outcome

    def _new_leases(self) -> Leases:
        leases = Leases(self.host.name, self.settings, self._found)
        leases.deliver = self._tell
        return leases

    def _label(self, purpose: str) -> str:
        """Every user of the host can read it."""
        return mask_text(f"presmoke exec: {purpose}", secrets_in(self.environ))

    def _tell(self, reply: Reply) -> None:
        match reply:
            case Waiting():
                self.say(f"waiting for {reply.resource}, which is held by {reply.holder}")
            case CardExcluded():
                self.say(f"warning: card {reply.card} is left out: {reply.reason}")
            case Warned():
                self.say(f"warning: {reply.message}")
