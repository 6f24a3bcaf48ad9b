from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from presmoke.settings import values
from presmoke.settings.table import OPTIONS
from presmoke.suite.keys import KEYS
from tests.settings.helpers import seeded

PARSERS = {*(option.parse for option in OPTIONS.values()), *KEYS.values()}
near_misses = st.text("0123456789-,/:. ~²٣(\\[*\0virtualauto", max_size=8)
scalars = near_misses | st.integers() | st.floats() | st.booleans() | st.dates()
toml_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.dictionaries(st.just("NAME") | near_misses, inner),
    max_leaves=5,
)


@seeded
@given(st.lists(toml_values, min_size=5, max_size=5))
def test_any_value_is_taken_or_refused_in_our_own_words(candidates):
    for parse in PARSERS:
        for value in candidates:
            try:
                parse(value)
            except ValueError as error:
                assert type(error) is ValueError and "invalid literal" not in str(error)


@seeded
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 4)), min_size=1), st.data())
def test_card_lists_mean_their_ranges_however_they_are_joined(ranges, data):
    words = [f"{first}-{first + more}" if more else str(first) for first, more in ranges]
    choice = values.cards(data.draw(st.sampled_from([",", " ", " , ", "\t"])).join(words))
    assert list(choice.ids) == sorted({f + n for f, more in ranges for n in range(more + 1)})
    assert values.cards(str(choice)) == values.cards(words) == choice


@seeded
@given(st.integers(-1, 9), st.integers(-1, 9))
def test_a_shard_counts_from_one(index, count):
    shown = None
    with suppress(ValueError):
        shown = str(values.shard(f"{index}/{count}"))
    assert shown == (f"{index}/{count}" if 1 <= index <= count else None)
