"""Runtime errors in a run: which samples may provoke them, and what the journal says of them."""

import json


def test_only_the_samples_that_assert_on_purpose_pass_after_an_exception(project):
    expected = {
        "01_simd_cpp_api/01_utilities/09_log": "PASS",
        "03_simt_api/01_utilities/09_log": "PASS",
        "03_simt_api/01_utilities/01_assert": "PASS",
        "01_simd_cpp_api/01_utilities/01_assert": "FAIL",
    }
    for case in expected:
        project.runner(case, "scripts/presmoke/cases", run="echo code=507035 EZ9999: Inner Error!")
    assert project.run(retries=0).assert_all_agree(1).statuses == expected


def test_reports_take_a_codes_meaning_from_the_journal_or_else_from_the_table(project):
    project.case("a", run="echo ret = 507035; false")
    run = project.run(retries=0)
    events = run.events()
    (stage,) = (event for event in events if event.get("codes"))
    assert stage["meanings"] == {"507035": ["card or kernel", "vector core exception"]}

    def reported():
        journal = "".join(f"{json.dumps(event)}\n" for event in events)
        (run.directory / "events.jsonl").write_text(journal)
        project.command("report", run.directory)
        return run.read("report.json")

    stage["meanings"]["507035"][1] = "as a later release knows it"
    assert "507035: as a later release knows it (card or kernel)" in reported()
    del stage["meanings"]
    assert "507035: vector core exception (card or kernel)" in reported()
