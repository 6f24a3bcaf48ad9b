import pytest
import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from presmoke.bootstrap import extras, installer, venvs
from presmoke.util.errors import PresmokeError
from tests.bootstrap.checkouts import ROOT, download_wheels

PROJECT = tomli.loads((ROOT / "pyproject.toml").read_text())
OPTIONAL = PROJECT["project"]["optional-dependencies"]
USERS_PINS = ("build", "runtime", *OPTIONAL)


def lines(file):
    text = (ROOT / "presmoke/pins" / file).read_text()
    return [line for line in text.splitlines() if not line.startswith("#")]


def pinned(*names):
    """Each package's name with its one exact version."""
    pins = (line.split()[0].split("==") for name in names for line in lines(f"{name}.txt"))
    return {(package, version) for package, version in pins}


DECLARED = {
    "build": PROJECT["build-system"]["requires"] + lines("build.in"),
    "runtime": PROJECT["project"]["dependencies"],
    "dev": lines("dev.in"),
    **OPTIONAL,
}


@pytest.mark.parametrize("name", DECLARED)
def test_the_pins_satisfy_what_is_declared(name):
    versions = dict(pinned(name, "runtime"))
    for requirement in map(Requirement, DECLARED[name]):
        version = versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, "run presmoke/pins/update.sh"


def test_the_tests_run_on_the_versions_that_users_get():
    assert pinned(*USERS_PINS) <= pinned("dev")


def test_the_recipe_finds_an_aarch64_wheel_for_every_pin(tmp_path):
    wheels = download_wheels(tmp_path, "3.10", "aarch64").iterdir()
    parsed = [parse_wheel_filename(wheel.name) for wheel in wheels]
    assert {(name, str(version)) for name, version, _, _ in parsed} == pinned(*USERS_PINS)
    platforms = {tag.platform for *_, tags in parsed for tag in tags}
    assert all(platform.endswith(("any", "aarch64")) for platform in platforms)


def test_every_extra_can_be_installed_on_demand():
    assert set(OPTIONAL) == set(extras.MODULES) == set(venvs.EXTRAS)


def test_outside_a_managed_environment_a_missing_extra_gives_the_pip_command(monkeypatch):
    monkeypatch.setattr(installer, "is_managed", lambda _: False)
    monkeypatch.setitem(extras.MODULES, "otlp", ("json",))
    extras.require("otlp")
    monkeypatch.setitem(extras.MODULES, "otlp", ("json", "no_such_package.proto"))
    with pytest.raises(PresmokeError, match=r"-m pip install 'presmoke\[otlp\]'"):
        extras.require("otlp")
