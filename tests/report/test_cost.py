import json

import pytest

from tests.report.journals import Story


def half_an_hour(directory, **options):
    """On two cards: one is busy throughout, and the other for a timeout of six minutes."""
    Story(directory, **options).case("long", run=1800).case("hangs", run=360, rc=124).report()
    return json.loads((directory / "report.json").read_text())["cost"]


def test_the_price_of_the_host_is_split_by_time_on_its_cards(tmp_path):
    cost = half_an_hour(tmp_path, price_per_hour=40, currency="USD")
    amounts = [cost[part]["amount"] for part in ("total", "idle", "timeouts")]
    assert amounts == pytest.approx([20, 8, 2])
    assert [(c["example"], c["amount"]) for c in cost["dearest"]] == [("long", 10), ("hangs", 2)]
    markdown = (tmp_path / "FINAL_REPORT.md").read_text()
    assert "0.50 host-hours at 40 USD | 20.00 USD |" in markdown and "Idle cards | 8.00" in markdown


def test_without_a_price_there_are_card_hours_and_no_guess(tmp_path):
    cost = half_an_hour(tmp_path)
    assert cost["total"] == {"card_hours": 1, "amount": None} and cost["currency"] is None
    assert "| Timeouts | 0.10 card-hours |" in (tmp_path / "FINAL_REPORT.md").read_text()


def test_without_cards_the_price_is_split_by_time_in_stages(project):
    project.case("long", run="sleep 1")
    project.case("never", skip="not today")
    cost = project.run(modes="cpu", cards=None, price_per_hour=3600).report.cost
    (long,) = cost.dearest
    assert cost.total.amount >= 1 and long.amount == pytest.approx(cost.total.amount)
    assert (cost.total.card_hours, cost.idle.amount) == (0, 0)
