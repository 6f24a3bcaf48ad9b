"""Text from cases stays text. The page has its own test, and so has the XML's validity."""

import re

import pytest
from markdown_it import MarkdownIt

from presmoke.util.text import markdown
from tests.report.helpers import HOSTILE_ID, read_table

CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f\uffff\u202e]")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_no_report_holds_a_control_character_and_the_log_holds_them_all(hostile_run):
    for path in hostile_run.directory.rglob("*"):
        if path.is_file() and "logs" not in path.parts and ".json" not in path.suffix:
            text = path.read_bytes().decode()
            # The page's data is JSON, in which U+FFFF is a character like any other.
            assert not CONTROL_CHARACTERS.search(text.partition('<script id="data"')[0]), path
    assert not CONTROL_CHARACTERS.search(hostile_run.stdout + hostile_run.stderr)
    log = (hostile_run.directory / hostile_run[HOSTILE_ID].log_file).read_bytes()
    assert b"\x1bc \0" in log and b"\xff\xfe" in log


def test_junit_gives_the_text_back(hostile_run):
    (testcase,) = hostile_run.junit.findall(".//testcase[failure]")
    assert testcase.get("name") == f"{HOSTILE_ID} [npu]"
    assert "\\x00 \\uffff ]]> \t</script><script>" in testcase.find("failure").text


@pytest.mark.parametrize("name", ["ALL_CASE_TIMINGS.tsv", "FAILURES.tsv"])
def test_tables_keep_their_columns_and_hold_no_formula(hostile_run, name):
    rows = read_table(hostile_run.directory / name)
    assert len(rows) == (4 if name.startswith("ALL") else 1)
    assert f"'{HOSTILE_ID}" in [row["example"] for row in rows]
    for row in rows:
        assert None not in row and None not in row.values()
        assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in row.values())


def test_markdown_gains_no_markup(hostile_run):
    cards = [path.read_text() for path in hostile_run.directory.glob("full_*/results/report.md")]
    final = hostile_run.read("FINAL_REPORT.md")
    for text in (final, hostile_run.step_summary, *cards):
        tokens = MARKDOWN.parse(text)
        kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
        assert not kinds & {"html_block", "html_inline", "image", "link_open"}
        assert sum(token.tag == "h1" for token in tokens) == 2, "one opens, and one closes"
    cells = re.findall("<td.*?>(.*?)</td>", MARKDOWN.render(final))
    assert cells[1:4] == ["FAIL", "nonzero rc", "3"] and "=a|b &lt;script&gt;" in cells[0]


@pytest.mark.parametrize(
    "text",
    [
        "# a",
        "     # a",
        "- a",
        "[a]: b",
        "[a](b)",
        "*a* __b__ ~~c~~",
        "`a` \\* &amp;",
        "---",
        "a_b_c",
    ],
)
def test_markdown_reads_as_it_was_written(text):
    (inline,) = (token for token in MARKDOWN.parse(f"- {markdown(text)}") if token.children)
    assert [(child.type, child.content) for child in inline.children] == [("text", text.strip())]
