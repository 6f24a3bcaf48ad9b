"""presmoke doctor, on a host of stand-ins."""

import json
import signal

from presmoke.accel.ascend.checks import check_device_files
from presmoke.accel.base import Survey
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.ports import Ports
from presmoke.doctor.sharing import check_ports
from tests.support.acl import acting, install_cann
from tests.support.npu_smi import OWNED, install_device_files, install_npu_smi
from tests.support.project import Run, wait_until


def doctor(project, code, **options):
    """The checks by name."""
    done = project.command("doctor", "--json", **options)
    assert done.code == code, done
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in checks.values())
    return checks


def having(status, checks):
    # Whether these tests run in a container is not theirs to choose.
    names = {name for name, check in checks.items() if check["status"] == status}
    return names - {"container sharing"}


def equip(project, count, **cann):
    install_npu_smi(project, range(count))
    install_device_files(project, range(count))
    install_cann(project.host / "cann", **cann)


def test_a_sound_host_passes_every_check(project):
    equip(project, 2)
    checks = doctor(project, 0)
    assert not having("warn", checks) and not having("fail", checks)
    assert "8.5.0" in checks["CANN"]["detail"] and "24.1.0" in checks["driver"]["detail"]
    assert "added 65536 pairs" in checks["probe of card 1"]["detail"]


def test_each_card_gets_its_own_answer(project):
    cards = [
        ("sound", "ok", "correctly"),
        ("hangs", "fail", "507046"),
        ("miscomputes", "fail", "the sum is wrong"),
        ("busy", "warn", "the card is busy"),
        ("owned", "warn", "held by another container"),
        ("lacks_kernels", "warn", "only the copy was tested"),
    ]
    equip(project, len(cards))
    env = acting({card: behaviour for card, (behaviour, _, _) in enumerate(cards)})
    checks = doctor(project, 1, env=env)
    for card, (_, status, said) in enumerate(cards):
        check = checks[f"probe of card {card}"]
        assert check["status"] == status and said in check["detail"], check
    assert "presmoke cards disable 2" in checks["probe of card 2"]["fix"]


def test_a_probe_that_never_returns_is_ended(project):
    equip(project, 1, old=True)
    checks = doctor(project, 1, env=acting({0: "hangs"}), probe_timeout=0.5)
    assert "no answer within 0.5 s" in checks["probe of card 0"]["detail"]


def test_when_every_card_fails_the_host_is_suspected(project):
    equip(project, 2)
    done = project.command("doctor", env={"STAND_IN_CARD": "dead"})
    assert done.code == 1 and "507033: device start failed" in done.stdout
    assert "fix: Every card fails" in done.stdout and "disable" not in done.stdout


def test_a_host_without_hardware_fails_unless_its_cards_are_virtual(project):
    assert having("fail", doctor(project, 1)) == {"driver", "device files", "CANN", "cards"}
    project.write("check.sh", '[ "$ASCEND_RT_VISIBLE_DEVICES" = 0 ]')
    checks = doctor(
        project, 1, cards="virtual:2", probe="bash check.sh", env={"MASTER_PORT": 29500}
    )
    assert "MASTER_PORT" in checks["ports"]["detail"] and "ports" in having("warn", checks)
    assert having("fail", checks) == {"probe of card 1"}


def test_the_probe_gets_the_variables_that_it_gets_in_a_run(project):
    probe = '[ -n "$MASTER_PORT" ] && [ -n "$PRESMOKE_HOST" ]'
    assert doctor(project, 0, cards="virtual:1", probe=probe)["probe of card 0"]["status"] == "ok"


def test_one_problem_does_not_hide_the_others(project):
    project.program("npu-smi", f"echo '{OWNED}'")
    install_device_files(project, [0])
    (project.host / "home/.bash_profile").write_text("export ASCEND_RT_VISIBLE_DEVICES=0\n")
    (project.host / "card-locks").write_text("a file")
    checks = doctor(project, 1)
    assert having("fail", checks) == {"login shell", "npu-smi", "CANN", "lock directory"}
    assert checks["container sharing"]["status"] == "fail"


def test_a_device_file_that_may_not_be_opened_names_its_group(project, monkeypatch):
    files = [project.write(f"dev/{name}", "") for name in ("davinci0", "davinci_manager")]
    # Root may open any file, so its mode cannot show this.
    monkeypatch.setattr("os.access", lambda file, mode: file != files[1])
    check = check_device_files(Survey(tool=None, device_files={0: files[0]}), "dev/davinci[0-9]*")
    assert check.status == "fail" and check.detail.endswith("davinci_manager")
    assert f"usermod -aG {files[1].group()} " in check.fix


def test_no_free_ports_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(Ports, "are_free", lambda ports: False)
    assert check_ports(LockDir(tmp_path), {}).status == "fail"


def test_a_leased_card_is_left_alone_and_an_interrupt_ends_the_probe(project):
    hang = 'echo "$ASCEND_RT_VISIBLE_DEVICES" >> "$NOTES/probed"; sleep 300'
    first = Run(project, ["doctor", "--cards=virtual:1", f"--probe={hang}"], None, None, None)
    wait_until(lambda: project.noted("probed"))
    checks = doctor(project, 0, cards="virtual:2", probe="true")
    assert f"leased to pid {first.process.pid}" in checks["probe of card 0"]["detail"]
    assert checks["probe of card 1"]["status"] == "ok"
    first.process.send_signal(signal.SIGINT)
    assert first.wait().code == 130 and not project.survivors()


def test_the_bundle_has_the_raw_outputs_and_no_values(project):
    install_npu_smi(project, [0, 4], health={4: "Alarm"})
    (project.host / "home/.bash_profile").write_text("export FROM_PROFILE=swordfish\n")
    secrets = {"TOKEN": "hunter2-secret", "KEY": "first-secret\nsecond-secret"}
    project.command("doctor", bundle="bundle.txt", probe="env; false", env=secrets)
    bundle = project.read("bundle.txt")
    for part in ("3000/ 65536", "Chip Logic ID", "info -t health -i 4", "TOKEN=${TOKEN}"):
        assert part in bundle
    for value in ("secret", "swordfish", project.env["HOME"]):
        assert value not in bundle
