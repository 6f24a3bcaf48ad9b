"""report.html in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from presmoke.model.profile import Finding, ProfileSummary
from tests.profiling.builders import analyze
from tests.profiling.cluster_profile import generate
from tests.report.helpers import HOSTILE_ID
from tests.report.journals import Story, eventful
from tests.support.tools import need

PHONE = {"width": 390, "height": 800}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright is up, no other test can run an event loop."""
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a run's page. The test fails if a page logs anything, asks for anything, or alerts."""
    contexts, surprises = [], []

    def open_page(directory, fragment="", name="report.html", **options):
        contexts.append(browser.new_context(**options))
        page, url = contexts[-1].new_page(), (directory / name).as_uri()
        page.set_default_timeout(60_000)
        page.on("console", lambda message: surprises.append(message.text))
        page.on("pageerror", surprises.append)
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == url or surprises.append(request.url))
        page.goto(url + fragment)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not surprises


def listed(page):
    return page.locator("#rows td:nth-child(2)")


def test_the_verdict_comes_first_and_then_one_cause_for_one_broken_header(red_run, visit):
    page = visit(red_run.directory)
    expect(page.locator("h1")).to_have_text("FAIL 4 of 7 cases failed, from 2 causes.")
    header, wrong_result = page.locator(".cause").all()
    expect(header.locator("summary")).to_contain_text("TILE_SIZE")
    expect(header.locator("summary")).to_contain_text("3 cases")
    expect(header.locator("mark")).to_contain_text("tiling.h:1")
    expect(header).to_be_in_viewport()
    expect(wrong_result.locator("summary")).to_contain_text("ValueError: 17 of 4096 values differ")
    expect(header.locator("summary")).to_contain_text("the case's fault")


def test_the_verdict_and_the_failures_need_no_script(red_run, visit):
    page = visit(red_run.directory, java_script_enabled=False)
    text = page.inner_text("body")
    assert "4 of 7 cases failed" in text and "TILE_SIZE" in text and "--exact-filter norm" in text
    assert "Search" not in text and "Show more" not in text


def test_cases_can_be_searched_filtered_and_sorted(red_run, visit):
    page = visit(red_run.directory)
    expect(listed(page)).to_have_count(7)
    for words, found in [
        ("ATTENTION fl", "attention/flash"),
        ("nightly", "norm"),
        ("乘", "算子/乘法"),
    ]:
        page.fill("#search", words)
        expect(listed(page)).to_have_text([found])
    page.fill("#search", "tile_size")
    expect(listed(page)).to_have_count(3)
    page.fill("#search", "no such thing")
    expect(page.locator("#shown")).to_have_text("No case matches.")

    page.click("header >> text=1 skipped")
    expect(listed(page)).to_have_text(["old"])
    page.click("#filters >> text=All")
    page.get_by_role("button", name="Case", exact=True).click()
    expect(listed(page).first).to_have_text("attention/flash")
    page.get_by_role("button", name="Time").first.click()
    expect(listed(page).last).to_have_text("old")


def test_a_failure_opens_with_its_log_its_figures_and_a_link_of_its_own(red_run, visit):
    page = visit(red_run.directory)
    page.click("#rows >> text=norm")
    dialog = page.locator("dialog")
    expect(dialog.locator("details[open] pre")).to_contain_text("Traceback")
    expect(dialog.locator(".command code")).to_have_text(
        [red_run["norm"].reproduce, red_run["norm"].exec]
    )
    expect(dialog.locator("tr", has_text="verify.py")).to_contain_text("MB")
    log = dialog.get_by_text("The whole log").get_attribute("href")
    assert "17 of 4096" in (red_run.directory / log).read_text()

    linked = visit(red_run.directory, "#" + page.url.partition("#")[2])
    expect(linked.locator("dialog h2")).to_have_text("FAIL norm")


def test_the_command_is_copied(red_run, visit):
    page = visit(red_run.directory)
    page.locator(".cause .copy").last.click()
    page.focus("#search")
    page.keyboard.press("Control+V")
    expect(page.locator("#search")).to_have_value(red_run["norm"].exec)


def test_the_keyboard_alone_reaches_a_case_and_leaves_it(red_run, visit):
    page = visit(red_run.directory)
    page.keyboard.press("/")
    page.keyboard.type("attention")
    for key in ("ArrowDown", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog h2")).to_have_text("FAIL attention/paged")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    page.keyboard.press("k")
    expect(page.locator("#rows a").first).to_be_focused()


def test_the_page_follows_the_system_theme_until_told_otherwise(red_run, visit):
    light, dark = "rgb(246, 247, 249)", "rgb(17, 21, 27)"
    expect(visit(red_run.directory).locator("body")).to_have_css("background-color", light)
    page = visit(red_run.directory, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", light)


@pytest.fixture(scope="module")
def eventful_run(tmp_path_factory):
    return eventful(tmp_path_factory.mktemp("eventful")).directory


@pytest.mark.parametrize("fragment", ["", "#case=ops/pad"])
def test_on_a_phone_no_cell_is_out_of_sight_or_squeezed(eventful_run, visit, fragment):
    check_cells(visit(eventful_run, fragment, viewport=PHONE))


def test_the_same_holds_for_the_page_of_a_profile(tmp_path, visit):
    out = analyze(generate(tmp_path / "job", 8, 1, 24)).out
    check_cells(visit(out, name="findings.html", viewport=PHONE))


def check_cells(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    cells = page.locator("td:visible").evaluate_all(
        """cells => cells.map(cell => {
            const content = new Range();
            content.selectNodeContents(cell);
            return [cell.innerText, content.getBoundingClientRect().toJSON()];
        })"""
    )
    assert len(cells) > 50
    for text, box in cells:
        assert box["right"] <= 390 and (box["height"] < 35 or box["width"] > 60), text


def test_the_first_screen_has_the_verdict_what_is_new_and_whose_fault_it_is(eventful_run, visit):
    page = visit(eventful_run)
    expect(page.locator("h1")).to_contain_text("(3 new, 5 known)")
    expect(page.locator(".cause .chip.new, .cause .chip.known")).to_have_text(
        [*["new"] * 3, "known"]
    )
    expect(page.locator(".cause .blame-card")).to_be_in_viewport()


def test_a_case_opens_with_its_inner_tests_and_where_it_hung(eventful_run, visit):
    page = visit(eventful_run, "#case=ops/pad")
    rows = page.locator("dialog .tests tr")
    expect(rows).to_contain_text(
        ["the tail block was dropped", "test_pad.test_0", "test_pad.test_1"]
    )
    page.goto(page.url.replace("ops/pad", "ops/ring"))
    expect(page.locator("dialog pre")).to_contain_text("main (ring.py:77)")


def test_a_card_with_the_blame_shows_its_checks_and_its_victims(eventful_run, visit):
    row = visit(eventful_run).locator("#cards tr", has_text="card 1")
    expect(row.get_by_text("control ops/add failed: timeout")).to_be_visible()
    expect(row.get_by_role("link", name="ops/ring")).to_be_visible()
    expect(row.locator(".blame-card")).to_be_visible()


def test_a_runtime_code_is_found_and_back_and_reload_keep_the_view(eventful_run, visit):
    page = visit(eventful_run)
    page.click("#filters >> text=Failed")
    page.locator("#search").press_sequentially("507035")
    page.click("#rows >> text=ops/pad")
    page.reload()
    expect(page.locator("dialog h2")).to_have_text("FAIL ops/pad")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator("#search")).to_have_value("507035")
    expect(listed(page)).to_have_text(["ops/pad"])
    page.go_back()
    expect(listed(page)).to_have_count(8)
    page.go_back()
    expect(listed(page)).to_have_count(10)

    page.click("#filters >> text=Skipped")
    page.click("#rows >> text=ops/old")
    page.keyboard.press("Escape")
    expect(page).to_have_url(re.compile("#status=SKIP$"))


def test_a_run_that_ended_early_says_so_in_its_headline_and_its_title(tmp_path, visit):
    story = Story(tmp_path).case("fails", rc=1).case("never")
    story.events = [event for event in story.events if event.case == "fails"]
    story.report()
    page = visit(tmp_path)
    assert page.title().startswith("FAIL: The run ended early. 1 of 2 cases failed.")
    expect(page.locator("h1")).to_contain_text("The run ended early.")


def test_a_bad_card_shows_in_the_headline_the_timeline_and_the_snapshots(bad_card_run, visit):
    page = visit(bad_card_run.directory)
    expect(page.locator("h1")).to_contain_text("PASS 8 cases passed. Card 1 went into quarantine.")
    expect(page.locator("#forgiven")).to_contain_text(
        "16000 MB more memory in use; new process 4821"
    )
    good, bad = (page.locator(".lane", has_text=f"card {card}") for card in (0, 1))
    expect(bad.locator(".quarantine")).to_be_visible()
    assert bad.locator(".bar.FAIL").count() == bad.locator(".bar").count() >= 1
    expect(bad.locator(".check.FAIL")).to_have_count(3)
    assert good.locator(".bar.retry").count() >= 1 and not good.locator(".quarantine").count()

    expect(page.locator("#lanes")).to_contain_text("peak 37%")
    page.select_option("#metric", "Memory")
    expect(page.locator("#lanes")).to_contain_text("peak 19000 MB")
    expect(page.locator("#lanes")).to_contain_text("CPU use")
    expect(page.locator("#cards details", has_text="before the run")).not_to_contain_text("19000")
    expect(page.locator("#cards details", has_text="after the run")).to_contain_text("19000")

    page.select_option("#card", "card 1")
    expect(listed(page)).to_have_count(sum(r.flaky for r in bad_card_run.report.results))
    bad.locator(".bar").first.dispatch_event("click")
    expect(page.locator("dialog")).to_contain_text("runtime error 507010: heartbeat lost")
    expect(page.locator("dialog")).to_contain_text("the card's fault")


def test_each_slot_has_a_lane_and_a_case_that_is_alone_fills_them_all(shared_run, visit):
    page = visit(shared_run.directory)
    lanes = page.locator(".lane", has_text="slot")
    expect(lanes.locator(".name > :first-child")).to_have_text(
        [f"card {card} slot {slot}" for card in (0, 1) for slot in (1, 2, 3)]
    )
    expect(lanes.locator(".bar.PASS[title^=a_hungry]")).to_have_count(3)
    expect(lanes.locator(".bar.SKIP[title^=a_hungry]")).to_have_count(1)
    expect(page.locator("#special tr", has_text="unready")).to_contain_text("no fp8 yet")
    page.locator("#special a", has_text="a_hungry").click()
    expect(page.locator("dialog h3")).to_contain_text(["NO RESULT", "with the card alone"])
    expect(page.locator("dialog")).not_to_contain_text("fault")


def test_the_timeline_is_to_scale_and_zooms(tmp_path, visit):
    Story(tmp_path, cards=1).case("late", build=6, run=4).report()
    page = visit(tmp_path)
    track, bar = (page.locator(name).bounding_box() for name in (".track", ".bar"))
    assert (bar["x"] - track["x"]) / track["width"] == pytest.approx(0.6, abs=0.01)
    assert bar["width"] / track["width"] == pytest.approx(0.4, abs=0.01)
    page.click("#zoom-in")
    assert page.locator(".bar").bounding_box()["width"] >= 2 * bar["width"]


def test_hostile_text_stays_text(hostile_run, visit):
    page = visit(hostile_run.directory)
    expect(page.locator(".cause pre")).to_contain_text("</script><script>alert(1)</script>")
    expect(page.locator("#rows")).to_contain_text("<img src=x onerror=alert(1)>")
    page.click(".cause p a")
    expect(page.locator("dialog h2")).to_have_text(f"FAIL {HOSTILE_ID}")
    expect(page.locator("dialog pre")).to_contain_text(r"red  \x1bc \x00 \uffff ]]>")
    expect(page.locator("dialog")).to_contain_text("<b>tag</b>")
    assert (page.locator("script").count(), page.locator("img").count()) == (3, 0)


def test_findings_and_the_cost_are_shown(tmp_path, visit):
    analysis = ProfileSummary(findings=(Finding("slow_rank", "The others wait for rank 3."),))
    story = Story(tmp_path, price_per_hour=36, currency="CNY")
    story.case("allreduce", run=100, analysis=analysis).report()
    page = visit(tmp_path)
    expect(page.get_by_text("The others wait for rank 3.")).to_be_visible()
    expect(page.locator("#cost tr", has_text="Idle cards")).to_contain_text("0.50 CNY")


def test_a_dry_run_has_a_page_that_says_nothing_ran(project, visit):
    project.case("add")
    page = visit(project.run(dry_run=True).directory)
    expect(page.locator("h1")).to_have_text("PASS Nothing ran.")
    expect(listed(page)).to_have_text(["add"])


def test_five_thousand_cases_make_a_small_page_that_draws_few_rows(tmp_path, visit):
    story = Story(tmp_path, cards=8)
    for number in range(5000):
        fails = number % 100 == 0
        story.case(f"op/{number}", rc=int(fails), output="error: boom\n" * 9000 if fails else "")
    story.report()
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    page = visit(tmp_path)
    expect(page.locator("#shown")).to_have_text("100 of 5000 cases")
    page.click("#more")
    expect(page.locator("#shown")).to_have_text("400 of 5000 cases")
    page.click("text=List all 50")
    expect(page.locator("#shown")).to_have_text("50 of 50 cases with this cause")
    page.click("#filters >> text=All")
    page.fill("#search", "op/4999")
    expect(listed(page)).to_have_text(["op/4999"])


def test_a_run_without_cards_has_a_timeline_of_its_host(project, visit):
    project.case("add", run="sleep 0.1")
    page = visit(project.run(modes="cpu,sim", cards=None).directory, "#case=add&mode=sim")
    expect(page.locator("dialog h2")).to_have_text("PASS add [sim]")
    expect(page.locator(".lane", has_text="host").locator("polyline")).to_be_attached()


def test_a_copy_of_the_page_alone_has_no_dead_link(tmp_path, visit):
    run_dir, links = tmp_path / "a run", "a[href]:not([href^='#'])"
    (run_dir / "probes").mkdir(parents=True)
    (run_dir / "probes/1.log").write_text("no answer from the card\n")
    eventful(run_dir)
    page = visit(run_dir, "#case=ops/pad&mode=npu")
    expect(page.locator(links)).to_have_text(["The whole log", "log", "log"])

    shutil.copy(run_dir / "report.html", tmp_path)
    page = visit(tmp_path, "#case=ops/pad&mode=npu")
    expect(page.locator("dialog")).to_contain_text("The whole log: full_card")
    expect(page.locator("#cards pre")).to_have_text("no answer from the card")
    expect(page.locator(links)).to_have_count(0)
