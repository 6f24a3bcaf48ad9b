import os
import shutil

import pytest

from presmoke.cli import init, main
from presmoke.util.bundle import bundled


@pytest.fixture(autouse=True)
def in_an_empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PROJECT_ROOT", raising=False)
    monkeypatch.delenv("PRESMOKE_PROJECT_ROOT", raising=False)


def files(directory):
    paths = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(directory): path.read_bytes() for path in paths if path.is_file()}


def test_init_copies_the_cases_and_no_settings(tmp_path, capsys):
    assert main(["init"]) == 0
    assert files(tmp_path / "cases") == files(bundled("cases"))
    assert os.listdir(tmp_path) == ["cases"]
    assert os.access(tmp_path / "cases/reduce/prefix_sum/run.sh", os.X_OK)
    assert "presmoke --cards virtual:4" in capsys.readouterr().out


def test_init_leaves_out_the_bytecode_that_pip_compiles(tmp_path, monkeypatch):
    source = shutil.copytree(bundled("cases"), tmp_path / "installed")
    (source / "common/__pycache__").mkdir(exist_ok=True)
    monkeypatch.setattr(init, "bundled", lambda _: source)
    assert main(["init"]) == 0
    assert not list((tmp_path / "cases").rglob("__pycache__"))


def test_a_second_init_keeps_edits_and_restores_a_deleted_case(tmp_path):
    main(["init"])
    (tmp_path / "cases/common/kernel.h").write_text("mine")
    expected = files(tmp_path)
    shutil.rmtree(tmp_path / "cases/vector/add")
    assert main(["init"]) == 0
    assert files(tmp_path) == expected


def test_init_adds_nothing_to_a_case_of_the_same_name(tmp_path, capsys):
    case = tmp_path / "cases/vector/add"
    case.mkdir(parents=True)
    (case / "run.sh").write_text("mine")
    assert main(["init"]) == 0
    assert os.listdir(case) == ["run.sh"]
    assert "kept cases/vector/add\n" in capsys.readouterr().out


def test_init_neither_replaces_nor_follows_what_is_in_the_way(tmp_path):
    cases, outside = tmp_path / "cases", tmp_path / "outside"
    cases.mkdir()
    outside.mkdir()
    (cases / "README.md").symlink_to(outside / "dangling")
    (cases / "vector").symlink_to(outside)
    (cases / "matrix").write_text("a file")
    assert main(["init"]) == 0
    assert os.listdir(outside) == []
    assert (cases / "README.md").is_symlink() and (cases / "matrix").read_text() == "a file"
    assert (cases / "reduce/sum/case.toml").is_file()


def test_the_project_is_the_flag_else_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("PROJECT_ROOT", "by-variable")
    main(["init", "--project-root", "by-flag"])
    assert os.listdir(tmp_path) == ["by-flag"]
    main(["init"])
    assert (tmp_path / "by-variable/cases").is_dir()


def test_a_project_that_cannot_be_written_is_a_clear_error(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["init", "--project-root", "file/project"]) == 2
    assert "file/project: Not a directory" in capsys.readouterr().err


def test_init_offers_suites_for_the_projects_own_tests_and_writes_them_when_asked(project):
    for name in ("test_top.py", "tests/ops/test_add.py", "tests/mul_test.py"):
        project.write(name, "def test_it(): pass")
    for name in ("env/pyvenv.cfg", "env/test_x.py", ".tox/test_y.py", "cases/mine/test_z.py"):
        project.write(name, "")
    offer = project.command("init").stdout
    assert "presmoke init --suites" in offer and not (project.root / "presmoke.toml").exists()

    shutil.rmtree(project.root / "cases")
    assert project.command("init", "--suites").code == 0
    assert offer.endswith(project.read("presmoke.toml")) and not (project.root / "cases").exists()
    items = ["test_top.py", "tests/mul_test.py", "tests/ops/test_add.py"]
    assert sorted(project.listed()) == [f"pytest/{item}" for item in items]
    project.run(filter="test_add").assert_all_agree(0)


def test_suites_are_never_written_over_a_config_or_for_nothing(tmp_path, capsys):
    assert main(["init", "--suites"]) == 2 and os.listdir(tmp_path) == []
    (tmp_path / "test_a.py").touch()
    (tmp_path / "presmoke.toml").write_text("# mine")
    assert main(["init", "--suites"]) == 2
    assert (tmp_path / "presmoke.toml").read_text() == "# mine"
    assert 'files = ["**/{test_*.py,*_test.py}", ' in capsys.readouterr().err


def test_the_suite_finds_later_tests_and_skips_a_file_with_none_selected(project):
    project.write("pytest.ini", "[pytest]\naddopts = -k 'not slow'")
    project.write("tests/test_a.py", "def test_slow(): pass")
    assert project.command("init", "--suites").code == 0
    for name in ("new/b_test.py", "build/test_c.py", "env/test_d.py"):
        project.write(name, "def test_it(): pass")
    project.write("env/pyvenv.cfg", "")
    project.write("test_e.py", "def test_it(): assert False")
    exits = "import pytest\n@pytest.fixture\ndef f(): pytest.exit('bye', 0)\n"
    project.write("test_f.py", exits + "def test_a(): pass\ndef test_b(f): pass")
    run = project.run(retries=0, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}).assert_all_agree(1)
    expected = {"tests/test_a.py": "SKIP", "new/b_test.py": "PASS", "test_e.py": "FAIL"}
    expected["test_f.py"] = "FAIL"
    assert run.statuses == {f"pytest/{item}": status for item, status in expected.items()}
    assert "1 deselected" in run["pytest/tests/test_a.py"].reason


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.cfg", "[tool:pytest]\ntestpaths = qa gone\npython_files = check_*.py"),
        (
            "pyproject.toml",
            '[tool.pytest.ini_options]\ntestpaths = ["qa"]\npython_files = "check_*.py"',
        ),
    ],
)
def test_the_suite_follows_pytests_configuration(project, name, text):
    project.write(name, text)
    for file in ("qa/ops/check_a.py", "qa/test_b.py", "other/check_c.py"):
        project.write(file, "")
    assert main(["init", "--suites", "--project-root", str(project.root)]) == 0
    assert project.listed() == ["pytest/qa/ops/check_a.py"]
