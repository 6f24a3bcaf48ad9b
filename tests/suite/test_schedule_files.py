import pytest

from presmoke.run.ordering import order_without_a_host
from presmoke.run.selection import select_cases
from presmoke.util.errors import PresmokeError
from tests.settings.helpers import settings_of

USUAL = "scripts/presmoke/schedules/dav-2201_npu.txt"


@pytest.fixture
def order(project):
    for case_id in ("a", "b", "c#1", "d"):
        project.case(case_id)

    def ordered(**options):
        settings = settings_of(project, **options)
        cases = order_without_a_host(settings, select_cases(settings)).cases
        return " ".join(dict.fromkeys(case.id for case in cases))

    return ordered


def test_listed_cases_go_first_however_the_file_was_saved(project, order):
    project.write(USUAL, "\ufeff# longest first\r\n d # slow\r\n\r\nstale\r\nc#1\r\nd\r\n")
    assert order() == order(schedule="fixed") == "d c#1 a b"
    assert order(schedule="default") == order(schedule="fixed", modes="cpu") == "a b c#1 d"
    assert order(modes="cpu", schedule_file=project.write("own.txt", "b")) == "b a c#1 d"
    with pytest.raises(PresmokeError, match=r"none\.txt: No such file"):
        order(schedule_file=project.root / "none.txt")


def test_a_strict_schedule_names_each_problem_in_a_full_run(project, order):
    project.write(USUAL, "d\nstale\nc#1\nd\nb\n")
    problems = "line 2: stale is stale; line 4: d is repeated; a is missing$"
    with pytest.raises(PresmokeError, match=problems):
        order(env={"STRICT_SCHEDULE": "1"})
    assert order(strict_schedule=True, exclude="b") == "d c#1 a"


def test_a_strict_schedule_covers_all_shards_and_only_its_own_mode(project, order):
    project.case("cpu_only", modes=["cpu"])
    project.write(USUAL, "d\nc#1\nb\na\n")
    assert order(strict_schedule=True, modes="npu,cpu") == "d c#1 b a cpu_only"
    assert len(order(strict_schedule=True, shard="1/2").split()) == 2


def test_an_exported_schedule_is_the_order_in_which_a_run_builds(project, order):
    project.write(USUAL, "c#1\nb\n")
    exported = project.root / "new/order.txt"
    order(export_schedule=exported)
    (project.root / USUAL).unlink()
    run = project.run(schedule_file=exported, strict_schedule=True, jobs=1, cards="virtual:1")
    started = [event["case"] for event in run.assert_all_agree(0).events("stage_started")]
    assert list(dict.fromkeys(started)) == ["c#1", "b", "a", "d"]
