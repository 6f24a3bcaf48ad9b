import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.project import on_card


def samples_of(run):
    families = list(text_string_to_metric_families(run.read("metrics.prom")))
    assert all(family.type == "gauge" and family.documentation for family in families)
    samples = [sample for family in families for sample in family.samples]
    assert len({(s.name, *sorted(s.labels.items())) for s in samples}) == len(samples)
    assert not any(sample.timestamp for sample in samples)
    return samples


def by_label(samples, name, label):
    return {s.labels.get(label): s.value for s in samples if s.name == f"presmoke_{name}"}


def test_the_figures_are_those_of_the_report(project):
    project.case("good")
    project.case("bad", run="exit 3")
    project.case("off", skip="later")
    run = project.run().assert_all_agree(1)
    samples = samples_of(run)

    assert by_label(samples, "run_passed", "arch") == {"dav-2201": 0}
    assert by_label(samples, "run_exit_code", "arch") == {"dav-2201": 1}
    assert by_label(samples, "run_cases", "status") == {"PASS": 1, "FAIL": 1, "SKIP": 1}
    assert by_label(samples, "run_info", "run_id") == {run.report.run_id: 1}
    durations = {result.example: result.duration_s for result in run.report.results}
    assert by_label(samples, "case_duration_seconds", "case") == pytest.approx(durations)
    busy = {str(card.id): card.busy_s for card in run.report.cards}
    assert by_label(samples, "card_busy_seconds", "card") == pytest.approx(busy)
    in_runs = by_label(samples, "stage_duration_seconds", "stage")["run"]
    assert in_runs == pytest.approx(sum(busy.values()), abs=1e-5)


def test_a_bad_card_shows_with_the_cases_that_it_made_flaky(project):
    project.cases(8, run=on_card(0, "exit 1"))
    run = project.run(cards="virtual:3").assert_all_agree(0)
    samples = samples_of(run)
    assert by_label(samples, "card_quarantined", "card") == {"0": 1, "1": 0, "2": 0}
    flaky = sum(result.flaky for result in run.report.results)
    assert by_label(samples, "run_flaky_cases", "arch") == {"dav-2201": flaky} and flaky >= 2


def test_odd_ids_stay_labels_and_shards_stay_apart(project):
    ids = ['say "hi"} 1', "back\\n", "two\nlines", "通信", "red", "\x1b[31mred"]
    for case_id in ids:
        project.case(case_id)
    samples = samples_of(project.run(dry_run=True, shard="1/1"))
    shown = {*ids[:-1], "\\x1b[31mred"}
    assert by_label(samples, "case_duration_seconds", "case").keys() == shown
    assert {sample.labels["shard"] for sample in samples} == {"1/1"}
