import os
import subprocess

import pytest

from presmoke.suite.changes import cases_with_own_changes
from tests.settings.helpers import cases_of, ids_of, refusal, selection
from tests.support.project import PRESMOKE

EVERYTHING = ["add", "add_v2", "lib", "sample", "user", "watcher", "加法"]


@pytest.fixture
def repo(project):
    for case_id in ("add", "add_v2", "lib", "加法"):
        project.case(case_id, inputs=[])
    project.case("user", needs=["lib"], inputs=[])
    project.case("watcher", inputs=["include/**", "../common/*.py"])
    project.runner("sample")
    for name in ("examples/sample/a.c", "cases/add/a.c", "include/a/b.h", "README.md"):
        project.write(name, f"the text of {name}\n")
    project.write(".gitignore", "*.o\n")
    project.commit()
    return project


def changed(project, ref="HEAD", **options):
    return ids_of(project, changed_since=ref, allow_empty=True, **options)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cases/add/a.c", ["add"]),
        ('cases/加法/新 "文件"\n.c', ["加法"]),
        (os.fsdecode(b"cases/add/\xff"), ["add"]),
        ("examples/sample/a.c", ["sample"]),
        ("include/a/b.h", ["sample", "watcher"]),
        ("cases/common/tensors.py", ["sample", "watcher"]),
        ("cases/lib/new.c", ["lib", "user"]),
        ("cases/add/ignored.o", []),
        ("README.md", EVERYTHING),
    ],
    ids=ascii,
)
def test_a_change_counts_before_and_after_it_is_committed(repo, name, expected):
    repo.write(name, "changed")
    assert changed(repo) == expected
    repo.commit()
    assert changed(repo, "HEAD~") == expected and changed(repo) == []


def test_a_renamed_file_counts_for_both_cases(repo):
    repo.git("mv", "cases/add/a.c", "cases/add_v2/a.c")
    assert changed(repo) == ["add", "add_v2"]


def test_ignored_changes_select_nothing_unless_a_case_owns_them(repo):
    repo.write("presmoke.toml", 'ignore_changes = ["*.md", "./docs", "presmoke.toml"]')
    for name in ("README.md", "docs/a/b.txt", "cases/add/README.md"):
        repo.write(name, "changed")
    assert changed(repo) == ["add"]


def test_what_the_base_branch_did_since_the_fork_does_not_count(repo):
    repo.git("branch", "topic")
    repo.write("README.md", "changed on main")
    repo.commit()
    repo.git("checkout", "-q", "topic")
    repo.write("cases/add/a.c", "changed")
    repo.commit()
    assert changed(repo, "main") == ["add"]


def test_the_gate_runs_what_changed_and_its_own_output_is_no_change(repo):
    repo.write(".git/info/exclude", "*.jsonl\n")
    repo.write("cases/lib/new.c", "")
    listing = repo.command("list", changed_since="main").stdout.splitlines()
    assert listing == ["lib  # cases/lib/new.c changed", "user  # needs lib, which changed"]
    for out in (None, repo.root / "ci/out"):
        run = repo.run(changed_since="main", out=out, history="ci/history.db", log_dir="logs")
        assert run.code == 0
    assert run.statuses == {"lib": "PASS", "user": "PASS"}
    repo.write(".venv/pyvenv.cfg", "")
    own = {"history": repo.root / "ci/history.db", "log_dir": repo.root / "logs"}
    assert changed(repo, **own) == ["lib", "user"]


def test_an_output_directory_does_not_hide_the_cases_in_it(repo):
    repo.write("cases/add/a.c", "changed")
    assert changed(repo, log_dir=repo.root / "cases") == ["add"]


def test_a_project_may_be_a_linked_part_of_a_repository(make_project):
    outer, inner = make_project("outer"), make_project("outer/smoke")
    inner.cases(2)
    outer.commit()
    inner.write("cases/case01/new.c", "")
    (inner.host / "link").symlink_to(inner.root)
    inner.root = inner.host / "link"
    assert changed(inner) == ["case01"]
    outer.write("src/lib.c", "")
    why = cases_of(inner, changed_since="HEAD")["case00"].why
    assert why == "../src/lib.c changed, which belongs to no case"


def test_without_an_answer_from_git_the_run_is_refused(repo, make_project):
    assert "a shallow clone must fetch it" in refusal(repo, changed_since="origin/none")
    assert "not a revision" in refusal(repo, changed_since="--all")
    assert "no case is left after --changed-since HEAD" in refusal(repo, changed_since="HEAD")
    plain = make_project("plain")
    plain.case("add")
    assert "not a git repository" in refusal(plain, changed_since="HEAD")


def test_a_case_that_links_to_a_changed_file_is_selected(repo):
    links = {
        "cases/add_v2/a.c": "../add/a.c",
        "cases/加法/a.c": "../add_v2/a.c",
        "cases/lib/all": "../../examples/sample",
        "cases/add/notes": repo.root / "README.md",
    }
    for name, target in links.items():
        (repo.root / name).symlink_to(target)
    repo.commit()

    def after(name, content="changed"):
        repo.git("checkout", "-q", ".")
        (repo.root / name).unlink()
        if content:
            repo.write(name, content)
        return changed(repo, ignore_changes="*.md")

    assert after("cases/add/a.c") == after("cases/add/a.c", None) == ["add", "add_v2", "加法"]
    why = cases_of(repo, changed_since="HEAD")["add_v2"].why
    assert why == "cases/add_v2/a.c links to cases/add/a.c, which changed"
    assert after("cases/add_v2/a.c") == ["add_v2", "加法"]
    assert after("examples/sample/a.c") == ["lib", "sample", "user"]
    assert after("README.md") == ["add"]


def test_cases_in_a_submodule_that_moved_are_selected(repo, make_project):
    vendor = make_project("vendor")
    vendor.write("inner/case.toml", 'run = "true"')
    vendor.write("lib.h", "")
    vendor.commit()
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", vendor.root, "cases/add/sub")
    repo.case("reader", inputs=["cases/add/sub/*.h"])
    repo.commit()
    assert changed(repo) == []

    repo.write("cases/add/sub/lib.h", "changed")
    expected = ["add", "add/sub/inner", "reader"]
    assert changed(repo) == expected
    repo.git("-C", "cases/add/sub", "commit", "-qam", "Change")
    repo.commit()
    assert changed(repo, "HEAD~") == expected


def test_own_changes_leave_out_dependents_inputs_and_shared_files(repo):
    for name in ("cases/lib/new.c", "examples/sample/a.c", "include/a/b.h", "README.md"):
        repo.write(name, "changed")
    keys = cases_with_own_changes(selection(repo).cases, repo.root, "HEAD")
    assert {key.id for key in keys} == {"lib", "sample"}


def test_a_cases_inputs_start_at_the_project_root(repo):
    repo.case("braces", inputs=["/include/{a,b}/", "./{x,{y,z}}.h"])
    cases = cases_of(repo)
    assert cases["watcher"].inputs == ("include/**", "cases/common/*.py")
    own = tuple(f"cases/braces/{name}.h" for name in "xyz")
    assert cases["braces"].inputs == ("include/a", "include/b", *own)


def test_a_case_that_names_a_file_of_another_is_selected_with_it(project):
    files = {
        "lib/api.h": '#include "detail.h"',
        "lib/detail.h": "",
        "lib/private.c": '#include "api.h"',
        "lib/golden.py": "",
        "lib/table.bin": "\0",
        "lib/verify.py": "",
        "includes/main.c": '#include "../lib/api.h"',
        "imports/verify.py": 'sys.path.append(HERE.parent / "lib")\nfrom golden import f',
        "own/main.c": '#include "api.h"',
        "own/api.h": "",
        "own/verify.py": "",
        "own/README.md": "See ../lib/private.c.",
        "through/main.c": '#include "shared.h"',
        "common/shared.h": '#include "../lib/detail.h"',
    }
    for name, text in files.items():
        project.write(f"cases/{name}", text)
    for case_id in ("lib", "includes", "imports", "own", "through"):
        project.case(case_id, run="python3 verify.py" if case_id in ("lib", "own") else "true")
    project.case("own", run="python3 verify.py", after=["lib"])
    project.case("command", run='cmp out "$PRESMOKE_PROJECT_ROOT/cases/lib/table.bin"', inputs=[])
    project.case("directory", build="cc -I../includes main.c")
    project.commit()

    def after_changing(name):
        project.git("checkout", "-q", ".")
        project.write(f"cases/lib/{name}", "changed")
        return changed(project)

    assert after_changing("private.c") == after_changing("verify.py") == ["lib"]
    assert after_changing("table.bin") == ["command", "lib"]
    assert after_changing("golden.py") == ["imports", "lib"]
    assert after_changing("detail.h") == ["directory", "includes", "lib", "through"]
    why = cases_of(project, changed_since="HEAD")["includes"].why
    assert why == "uses cases/lib/detail.h, which changed"


def test_a_case_whose_input_matches_nothing_may_use_any_shared_file(repo):
    repo.case("stale", inputs=["old_include"])
    repo.commit()
    repo.write("include/a/b.h", "changed")
    selected = selection(repo, changed_since="HEAD")
    assert [case.id for case in selected.cases] == ["sample", "stale", "watcher"]
    assert 'stale: inputs: nothing matches "old_include"' in selected.warnings[0]


def test_a_list_of_changed_files_needs_no_git(project):
    project.cases(3)
    project.write("cases/case01/main.c", '#include "../case00/gone.h"')
    listed = project.write("changes", "\ufeff ./cases/case00/gone.h \r\n\r\n")
    assert ids_of(project, changed_files=listed) == ["case00", "case01"]
    command = [*PRESMOKE, "list", "--changed-files", "-"]
    text = f"{project.root}/cases/case02\n".encode()
    done = subprocess.run(
        command, input=text, cwd=project.root, env=project.env, capture_output=True
    )
    assert done.stdout == b"case02  # cases/case02 changed\n"
    assert "no case is left after --changed-files" in refusal(
        project, changed_files=project.write("none", "")
    )
    assert "No such file" in refusal(project, changed_files=project.root / "absent")


def test_a_pre_commit_hook_selects_with_a_changed_submodule(repo, make_project):
    vendor = make_project("vendor")
    vendor.write("lib.h", "")
    vendor.commit()
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", vendor.root, "cases/add/sub")
    repo.commit()
    repo.write("cases/add/sub/lib.h", "changed")
    repo.git("-C", "cases/add/sub", "commit", "-qam", "Change")
    repo.git("add", "-A")
    hook = f'#!/bin/sh\n{" ".join(PRESMOKE)} list --changed-since HEAD > "$NOTES/listed"\n'
    repo.write(".git/hooks/pre-commit", hook).chmod(0o755)
    repo.git("commit", "-qm", "Move the submodule")
    assert repo.noted("listed") == ["add  # cases/add/sub changed"]


def test_a_shallow_clone_selects_no_less_than_a_full_one(repo, make_project):
    repo.git("branch", "topic")
    for branch in ("main", "topic"):
        repo.git("checkout", "-q", branch)
        repo.write("cases/add/a.c", "the same edit")
        repo.git("commit", "-qam", f"Edit on {branch}")
    clone = make_project("clone")
    clone.git("clone", "-q", "--depth=1", "--no-single-branch", f"file://{repo.root}", ".")
    assert changed(repo, "main") == ["add"] and changed(clone, "origin/main") == EVERYTHING
    assert "--unshallow" in selection(clone, changed_since="origin/main").warnings[0]
