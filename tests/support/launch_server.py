"""Start presmoke in a fork of a process that has imported it, which costs a tenth of a new Python.

    python launch_server.py CHECKOUT

Each line of input is a request in JSON. Its answer is the exit code, once every process is gone.
"""

import ctypes
import gc
import importlib.util
import json
import os
import pkgutil
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
MODULES = ("cli.run", "cli.merge", "cli.report", "run.gate")


def keep_compiled_templates():
    """Jinja would compile them again in each fork."""
    import jinja2

    compile_afresh, compiled = jinja2.Environment.compile, {}

    def compile_once(self, source, name=None, filename=None):
        key = source, name, filename
        if key not in compiled:
            compiled[key] = compile_afresh(self, source, name, filename)
        return compiled[key]

    jinja2.Environment.compile = compile_once


def load_what_runs_load_late():
    """Or each fork would import those modules, and compile their patterns and the templates."""
    from presmoke.report.templates import Templates

    for package in ("presmoke.causes", "presmoke.suite"):
        for module in pkgutil.walk_packages(
            importlib.import_module(package).__path__, f"{package}."
        ):
            importlib.import_module(module.name)
    importlib.import_module("concurrent.futures.thread")
    Templates(None, print).warm_up()


class ForkedProcess:
    """As much of Popen as presmoke asks of its fork server."""

    def __init__(self, pid):
        self.pid, self.returncode = pid, None

    def poll(self, flags=os.WNOHANG):
        if self.returncode is None and (reaped := os.waitpid(self.pid, flags))[0]:
            self.returncode = os.waitstatus_to_exitcode(reaped[1])
        return self.returncode

    def wait(self, timeout=None):
        return self.poll(0)


def fork_the_fork_server():
    """Its own start of Python would be half the cost of a run. The first release goes without."""
    if not importlib.util.find_spec("presmoke.keeper.fork_server"):
        return
    from presmoke.keeper import client, fork_server

    def start():
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            ours.close()
            os.setsid()
            fork_server.main(theirs.detach())
        theirs.close()
        return ForkedProcess(pid), ours

    client._start_fork_server = start


def call_main(request):
    from presmoke.cli import main

    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(request[name], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    try:
        return main(request["arguments"])
    except BaseException:
        traceback.print_exc()
        return 70
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def serve(checkout):
    sys.path[0] = checkout
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    keep_compiled_templates()
    is_0_2 = Path(checkout, "presmoke/gate/run.py").exists()
    for module in (*MODULES[:-1], "gate.run") if is_0_2 else MODULES:
        assert Path(importlib.import_module(f"presmoke.{module}").__file__).is_relative_to(checkout)
    if not is_0_2:
        load_what_runs_load_late()
    fork_the_fork_server()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for line in requests:
        request = json.loads(line)
        if request["in_server"]:
            code = call_main(request)
            gc.freeze()
        else:
            if not (pid := os.fork()):
                os._exit(call_main(request))
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with suppress(ChildProcessError):
                while True:
                    os.wait()
        print(code, file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
