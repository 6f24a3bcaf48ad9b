from pathlib import Path

import pytest

from presmoke.settings.load import load_settings
from presmoke.settings.table import OPTIONS
from presmoke.settings.values import CardChoice
from presmoke.util.errors import PresmokeError
from tests.settings.helpers import cases_of, parse, refusal, settings_of

# The shell script's variable and flag, a value for them, and the setting that results.
LEGACY = [
    ("ASCEND_HOME_DIR", None, "/opt/cann", "ascend_home_dir", Path("/opt/cann")),
    ("ARCH", "--arch", "DAV-3510", "arch", "dav-3510"),
    ("PRESMOKE_ARCH", None, "dav-3510", "arch", "dav-3510"),
    ("MODES", "--modes", "NPU cpu,sim", "modes", ("npu", "cpu", "sim")),
    ("MODE", None, "sim", "modes", ("sim",)),
    ("RUNNER_MODE", "--runner-mode", "case-runner", "runner_mode", "case-runner"),
    ("NPU_CARDS", "--cards", "6 0-2", "cards", CardChoice(ids=(0, 1, 2, 6))),
    ("NPU_CARD_DEV_GLOB", None, "/dev/npu*", "card_dev_glob", "/dev/npu*"),
    ("PRIMARY_CARD", "--primary-card", "0", "primary_card", 0),
    ("RETRY_CARDS", "--retry-cards", "7 6", "retry_cards", (7, 6)),
    ("RETRY_CARDS", None, "5,6,7", "retry_limit", 3),
    ("JOBS", "--jobs", "6", "jobs", 6),
    ("JOBS", "--jobs", "auto", "jobs", None),
    ("MAKE_JOBS", "--make-jobs", "4", "make_jobs", 4),
    ("NPU_SLOTS", "--npu-slots", "2", "npu_slots", 2),
    ("CPU_RUN_SLOTS", "--cpu-run-slots", "9", "cpu_run_slots", 9),
    ("TIMEOUT", "--timeout", "0.5", "timeout", 0.5),
    ("CPU_RUN_TIMEOUT", "--cpu-run-timeout", "30", "cpu_run_timeout", 30),
    ("SCHEDULE", "--schedule", "fixed", "schedule", "fixed"),
    ("SCHEDULE", "--schedule", "default", "schedule", "default"),
    ("SCHEDULE", "--schedule", "build-desc", "schedule", "auto"),
    ("SCHEDULE", "--schedule", "frontload-build-desc", "schedule", "auto"),
    ("SCHEDULE", "--schedule", "npu-idle-min", "schedule", "auto"),
    ("SCHEDULE_FILE", "--schedule-file", "/s.txt", "schedule_file", Path("/s.txt")),
    ("SCHEDULE_REPORT", "--schedule-report", "/r", "schedule_report", Path("/r")),
    ("STRICT_SCHEDULE", "--strict-schedule", True, "strict_schedule", True),
    ("REPORT_FORMAT", "--report-format", "console", "report_format", "console"),
    ("PRESMOKE_WERROR", "--werror", True, "werror", True),
    ("OUT_ROOT", "--results", "/out", "out", Path("/out")),
    ("LOCK_DIR", None, "/lock", "run_lock_path", Path("/lock")),
    ("PRESMOKE_SHARED_STATE_DIR", None, "/state", "state_dir", Path("/state")),
    (None, "--filter", "a, b", "filter", ("a, b",)),
    (None, "--exclude", "a", "exclude", ("a",)),
    (None, "--exact-filter", "a", "exact_filter", ("a",)),
    (None, "--dry-run", True, "dry_run", True),
    (None, "--suggestions-only", True, "suggestions_only", True),
    (None, "--stages", "build", "stages", "build"),
    (None, "--keep-artifacts", True, "keep_artifacts", True),
    (None, "--log-dir", "/logs", "log_dir", Path("/logs")),
    (None, "--export-schedule", "/s.txt", "export_schedule", Path("/s.txt")),
    (None, "--schedule-frontload-count", "3", "schedule_frontload_count", 3),
    (None, "-v", True, "verbose", True),
]


@pytest.mark.parametrize(("variable", "flag", "text", "name", "value"), LEGACY)
def test_the_shell_scripts_variables_and_flags_work(project, variable, flag, text, name, value):
    ways = [settings_of(project, env={variable: "1" if text is True else text})] if variable else []
    ways += [settings_of(project, flag, *([] if text is True else [text]))] if flag else []
    for settings in ways:
        assert getattr(settings, name) == value
        assert len(settings.sources) == 2  # This one, and the project root.


def test_flag_beats_variable_beats_file_beats_preset_beats_default(project):
    assert (settings_of(project).timeout, settings_of(project).with_deps) == (120, True)
    project.runner("add", under="scripts/presmoke/cases")
    assert settings_of(project).with_deps is False
    project.write("presmoke.toml", "timeout = 1\nwith_deps = true")
    assert (settings_of(project).timeout, settings_of(project).with_deps) == (1, True)
    assert settings_of(project, env={"TIMEOUT": " "}).timeout == 1
    assert settings_of(project, env={"TIMEOUT": "2"}).timeout == 2
    settings = settings_of(project, "--no-deps", timeout=3, env={"TIMEOUT": "2"})
    assert (settings.timeout, settings.with_deps) == (3, False)


def test_the_first_of_two_variables_wins(project):
    variables = {"ARCH": "a", "PRESMOKE_ARCH": "b", "MODES": "cpu", "MODE": "sim"}
    settings = settings_of(project, env=variables)
    assert (settings.arch, settings.modes) == ("a", ("cpu",))


def test_a_flag_turns_off_every_switch_that_the_file_turned_on(project):
    switches = [option for option in OPTIONS.values() if option.is_switch]
    project.write("presmoke.toml", "".join(f"{option.name} = true\n" for option in switches))
    on = settings_of(project)
    off = settings_of(project, *(option.flag.replace("--", "--no-") for option in switches))
    assert all(getattr(on, option.name) and not getattr(off, option.name) for option in switches)


def test_a_relative_path_starts_where_it_was_written(project, monkeypatch):
    monkeypatch.chdir(project.host)
    project.write("presmoke.toml", 'history = "h.db"\ntemplate_dir = "~no-such-user/t"')
    settings = settings_of(project, env={"OUT_ROOT": "out"})
    assert (settings.history, settings.out) == (project.root / "h.db", project.host / "out")
    assert settings.template_dir == project.root / "~no-such-user/t"


def test_the_project_is_the_flag_the_variable_here_or_at_last_home(make_project, monkeypatch):
    here, other, home = (make_project(name).root for name in ("here", "other", "home"))
    monkeypatch.chdir(here)

    def root(*arguments, **variables):
        return load_settings(parse(*arguments), variables, str(home)).project_root

    assert root() == home
    (here / "cases").mkdir()
    assert root() == here
    assert root(PRESMOKE_PROJECT_ROOT="../other") == other
    assert root(PROJECT_ROOT=str(home), PRESMOKE_PROJECT_ROOT=str(other)) == home
    assert root("--project-root=.", PROJECT_ROOT=str(other)) == here
    with pytest.raises(PresmokeError, match=r"PROJECT_ROOT: .*/nowhere is not a directory"):
        root(PROJECT_ROOT="nowhere")


def test_instance_types_need_no_quotes_in_the_price_table(project):
    project.write("presmoke.toml", '[price_per_hour]\np4d.24xlarge = 32.5\n"ml.g5.xlarge" = 1')
    assert settings_of(project).price_per_hour == {"p4d.24xlarge": 32.5, "ml.g5.xlarge": 1}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("timout = 3", 'unknown key "timout" (did you mean "timeout"?)'),
        ("max-failures = 3", 'did you mean "max_failures"'),
        ("NPU_CARDS = 3", 'did you mean "cards"'),
        ("no_deps = true", "write with_deps = false"),
        ("timeout = '2m'", "timeout: '2m' is not valid: expected a number of seconds"),
        ("timeout = inf", "above 0 and up to"),
        ("jobs = true", "expected auto or a whole number"),
        ("project_root = '..'", "cannot be set from inside"),
        ("\njobs =\n", "line 2"),
        ("jobs =\xa01", "line 1, column 7): found NO-BREAK SPACE"),
        ("arch = “dav-2201”", "found LEFT DOUBLE QUOTATION MARK"),
        ("[override]\nmatch = '*'", "with two brackets"),
        ("[[override]]\ntimeout = 1", "override 1: needs `match`"),
        ("[[override]]\nmatch = '*'\njobs = 1", "above any [[table]]"),
        (b"\n# \xb2\xe2", "line 2 is not UTF-8"),
        pytest.param("a = " + "[" * 5000, "nested", id="nested"),
    ],
)
def test_a_bad_file_is_named_with_the_place_and_the_cause(project, config, message):
    project.write("presmoke.toml", config)
    assert refusal(project).startswith("presmoke.toml: ") and message in refusal(project)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("RUNNER_MODE", "readme", "withdrawn upstream"),
        ("MODES", "npu,cpuu", 'did you mean "cpu"'),
        ("NPU_CARDS", "3-1", "neither a card id nor a range"),
        ("NPU_CARDS", "virtual:0", "virtual:N"),
        ("ARCH", "dav-2201,dav-3510", "one architecture"),
        ("TIMEOUT", "0", "above 0"),
        ("STRICT_SCHEDULE", "maybe", "true or false"),
    ],
)
def test_a_bad_variable_is_named(project, variable, value, cause):
    message = refusal(project, env={variable: value})
    assert message.startswith(f"{variable}: '{value}' is not valid") and cause in message


def test_from_a_subdirectory_the_project_is_found_and_home_is_not_taken(make_project, monkeypatch):
    project, other, home = (make_project(name) for name in ("project", "other", "home"))
    project.runner("add", under="scripts/presmoke/cases")
    other.write("src/a.c", "")
    other.commit()
    for start, root in [
        (project.root / "scripts/presmoke/cases/add", project.root),
        (project.root / "scripts/presmoke", project.root),
        (other.root / "src", other.root / "src"),
    ]:
        monkeypatch.chdir(start)
        assert load_settings({}, {}, str(home.root)).project_root == root


def test_a_second_file_wins_and_its_tables_come_after(project):
    suite = '[[suite]]\nname = "{}"\nfiles = "*.toml"\nrun = "true"\n'
    override = '[[override]]\nmatch = "*"\ncards = {}\n'
    project.write(
        "presmoke.toml", "timeout = 1\njobs = 1\n" + suite.format("a") + override.format(2)
    )
    second = project.write(
        "ci/night.toml", "timeout = 2\n" + suite.format("b") + override.format(3)
    )
    settings = settings_of(project, env={"PRESMOKE_CONFIG": str(second)})
    assert (settings.timeout, settings.jobs) == (2, 1)
    cards = {case.id: case.cards for case in cases_of(project, config=second).values()}
    assert cards == {"a/presmoke.toml": 3, "b/presmoke.toml": 3}
    assert len(cases_of(project, config=project.root / "presmoke.toml")) == 1
    assert refusal(project, config=project.root / "none.toml").startswith("none.toml: No such file")
