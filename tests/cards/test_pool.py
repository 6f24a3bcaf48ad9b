"""Which cards a run uses."""

import json
import shutil
from pathlib import Path

import pytest

from presmoke.cloud.detect import describe_environment
from presmoke.host.cpus import usable_cpus
from tests.support.npu_smi import install_device_files, install_npu_smi
from tests.support.project import wait_until

NOTE_CARD = 'echo "$ASCEND_RT_VISIBLE_DEVICES" >> "$NOTES/cards"'


def pool(run):
    return [card.id for card in run.report.cards if card.state == "ok"]


@pytest.fixture
def host(project):
    """Four cards, whose NPU ids are not their logic ids."""
    install_npu_smi(project, [0, 1, 3, 4])
    project.case("a", run=NOTE_CARD)
    return project


def test_auto_takes_every_card_and_keeps_snapshots_from_before_and_after(host):
    run = host.run(cards=None).assert_all_agree(0)
    assert pool(run) == [0, 1, 2, 3] and not run.report.virtual
    meta = run.read("full_card0/meta.txt")
    for moment in ("before", "after"):
        assert "910B3" in meta.split(f"npu_smi_{moment}_")[1]
    assert len(host.noted("npu-smi.calls")) == 3


def test_an_inherited_list_of_visible_devices_limits_the_pool(host):
    host.cases(6, run=NOTE_CARD)
    assert pool(host.run(cards=None, env={"ASCEND_RT_VISIBLE_DEVICES": "2,3"})) == [2, 3]
    assert set(host.noted("cards")) == {"2", "3"}
    assert host.run(cards=None, env={"ASCEND_RT_VISIBLE_DEVICES": ""}).code == 2


def test_a_case_of_two_cards_sees_them_in_ascending_order(project):
    project.case("a", run=NOTE_CARD, cards=2)
    project.run(cards="10,2").assert_all_agree(0)
    assert project.noted("cards") == ["2,10"]


def test_npu_ids_copied_into_cards_are_refused_with_the_mapping(host):
    run = host.run(cards="0,1,3,4")
    assert run.code == 2
    assert "no card 4" in run.stderr and "3 (NPU 4 chip 0)" in run.stderr


def test_a_primary_card_is_the_whole_pool_and_the_unused_are_named(host):
    run = host.run(cards=None, env={"PRIMARY_CARD": 2})
    assert pool(run) == [2]
    assert "cards 0, 1 and 3 unused; NPU_CARDS=auto" in run.stderr
    assert len(pool(host.run(cards=None, env={"PRIMARY_CARD": 2, "NPU_CARDS": "auto"}))) == 4


def test_device_files_give_logic_ids_by_rank_where_there_is_no_npu_smi(project):
    (project.host / "dev").mkdir()
    for name in ("davinci3", "davinci10", "davinci4", "davinci_manager"):
        (project.host / "dev" / name).touch()
    project.case("a")
    assert pool(project.run(cards=None)) == [0, 1, 2]


def test_with_no_sign_of_a_card_one_must_be_named_unless_none_is_needed(project):
    project.case("a", build="true")
    run = project.run(cards=None)
    assert run.code == 2 and "found no card" in run.stderr and "--cards virtual:4" in run.stderr
    assert pool(project.run(cards=None, env={"PRIMARY_CARD": 3}).assert_all_agree(0)) == [3]
    project.run(cards=None, stages="build").assert_all_agree(0)


def test_in_ci_only_presmokes_own_checkout_falls_back_on_virtual_cards(project):
    project.write("presmoke.toml", 'fallback_cards = "virtual:4"\n')
    project.case("a")
    run = project.run(cards=None, env={"CI": "true"})
    assert run.code == 2 and "--cards virtual:4" in run.stderr
    project.run(cards=None, env={"CI": "false"}).assert_all_agree(0)
    project.write("pyproject.toml", (Path(__file__).parents[2] / "pyproject.toml").read_text())
    project.run(cards=None, env={"CI": "true"}).assert_all_agree(0)


def test_an_arch_that_the_chip_cannot_run_can_only_be_built(host):
    host.case("a", build="true")
    run = host.run(cards=None, arch="dav-3510")
    assert run.code == 2 and "910B3, which runs dav-2201" in run.stderr
    host.run(cards=None, arch="dav-3510", stages="build").assert_all_agree(0)
    host.run(cards=None, arch="dav-3510", modes="cpu").assert_all_agree(0)


@pytest.mark.parametrize(
    ("files", "granted", "more", "usable"),
    [
        (range(8), "4,5", {}, [4, 5]),
        ([2, 3, 4, 5], "Ascend910-4, Ascend910-5", {}, [2, 3]),
        (range(8), "0,4-6", {"ASCEND_RT_VISIBLE_DEVICES": "5,6,7"}, [5, 6]),
        ([4, 5], "4,5", {}, [0, 1]),
        ([0, 1], "1,2", {}, [0, 1]),
        ([0, 1], "all", {}, [0, 1]),
        ([0, 1], "void", {}, []),
        ([0, 1], "1;2", {}, []),
        ([4, 5], "1", {"ASCEND_RT_VISIBLE_DEVICES": "1", "PRESMOKE_LEASED_CARDS": "1"}, [1]),
    ],
)
def test_a_container_uses_only_the_cards_that_it_was_granted(project, files, granted, more, usable):
    install_device_files(project, files)
    shown = project.command("cards", "--json", env={"ASCEND_VISIBLE_DEVICES": granted, **more})
    assert [card["id"] for card in json.loads(shown.stdout)["cards"] if card["usable"]] == usable


def test_a_card_whose_note_is_damaged_stays_out_until_it_is_enabled(project):
    project.case("a")
    project.command("cards", "disable", "0", cards="virtual:5")
    notes = [project.host / "card-locks" / f"virtual-{card}.note" for card in range(4)]
    whole = notes[0].read_bytes()
    for note, data in zip(notes, (whole[:20], b"", b"\xff\0", b'{"format":1}'), strict=True):
        note.write_bytes(data)
    run = project.run(cards="virtual:5").assert_all_agree(0)
    assert pool(run) == [4] and all(str(note) in run.stderr for note in notes)
    project.command("cards", "enable", "1", cards="virtual:5")
    assert pool(project.run(cards="virtual:5")) == [1, 4]


def test_a_card_stays_disabled_when_the_lock_directory_is_removed(project):
    project.case("a")
    for action, usable in (("disable", [1]), ("enable", [0, 1])):
        project.command("cards", action, "0", cards="virtual:2")
        shutil.rmtree(project.host / "card-locks")
        assert pool(project.run()) == usable


def test_sick_cards_are_left_out_and_ailing_ones_come_last(host):
    install_npu_smi(host, [0, 1, 2], health={0: "Critical", 1: "Alarm"})
    host.case("three", cards=3)
    host.case("four", cards=4)
    run = host.run(cards=None).assert_all_agree(1)
    assert (pool(run), host.noted("cards")) == ([1, 2], ["2"])
    assert (run["three"].status, run["three"].reason) == ("FAIL", "needs 3 cards")
    assert (run["four"].status, run["four"].reason) == ("SKIP", "needs 4 cards")
    assert pool(host.run(cards=None, exclude_health="Critical,Alarm")) == [2]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("trap '' TERM; sleep 300", "no answer within 0.5 s"),
        ("echo 'dcmi module initialize failed. ret is -8005'", "ret is -8005"),
    ],
)
def test_a_broken_npu_smi_is_a_warning(project, script, said):
    project.program("npu-smi", f'echo >> "$NOTES/calls"; {script}')
    project.case("a")
    run = project.run(cards="0,1", npu_smi_timeout=0.5).assert_all_agree(0)
    assert said in run.stderr
    assert len(project.noted("calls")) == 1 or "sleep" not in script


def test_an_npu_smi_that_starts_to_hang_loses_no_result(host):
    host.case("a", run=f"echo 'sleep 300' > {host.bin}/npu-smi; sed -i '1i#!/bin/sh' {host.bin}/*")
    run = host.run(cards=None, npu_smi_timeout=2).assert_all_agree(0)
    assert "no answer" in run.report.warnings[-1]


def test_a_disabled_card_is_out_of_every_run_until_it_is_enabled(host):
    assert host.command("cards", "disable", "1").code == 0
    shown = json.loads(host.command("cards", "--json").stdout)["cards"]
    assert [card["usable"] for card in shown] == [True, False, True, True]
    assert "disabled by" in host.command("cards").stdout
    assert pool(host.run(cards=None)) == [0, 2, 3]
    assert host.run(cards="1").code == 2
    assert host.command("cards", "enable", "1").code == 0
    assert pool(host.run(cards=None)) == [0, 1, 2, 3]
    assert host.command("cards", "disable", "4").code == 2


def test_disabling_a_card_reaches_a_run_that_is_under_way(project):
    project.case("a", run=f'{NOTE_CARD}; until [ -e "$NOTES/go" ]; do sleep 0.05; done')
    project.cases(4, run=NOTE_CARD, needs=["a"])
    run = project.start()
    wait_until(lambda: project.noted("cards"))
    project.command("cards", "disable", "1")
    (project.notes / "go").touch()
    assert pool(run.wait().assert_all_agree(0)) == [0]
    assert set(project.noted("cards")) == {"0"}


def test_modes_without_a_card_need_none(project):
    install_npu_smi(project, [])
    project.case("a")
    run = project.run(cards=None, modes="cpu,sim").assert_all_agree(0)
    assert [result.attempts[0].cards for result in run.report.results] == [[], []]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/ci/job", {"ci/cpu.max": "50000 100000", "ci/job/cpu.max": "max 100000"}),
        (
            "4:cpu,cpuacct:/ci",
            {"cpu,cpuacct/cpu.cfs_quota_us": "90", "cpu,cpuacct/cpu.cfs_period_us": "100"},
        ),
    ],
)
def test_a_cgroup_quota_limits_the_cpus(project, monkeypatch, membership, files):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(192))
    project.write("proc/self/cgroup", membership)
    assert usable_cpus(project.root) == 192
    for name, text in files.items():
        project.write(f"sys/fs/cgroup/{name}", text)
    assert usable_cpus(project.root) == 1
    assert describe_environment({}, ask_metadata=False, root=project.root).cpu_limit in (0.5, 0.9)
