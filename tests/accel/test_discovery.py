"""What presmoke finds out about a host: CANN, physical ids, and who else uses the cards."""

import asyncio

import pytest

from presmoke.accel.ascend import cann
from presmoke.accel.ascend.chips import joins_only_blocks
from presmoke.cards import memory, monitor
from presmoke.host.discover_host import discover_host
from presmoke.keeper.client import Keepers
from presmoke.settings.load import load_settings
from tests.support.acl import install_cann
from tests.support.npu_smi import OWNED, info_table, install_device_files, install_npu_smi

MAP_OF_950 = """\
\tNPU ID      Slot ID      Chip ID      Chip Phy-ID      Chip Name
\t0           7            0            2                Ascend950DT
\t2           3            0            4                Ascend950DT
"""


@pytest.fixture(scope="module")
def keepers():
    with Keepers() as started:
        yield started


@pytest.fixture
def discover(project, keepers, monkeypatch):
    monkeypatch.setattr(cann, "SYSTEM_ROOT", project.host / "system")

    def look(env=None, **flags):
        environ = {**project.env, "PRIMARY_CARD": "0", "NPU_CARDS": "auto", **(env or {})}
        settings = load_settings({"project_root": str(project.root), **flags}, environ)
        return discover_host(keepers, settings, environ, True)

    return look


def info_of(found):
    return found.host_info("host", load_settings({}, {}), slots=None)


def write_script(project, name):
    script = project.host / name
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(f"export ASCEND_HOME_PATH={name}\n")


def test_cann_is_found_in_each_usual_place_and_the_better_place_wins(project, discover):
    for name in [
        "home/Ascend/ascend-toolkit/latest/bin/setenv.bash",
        "home/Ascend/ascend-toolkit/set_env.sh",
        "home/Ascend/cann/set_env.sh",
        "system/ascend-toolkit/set_env.sh",
        "system/cann/set_env.sh",
        "cann/bin/setenv.bash",
        "cann/set_env.sh",
    ]:
        write_script(project, name)
        assert discover().environ["ASCEND_HOME_PATH"] == name


def test_a_discovered_cann_does_not_replace_the_one_that_the_user_set_up(project, discover):
    write_script(project, "home/Ascend/cann/set_env.sh")
    assert discover({"ASCEND_HOME_PATH": "/mine"}).environ["ASCEND_HOME_PATH"] == "/mine"
    (project.host / "home/.bash_profile").write_text("export ASCEND_HOME_PATH=/profile\n")
    assert discover().environ["ASCEND_HOME_PATH"] == "/profile"


def test_real_cards_without_cann_get_a_warning_and_with_it_a_probe(project, discover):
    install_npu_smi(project, [0, 1])
    project.case("a")
    run = project.run(cards=None)
    assert "found no CANN" in run.stderr and "found no CANN" in run.report.warnings[0]
    assert discover().probe is None
    assert discover(cards="virtual:1", probe="./check 1").probe[1:] == ("-c", "./check 1")
    assert not discover(cards="virtual:2").pool.warnings
    install_cann(project.host / "home/Ascend/cann")
    found = discover()
    assert found.probe and not found.pool.warnings
    assert discover(probe="none").probe is None and discover(cards="virtual:1").probe is None


def test_the_drivers_version_is_read_where_the_installer_moved_it(project):
    project.write("elsewhere/driver/version.info", "package_version=1\r\nVersion=25.2.0 \r\n")
    info = project.write("install.info", f"Driver_Install_Path_Param={project.root}/elsewhere\n")
    assert cann.driver_version(info) == "25.2.0"


def test_physical_ids_come_from_the_device_files_or_from_npu_smi(project, discover):
    def ids():
        return [(card.id, card.physical_id) for card in discover().pool.cards]

    install_npu_smi(project, [0, 2])
    assert ids() == [(0, None), (1, None)]
    install_device_files(project, [6, 10])
    assert ids() == [(0, 6), (1, 10)]
    (project.notes / "npu-smi.map").write_text(MAP_OF_950)
    assert ids() == [(0, 2), (2, 4)]


def test_only_910a_and_910c_are_held_to_blocks(project, discover):
    held = ["910A", "910ProB", "910B", "Ascend 910PremiumA", "Ascend910", "Ascend910_9391"]
    free = ["910B3", "910B2C", "310P3", "Ascend950PR", None]
    assert [name for name in held + free if joins_only_blocks(name)] == held
    install_npu_smi(project, [0, 1])
    assert not info_of(discover()).only_blocks
    install_npu_smi(project, [0, 1], name="Ascend910")
    assert info_of(discover()).only_blocks


def test_a_card_that_another_container_owns_is_reported_as_such(project, discover):
    project.program("npu-smi", f"echo '{OWNED}'")
    found = discover(cards="0,1")
    assert info_of(found).npu_smi_error.startswith(OWNED)
    assert "another container owns a card" in found.pool.warnings[0]
    assert "another container owns a card" in project.command("cards").stderr
    assert info_of(discover(cards="virtual:2")).npu_smi_error is None


def test_npu_smi_never_sees_the_list_of_visible_devices(project, discover):
    project.program("npu-smi", 'echo "${ASCEND_RT_VISIBLE_DEVICES-unset}" >> "$NOTES/seen"')
    discover({"ASCEND_RT_VISIBLE_DEVICES": "1"})
    assert set(project.noted("seen")) == {"unset"}


def test_memory_that_stays_in_use_is_another_programs(project, discover, monkeypatch):
    monkeypatch.setattr(memory, "SHORTEST_COOLING_S", 0)
    monkeypatch.setattr(memory, "LONGEST_COOLING_S", 0.3)
    install_npu_smi(project, [0, 1, 2])
    found = discover()
    watcher = monitor.Monitor("host", found, lambda reply: None)
    # Card 0 is being freed, call by call. Card 1 stays full, and so does card 2, which is not ours.
    for call, used in enumerate([60000, 30000, 10000, 3000]):
        table = info_table([0, 1, 2], memory={0: used, 1: 50000, 2: 50000})
        (project.notes / f"table{call}").write_text(table)
    project.program("npu-smi", 'set -- "$NOTES"/table*; cat "$1"; [ $# = 1 ] || rm "$1"')
    filled = asyncio.run(watcher.memory.look("case", [0, 1], says_so=True))
    assert filled.hints[-1] == "Another program holds 50000 of 65536 MB on card 1."
    assert not filled.came_free and not any("card 2" in hint for hint in filled.hints)
