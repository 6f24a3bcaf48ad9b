"""The program that msprof starts: `record_exit.py STATUS_FILE COMMAND...`.

It runs the command and writes down how it ended. It then exits with 0, because msprof exports
nothing after an exit code of 1, and the profile of a failed stage is worth having.
"""

import os
import subprocess
import sys


def main(status_file: str, *command: str) -> int:
    # In the C locale Python adds LC_CTYPE to its environment. The kernel has the original.
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        environment = {name: value for name, _, value in entries if name}
    try:
        status = subprocess.call(command, env=environment, close_fds=False)
    except OSError as error:
        print(f"error: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 1
    with open(f"{status_file}.draft", "w") as draft:
        draft.write(str(status))
    os.replace(draft.name, status_file)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
