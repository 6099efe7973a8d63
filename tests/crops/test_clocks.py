import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.crops.clocks import ClockPairing


def paired(raw_s, bracket_s, views):
    """Shot n of either camera shows view n % views."""
    verified = []

    def confirmed(pairs):
        verified.extend(pairs)
        return [(raw, bracket) for raw, bracket in pairs if raw % views == bracket % views]

    numbers = np.arange(max(bracket_s) + 1)
    clock = ClockPairing(raw_s, bracket_s, lambda raw: 0.1 + (numbers % views == raw % views), confirmed)
    clock.run()
    return clock, len(set(verified))


def times(count, seed):
    rng = np.random.default_rng(seed)
    true_s = np.cumsum(rng.integers(40, 600, count))
    return dict(enumerate(true_s + rng.integers(-3, 4, count))), true_s


@given(st.integers(0, 1000), st.integers(-(10**8), 10**8), st.sampled_from([1, 3, 1000]))
def test_any_offset_with_shots_missing_on_both_sides(seed, offset_s, views):
    raw_s, true_s = times(30, seed)
    raw_s = {n: time for n, time in raw_s.items() if n % 6 != 5}
    bracket_s = {n: time + offset_s for n, time in enumerate(true_s) if n % 6 != 2}
    assert paired(raw_s, bracket_s, views)[0].pairs == {n: n for n in raw_s if n in bracket_s}


@pytest.mark.parametrize("night_s", [0, 86400])
@pytest.mark.parametrize("views", [1, 1000])
def test_an_offset_that_changes(night_s, views):
    raw_s, true_s = times(24, 1)
    raw_s = {n: time + night_s * (n >= 14) for n, time in raw_s.items()}
    bracket_s = {n: time + (night_s + 3600) * (n >= 14) for n, time in enumerate(true_s)}
    assert paired(raw_s, bracket_s, views)[0].pairs == {n: n for n in range(24)}


def test_one_view_at_even_intervals_is_paired_only_if_one_offset_fits_best():
    raw_s = {n: 60.0 * n for n in range(6)}
    assert paired(raw_s, {n: 500 + 60.0 * n for n in range(6)}, 1)[0].pairs == {n: n for n in range(6)}
    assert paired(raw_s, {n: 500 + 60.0 * n for n in range(7)}, 1)[0].pairs == {}


def test_a_known_offset_rules_out_a_like_photo_from_another_time():
    raw_s, true_s = times(6, 2)
    clock, _ = paired(raw_s, dict(enumerate(true_s + 5000 * (np.arange(6) == 5))), 1000)
    assert clock.pairs == {n: n for n in range(5)}
    assert clock.contradicted([(5, 5)]) == {(5, 5)}


def test_verifications_grow_with_the_shots():
    raw_s, true_s = times(1000, 3)
    clock, verified = paired(raw_s, dict(enumerate(true_s - 777)), 10)
    assert clock.pairs == {n: n for n in range(1000)}
    assert verified < 1500


@given(st.integers(0, 1000), st.sampled_from([(20, 60), (25, 35)]))
def test_one_view_in_quick_succession_is_never_paired_wrongly(seed, gaps_s):
    rng = np.random.default_rng(seed)
    true_s = np.cumsum(rng.integers(*gaps_s, 40))
    raw_s = {n: time + rng.integers(-2, 3) for n, time in enumerate(true_s) if rng.random() > 0.1}
    bracket_s = {n: time - 2345 for n, time in enumerate(true_s) if rng.random() > 0.1}
    assert paired(raw_s, bracket_s, 1)[0].pairs == {n: n for n in raw_s if n in bracket_s}


def test_leftovers_of_a_repeated_view_found_no_offset_of_their_own():
    raw_s, true_s = times(8, 4)
    last = true_s[-1]
    clock, _ = paired(
        raw_s | {8: last + 190, 9: last + 280}, dict(enumerate(true_s)) | {10: -900, 11: -810}, 1
    )
    assert clock.pairs == {n: n for n in range(8)}
    assert clock.contradicted([(8, 10)]) == {(8, 10)}
