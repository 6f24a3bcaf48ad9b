import ast
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from presmoke.bootstrap import installer
from presmoke.util.errors import PresmokeError
from tests.bootstrap.checkouts import BARE_PYTHON, ROOT, Checkout, finish, offline, seen


@pytest.fixture(scope="module")
def first_starts(tmp_path_factory, wheelhouse):
    """A checkout that was started twice at once, by a user whose pip installs to odd places."""
    checkout = Checkout(tmp_path_factory.mktemp("ready"), wheelhouse).with_probe()
    habits = {"PIP_USER": "1", "PIP_TARGET": "elsewhere", "PYTHONDONTWRITEBYTECODE": "1"}
    starts = [checkout.start(**habits), checkout.start(**habits)]
    return checkout, [finish(start) for start in starts]


@pytest.fixture
def ready(first_starts):
    return first_starts[0]


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def test_two_first_starts_at_once_install_once_and_say_so_on_stderr(first_starts):
    checkout, results = first_starts
    assert [seen(result)["prefix"] for result in results] == [str(checkout.path / ".venv")] * 2
    assert sum(result.stderr.count("presmoke: setting up") for result in results) == 1
    assert not (checkout.scratch / "elsewhere").exists()


def test_bytecode_is_compiled_ahead(ready):
    assert list(ready.path.glob("presmoke/util/__pycache__/bundle.*.pyc"))
    assert list(ready.path.glob(".venv/lib/*/site-packages/pathspec/__pycache__/util.*.pyc"))


def test_a_later_start_is_a_silent_exec_with_the_arguments_and_the_exit_code(ready):
    process = ready.start("--filter", "a b", "", "矩阵")
    result = finish(process)
    assert result.stderr == ""
    assert seen(result)["pid"] == process.pid
    assert seen(result)["argv"] == ["--filter", "a b", "", "矩阵"]
    assert seen(result)["home"] == str(ready.path)
    assert ready.run("fail").returncode == 7


def test_a_later_start_does_not_load_the_installer(ready):
    imports = ready.run(PYTHONPROFILEIMPORTTIME="1").stderr
    assert "presmoke.bootstrap.launcher" in imports
    assert "subprocess" not in imports


def test_the_environment_arrives_unchanged_in_the_c_locale(ready):
    variables = {"LANG": "C", "PYTHONPATH": "/opt/cann", "ODD": "a=b\nc", "EMPTY": ""}
    assert seen(ready.run(**variables))["environment"] == {**offline(ready.scratch), **variables}


def test_another_package_named_presmoke_does_not_shadow_ours(ready, tmp_path):
    (tmp_path / "presmoke").mkdir()
    (tmp_path / "presmoke/__init__.py").write_text("raise SystemExit('the wrong presmoke')")
    result = ready.run(cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert seen(result)["file"] == str(ready.path / "presmoke/cli/__init__.py")


def test_a_link_to_the_script_finds_the_checkout(ready, tmp_path):
    (tmp_path / "smoke").symlink_to(ready.path / "run_presmoke.py")
    result = subprocess.run([BARE_PYTHON, tmp_path / "smoke"], capture_output=True)
    assert seen(result)["home"] == str(ready.path)


def test_an_extra_is_installed_on_first_use_and_again_if_that_was_cut_short(ready):
    starts = [ready.start("require", "upload"), ready.start("require", "upload")]
    results = [finish(start) for start in starts]
    assert all(seen(result) for result in results)
    assert sum(result.stderr.count('installing the "upload" extra') for result in results) == 1
    assert ready.run("require", "upload").stderr == ""

    [module] = ready.path.glob(".venv/lib/*/site-packages/obstore/__init__.py")
    module.write_text("half a (")
    (ready.path / ".venv/presmoke.upload.unfinished").touch()
    assert seen(ready.run("require", "upload"))


def test_an_interrupted_install_is_made_again(tmp_path, wheelhouse):
    checkout = Checkout(tmp_path, wheelhouse).with_probe()

    def installing():
        return any(checkout.path.glob(".venv/lib/*/site-packages/*"))

    terminated = checkout.start()
    wait_for(installing, terminated)
    pips = psutil.Process(terminated.pid).children()
    terminated.terminate()
    result = finish(terminated)
    assert result.returncode == 128 + signal.SIGTERM and "Traceback" not in result.stderr
    assert not psutil.wait_procs(pips, timeout=30)[1]

    # After SIGKILL, pip goes on alone; the next start has to wait for it.
    killed = checkout.start()
    wait_for(lambda: not installing(), killed)
    wait_for(installing, killed)
    killed.kill()
    assert seen(checkout.run())["prefix"] == str(checkout.path / ".venv")
    assert finish(killed).returncode == -signal.SIGKILL


def test_a_foreign_venv_is_left_alone_and_ours_follows_the_pins_and_a_move(tmp_path, wheelhouse):
    checkout = Checkout(tmp_path, wheelhouse).with_probe()
    (checkout.path / ".venv").mkdir()
    (checkout.path / ".venv/pyvenv.cfg").write_text("mine")
    assert seen(checkout.run())["prefix"] == str(checkout.path / ".venv-presmoke")
    assert checkout.run().stderr == ""

    (checkout.path / "presmoke/pins/runtime.txt").write_text("iniconfig\n")
    assert "presmoke: updating" in checkout.run().stderr
    assert list(checkout.path.glob(".venv-presmoke/lib/*/site-packages/iniconfig"))

    checkout.path = checkout.path.rename(tmp_path / "冒烟 it's $HOME #1")
    for locale in ("C", "C.UTF-8"):
        assert seen(checkout.run(LC_ALL=locale))["file"].startswith(str(checkout.path))
    assert [file.read_text() for file in (checkout.path / ".venv").iterdir()] == ["mine"]


def test_a_read_only_checkout_uses_the_cache(tmp_path, wheelhouse):
    checkout = Checkout(tmp_path, wheelhouse).with_probe()
    before = set(checkout.path.rglob("*"))
    # Without this capability, root too is bound by permissions.
    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", checkout.path], check=True)
    try:
        prefix = Path(seen(checkout.run(through=bound))["prefix"])
        assert checkout.run(through=bound).stderr == ""
    finally:
        subprocess.run(["chmod", "-R", "u+w", checkout.path], check=True)
    assert prefix.parent == tmp_path / ".cache/presmoke"
    assert list(prefix.glob("bytecode/**/presmoke/cli/*.pyc"))
    assert set(checkout.path.rglob("*")) == before


def test_a_failed_install_points_to_the_wheelhouse_recipe(tmp_path):
    result = Checkout(tmp_path).run()
    assert (result.returncode, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr
    message = result.stderr.splitlines()[-1]
    assert (
        message.startswith("error: ") and "wheelhouse" in message and "docs/install.md" in message
    )


def test_without_ensurepip_another_pip_is_borrowed(tmp_path, wheelhouse, monkeypatch):
    monkeypatch.setattr(installer.sysconfig, "get_path", lambda _: str(tmp_path))
    monkeypatch.setattr(installer.sysconfig, "get_config_var", lambda _: str(tmp_path))
    subprocess.run([BARE_PYTHON, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    without_pip = str(tmp_path / "bare/bin/python")

    def runs(pip):
        return subprocess.check_output([without_pip, "-I", pip, "--version"]).startswith(b"pip ")

    monkeypatch.setattr(installer, "WHEELHOUSE", wheelhouse)
    assert runs(installer._borrow_pip(without_pip))
    monkeypatch.setattr(installer, "WHEELHOUSE", tmp_path / "none")
    assert runs(installer._borrow_pip(sys.executable))
    with pytest.raises(PresmokeError, match="apt install python3-venv"):
        installer._borrow_pip(without_pip)


def test_an_old_python_gets_a_clear_message():
    script = ROOT / "run_presmoke.py"
    ast.parse(script.read_text(), feature_version=(3, 4))
    as_old = f"import sys; sys.version_info = (3, 9, 18); exec(open({str(script)!r}).read())"
    result = subprocess.run([BARE_PYTHON, "-c", as_old], capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("error: presmoke needs Python 3.10 or newer")
