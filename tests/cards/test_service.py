"""The card service without an event loop, as `exec` and `cards` use it."""

from contextlib import ExitStack, closing
from datetime import datetime

import pytest

from presmoke.cards.leases import Leases, holder_of
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from presmoke.host.discover_host import discover_host
from presmoke.keeper.client import Keepers
from presmoke.util.errors import PresmokeError
from tests.settings.helpers import settings_of


@pytest.fixture
def host(project, monkeypatch):
    """Four cards, their lock directory, and a way to open one more service on them."""
    monkeypatch.setenv("XDG_STATE_HOME", str(project.host / "state"))
    settings = settings_of(project, env=project.env, cards="virtual:4", card_wait_timeout=0.1)
    with Keepers() as keepers, ExitStack() as exits:
        found = discover_host(keepers, settings, project.env, True)

        def service():
            return exits.enter_context(closing(Leases("h", settings, found)))

        yield found.pool.cards, LockDir(settings.card_lock_dir), service


def test_a_lease_is_an_aligned_block_and_its_holder_says_for_what_and_since_when(host):
    cards, locks, service = host
    first, second = service(), service()
    assert first.acquire(1, "a (b)\tc").cards == (0,)
    lease = second.acquire(2, "pair")
    assert second.device_variables(lease)["ASCEND_RT_VISIBLE_DEVICES"] == "2,3"
    holder = holder_of(cards[0], locks)
    assert holder.purpose == "a (b) c" and datetime.fromisoformat(holder.since)
    assert holder_of(cards[1], locks) is None
    with pytest.raises(PresmokeError, match="no card came free within the --card-wait-timeout"):
        service().acquire(2, "late")
    first.close()
    assert holder_of(cards[0], locks) is None


def test_a_card_that_was_disabled_after_the_pool_was_chosen_is_not_leased(host):
    cards, locks, service = host
    Notes(locks).disable(cards[0], "the fan\nrattles")
    late, replies = service(), []
    late.deliver = replies.append
    assert late.acquire(2, "pair").cards == (2, 3)
    assert replies[0].reason.endswith(": the fan rattles")
    with pytest.raises(PresmokeError, match="cannot lease 4 cards: this host has 3 usable cards"):
        late.acquire(4, "all")
