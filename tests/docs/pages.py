"""Read the manual's pages, and replay the console sessions that they show."""

import re
import subprocess

from tests.support.project import PATIENCE_S
from tests.support.samples import CHECKOUT

PAGES = [*CHECKOUT.glob("*.md"), CHECKOUT / "cases/README.md", *CHECKOUT.glob("docs/*.md")]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the text of each code block."""
    return FENCE.findall((CHECKOUT / page).read_text())


def commands(session):
    """Each command of a `console` block, with the lines of output that it shows."""
    for text in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *lines = text.splitlines()
        yield command, [line for line in lines if line != "..."]


def shell(project, command, cwd=None, **env):
    return subprocess.run(
        ["bash", "-ec", command],
        cwd=cwd or project.root,
        env={**project.env, **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_S,
    )


def outline(line):
    """The line without what differs between runs: times, hashes, cards, users and victims."""
    line = re.sub(r"\[ *[\d.]+s\] \(.*?\)|duration=\S+|\b[0-9a-f]{40}\b|(?<=card )\d", "", line)
    line = re.sub(r"(?<=disabled by ).*?(?=:)", "", line)
    return re.sub(r"^ +[\w/]+\S*(?=: timed out)|(?<=it failed ).*(?=, which)", "", line)


def replay(project, session):
    """Run a `console` block, and check that the output has the lines that it shows."""
    codes = []
    for command, shown in commands(session):
        done = shell(project, command)
        printed = set(map(outline, done.stdout.splitlines()))
        missing = [line for line in shown if outline(line) not in printed]
        assert not missing, f"$ {command}\n{done.stdout}"
        codes.append(done.returncode)
    return codes


def follow(project, page):
    """Do as the page says, and return the exit codes. TOML is appended to presmoke.toml."""
    codes = []
    for language, text in blocks(page):
        if language == "console":
            codes += replay(project, text)
        elif language == "toml":
            project.write("presmoke.toml", f"{project.read('presmoke.toml')}\n{text}")
    return codes
