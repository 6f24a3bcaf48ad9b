"""junit-tests.xml, and the limit on the size of both JUnit files."""

from xml.etree import ElementTree

import pytest

from presmoke.model.outcome import Reason, Status
from presmoke.report import junit_parts
from tests.report.journals import Story, junit


def parsed(directory, name, schema):
    schema.validate(directory / name)
    return ElementTree.parse(directory / name).getroot()


def test_each_case_is_a_suite_of_its_inner_tests(project, junit_schema):
    project.write("good.xml", junit(passed=2))
    project.write("bad.xml", junit(passed=1, failed=1, message="&lt;b&gt; ]]&gt;"))
    for name in ("good", "bad"):
        project.case(
            name, run=f'cp "$PRESMOKE_PROJECT_ROOT/{name}.xml" "$PRESMOKE_JUNIT"; [ {name} = good ]'
        )
    project.case("plain")
    run = project.run(retries=0).assert_all_agree(1)
    root = parsed(run.directory, "junit-tests.xml", junit_schema)
    assert {suite.get("name"): len(suite) for suite in root} == {"bad": 2, "good": 2}
    assert [failure.get("message") for failure in root.iter("failure")] == ["<b> ]]>"]
    assert run["bad"].cause == "test_pad.test_tail: <b> ]]>"
    assert (run["bad"].tests.passed, run["bad"].tests.failed, run["plain"].tests) == (1, 1, None)


def test_the_inner_tests_of_a_red_run_do_not_read_as_green(tmp_path, junit_schema):
    Story(tmp_path).case("crashes_at_exit", rc=139, junit=junit(passed=3)).report()
    (error,) = parsed(tmp_path, "junit-tests.xml", junit_schema).iter("error")
    assert error.get("message") == "1 of 1 case failed."


def test_the_inner_failures_of_a_case_that_was_let_through_are_skips(tmp_path, junit_schema):
    story = Story(tmp_path).case("old", rc=1, junit=junit(failed=1))
    record = story.load()
    record.results[0].status, record.results[0].kind = Status.SKIP, Reason.KNOWN_FAILURE
    story.report(record)
    (testcase,) = parsed(tmp_path, "junit-tests.xml", junit_schema).iter("testcase")
    assert [(x.tag, x.get("message")[:13]) for x in testcase] == [("skipped", "known failure")]


@pytest.mark.parametrize("limit", [300_000, 30_000])
def test_both_files_keep_their_limit_and_say_what_was_cut(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(junit_parts, "MAX_FILE_BYTES", limit)
    story, tests = Story(tmp_path), junit(passed=20, failed=2, detail="&amp;" * 8000)
    for number in range(40):
        story.case(f"case{number}", rc=1, output="<&>\n" * 5000, junit=tests)
    story.report()
    for name, failures in (("junit.xml", 40), ("junit-tests.xml", 80)):
        text = (tmp_path / name).read_text()
        assert limit / 3 < len(text.encode()) < limit + 1000 and "under 30 MB" in text
        assert len(ElementTree.fromstring(text).findall(".//failure")) == failures
