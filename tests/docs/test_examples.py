"""The commands that the manual shows, taken from its pages, print what it says."""

import pytest

from tests.docs.pages import blocks, follow, replay


def sessions(page):
    return [text for language, text in blocks(page) if language == "console"]


@pytest.fixture
def starter(project):
    project.env["NPU_CARDS"] = "virtual:4"
    assert project.command("init").code == 0
    return project


@pytest.fixture
def broken_branch(starter):
    starter.commit()
    starter.git("tag", "v1.0")
    starter.git("switch", "-c", "work")
    path = "cases/reduce/sum/sum.c"
    starter.write(path, starter.read(path).replace("size - half", "half"))
    starter.git("commit", "-am", "Sum two equal halves")
    starter.commit()
    return starter


@pytest.mark.needs("make")
def test_getting_started(project):
    project.write("Makefile", "kernels:\n\tmkdir -p build\n")
    project.write("tests/test_add.py", "def test_add(): pass")
    project.write(
        "tests/test_matmul.py",
        "import os\n"
        "def test_matmul():\n"
        "    with open(os.environ['NOTES'] + '/got', 'a') as notes:\n"
        "        print(os.getenv('KERNELS'), os.environ['PRESMOKE_LEASED_CARDS'], file=notes)\n",
    )
    assert follow(project, "docs/getting-started.md") == [0] * 5
    kernels, cards = project.noted("got")[-1].split()
    assert kernels == str(project.root / "build") and len(cards.split(",")) == 2
    assert (project.root / "presmoke_reports/ci/junit.xml").exists()


@pytest.mark.needs("cc", "git")
def test_the_gate_is_red(broken_branch):
    run, logs, against, debug, bisect = follow(broken_branch, "docs/red.md")
    assert (run, logs, against, debug, bisect) == (1, 0, 1, 1, 0)


@pytest.mark.needs("cc", "git")
def test_the_red_run_of_the_readme_and_of_the_page_on_blame(broken_branch):
    (readme,), broken_case = sessions("README.md"), sessions("docs/blame.md")[1]
    assert replay(broken_branch, readme + broken_case) == [1, 1]


@pytest.mark.needs("cc")
def test_a_card_hangs(starter):
    assert replay(starter, sessions("docs/blame.md")[0]) == [0]


def test_one_kernel_fails_on_one_card(project):
    project.env["NPU_CARDS"] = "virtual:4"
    # The bad card is whichever the case gets first.
    project.case(
        "conv",
        run='echo "$PRESMOKE_LEASED_CARDS" >> "$NOTES/cards"; '
        'test "$(head -1 "$NOTES/cards")" != "$PRESMOKE_LEASED_CARDS"',
    )
    project.case("sum")
    assert replay(project, sessions("docs/blame.md")[2]) == [1]


def test_the_first_example_of_profiling(project):
    assert replay(project, sessions("docs/profiling.md")[0]) == [0, 0, 0]


def test_the_list_of_cards(project):
    assert follow(project, "docs/cards.md") == [0, 0]
