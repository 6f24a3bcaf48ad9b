"""The program that msprof starts: `record_exit.py SCRATCH COMMAND...`.

It runs the command and writes down how it ended. It then exits with 0, because msprof exports
nothing after an exit code of 1, and the profile of a failed stage is worth having.
"""

import os
import subprocess
import sys


def main(scratch: str, *command: str) -> int:
    _write_to_the_stage(scratch)
    # In the C locale Python adds LC_CTYPE to its environment. The kernel has the original.
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        environment = {name: value for name, _, value in entries if name}
    try:
        status = subprocess.call(command, env=environment, close_fds=False)
    except OSError as error:
        print(f"error: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 1
    with open(f"{scratch}/draft", "w") as draft:
        draft.write(str(status))
    os.replace(draft.name, f"{scratch}/exit-status")
    return 0


def _write_to_the_stage(scratch: str) -> None:
    """Through /proc, since msprof need not pass on descriptors of ours."""
    with open(f"{scratch}/pid") as file:
        stage = int(file.read())
    for stream in (1, 2):
        descriptor = os.open(f"/proc/{stage}/fd/{stream}", os.O_WRONLY | os.O_APPEND)
        os.dup2(descriptor, stream)
        os.close(descriptor)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
