"""Settings and selections made in this process, from what a user would type."""

import argparse

from hypothesis import settings as hypothesis_settings

from presmoke.run.selection import select_cases
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.util.errors import PresmokeError
from tests.support.project import to_flags

seeded = hypothesis_settings(derandomize=True, database=None, deadline=None, max_examples=60)


def parse(*arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    add_flags(parser)
    return vars(parser.parse_args(arguments))


def settings_of(project, *arguments, env=None, **options):
    flags = parse(f"--project-root={project.root}", *arguments, *to_flags(options))
    return load_settings(flags, env or {})


def selection(project, *arguments, **options):
    return select_cases(settings_of(project, *arguments, **options))


def cases_of(project, *arguments, **options):
    return {case.id: case for case in selection(project, *arguments, **options).cases}


def ids_of(project, *arguments, **options):
    return list(cases_of(project, *arguments, **options))


def refusal(project, *arguments, **options):
    """The message with which the settings or the selection are refused."""
    try:
        selection(project, *arguments, **options)
    except PresmokeError as error:
        return str(error).replace(f"{project.root}/", "")
    raise AssertionError("nothing was refused")
