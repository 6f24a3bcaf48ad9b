import re
import shutil
from pathlib import Path

import msgspec

from presmoke.profiling.analysis import FORMAT, Analysis
from tests.profiling.builders import analyze, presmoke_analyze, record, snapshot, text_rank, write
from tests.profiling.cluster_profile import Faults, generate

FIXTURES = Path(__file__).parent / "fixtures"


def run_directory(path):
    write(path / "events.jsonl", "")
    write(path / "report.json", {})
    return path


def profile_of(run, case, op, shard="full_card0"):
    text_rank(run / shard / "results/profiles" / case, 0, ops={f"{op}@1": record()})


def test_the_console_and_the_page_tell_the_findings(tmp_path):
    job = generate(tmp_path / "job", 8, 1, 24, faults=Faults(5, (2, 3)))
    done = presmoke_analyze("job", cwd=tmp_path)
    page = (tmp_path / "job-analysis/findings.html").read_text()
    assert done.returncode == 0 and done.stdout.endswith(
        "Page: " + str(job) + "-analysis/findings.html\n"
    )
    for text in ("8 ranks", "Rank 5 is slow", "from rank 2 to rank 3 is slow", "hcom_allReduce"):
        assert text in done.stdout and text in page
    assert len(re.findall(r'<rect class="s\d slow"', page)) == 1
    assert not re.search(r"<script|<link|src=|url\(", page)


def test_the_heat_map_of_a_large_job_stays_small_and_keeps_its_slow_link(tmp_path):
    page = analyze(generate(tmp_path / "job", 96, 1, 8, faults=Faults(slow_link=(2, 3)))).page
    assert "A cell spans 2 ranks" in page
    assert re.search(r'slow"[^>]*>\s*<title>2 → 3:', page)


def test_the_default_output_is_new_and_outside_the_input(tmp_path):
    job = generate(tmp_path / "job", 2, 1, 4, database=True)
    before = snapshot(job)
    assert [presmoke_analyze(".", cwd=job).returncode for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "job",
        "job-analysis",
        "job-analysis-2",
    ]
    refused = analyze(job, out=job / "out")
    assert refused.exit_code == 2 and "choose another --out" in refused.stderr
    assert snapshot(job) == before


def test_a_reused_output_keeps_nothing_of_the_earlier_job_and_all_that_is_not_ours(tmp_path):
    out = tmp_path / "out"
    analyze(generate(tmp_path / "first", 4, 1, 4, database=True), out=out)
    write(out / "cluster_analysis_output/mine.txt", "keep")
    text_rank(tmp_path / "second", 0)
    assert analyze(tmp_path / "second", out=out).exit_code == 0
    assert sorted(path.name for path in out.rglob("*")) == [
        "cluster_analysis_output",
        "communication_group.json",
        "findings.html",
        "findings.json",
        "mine.txt",
    ]


def test_an_output_that_cannot_be_made_is_an_error(tmp_path):
    text_rank(tmp_path / "job", 0)
    result = analyze(tmp_path / "job", out=write(tmp_path / "file", "mine") / "out")
    assert result.exit_code == 2 and "file/out: Not a directory" in result.stderr


def test_each_case_of_a_run_is_a_job_of_its_own(tmp_path):
    run = run_directory(tmp_path / "run")
    profile_of(run, "add[N=1]", "first_try")
    profile_of(run, "add[N=1]", "second_try", shard="retry_add_card1")
    profile_of(run, "sum", "reduce", shard="full_card1")
    (run / "full_card0/results/profiles/unprofiled").mkdir()
    result = analyze(run)
    assert result.exit_code == 0
    names = [each["name"] for each in result.summary["operators"]]
    assert names == ["add[N=1]: second_try", "sum: reduce"]
    assert 'href="./add%5BN%3D1%5D/findings.html"' in result.page
    assert "second_try" in (result.out / "add[N=1]/findings.html").read_text()

    shutil.rmtree(run / "full_card1")
    alone = analyze(run)
    assert "second_try@1" in alone.file("cluster_communication.json")["(0,)"]["step1"]
    assert not (alone.out / "sum").exists() and not (alone.out / "add[N=1]").exists()


def test_one_torn_case_makes_the_run_incomplete(tmp_path):
    run = run_directory(tmp_path / "run")
    profile_of(run, "add", "op")
    profile_of(run, "sum", "op")
    write(next(run.glob("*/*/*/sum/*/*/communication.json")), "{")
    result = analyze(run, out=run / "analysis")
    assert result.exit_code == 1 and result.warnings.startswith("sum: rank 0: ")
    assert [case["complete"] for case in result.summary["cases"]] == [True, False]


def test_names_from_a_profile_stay_text(tmp_path):
    job = tmp_path / "<i>job \udcff"
    text_rank(job, 0, ops={"<b>\x1b[2Jop@<u>": record()})
    done = presmoke_analyze(job, "--out", tmp_path / "out")
    page = (tmp_path / "out/findings.html").read_text()
    assert done.returncode == 0 and "\x1b" not in done.stdout
    assert "&lt;b&gt;op" in page and not re.search("<[ibu]>", page)


def test_every_format_of_the_summary_is_still_read():
    samples = [
        msgspec.json.decode(path.read_bytes(), type=Analysis)
        for path in sorted(FIXTURES.glob("findings-*.json"))
    ]
    assert [sample.format for sample in samples] == list(range(1, FORMAT + 1))
    assert samples[0].findings[0].ranks == (1,)
