from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.camera.records import Tags
from ispw_tools.crops.brackets import find_brackets
from ispw_tools.survey.shots import Shot


def photo(name, taken_s, exposure_s, bias_ev=0.0, iso=100, f_number=8):
    """The first letter of the name is the view that it shows."""
    tags = Tags("DSLR", taken_s and 1e9 + taken_s, exposure_s, f_number, iso, bias_ev)
    return Shot(name, name, size=(600, 400), tags=tags)


def grouped(photos, size=None):
    def differ(joins):
        return [first.name[0] != second.name[0] for first, second in joins]

    found = find_brackets(photos, size, differ, lambda shots: [int(shot.name[-1]) % 3 for shot in shots])
    return [dict(zip((frame.name for frame in one.frames), one.evs, strict=True)) for one in found]


@given(
    st.lists(st.integers(1, 9).flatmap(lambda n: st.permutations(range(n))), min_size=1, max_size=5),
    st.sampled_from([1, 20]),
)
def test_brackets_of_any_length_and_order(orders, gap_s):
    photos, expected, now = [], [], 1
    for view, order in zip("abcde", orders, strict=False):
        for rank in order:
            photos.append(photo(f"{view}{rank}", now, 2.0**rank / 2000))
            now += gap_s
        now += 5
        expected.append({f"{view}{rank}": rank - (len(order) - 1) // 2 for rank in order})
    assert grouped(photos[::-1]) == expected


def test_exposures_longer_than_the_pause_between_brackets_of_one_view():
    times, exposures = (1, 10, 27, 60, 69, 86), (8, 16, 30) * 2
    photos = [photo(f"a{n}", *shot) for n, shot in enumerate(zip(times, exposures, strict=True))]
    assert grouped(photos) == [{"a0": -1, "a1": 0, "a2": 1}, {"a3": -1, "a4": 0, "a5": 1}]


def test_ev_comes_from_shutter_aperture_and_iso():
    photos = [photo("a0", 1, 1 / 60), photo("a1", 2, 1 / 60, iso=400), photo("a2", 3, 1 / 125, f_number=11)]
    assert grouped(photos) == [{"a2": -2, "a0": 0, "a1": 2}]


def test_a_repeated_bias_starts_a_bracket_though_the_light_changed():
    biases = (0, -2, 2) * 2
    photos = [photo(f"a{n}", 1 + n, 2 ** (bias + n // 3) / 100, bias) for n, bias in enumerate(biases)]
    assert [len(bracket) for bracket in grouped(photos)] == [3, 3]


def test_single_shots_whose_metering_wanders_are_no_bracket():
    assert len(grouped([photo("a0", 1, 1 / 100), photo("a1", 21, 1 / 125), photo("a2", 41, 1 / 80)])) == 3


def test_bracket_size_settles_what_tags_cannot():
    photos = [photo(f"a{n}", None, None, None) for n in range(1, 7)]
    assert len(grouped(photos)) == 6
    assert grouped(photos, 3) == [{"a3": None, "a1": 0, "a2": None}, {"a6": None, "a4": 0, "a5": None}]


@pytest.mark.parametrize(
    ("biases", "evs"), [((0, -1), {"b2": -1, "b1": 0}), ((0, 0), {"b2": None, "b1": None})]
)
def test_a_lost_frame_does_not_move_ev_0(biases, evs):
    whole = [photo(f"a{n}", 1 + n, 2.0**n / 100) for n in range(3)]
    short = [photo("b1", 200, 1 / 50, biases[0]), photo("b2", 201, 1 / 100, biases[1])]
    assert grouped([*whole, *short, Shot("b3", "b3", problem="empty")])[1] == evs


def test_lost_frames_in_most_brackets():
    shots = [
        photo(f"{view}{n}", 100 * ord(view) + n, 2.0**n / 100, n - 1) for view in "abc" for n in range(3)
    ]
    shots[1], shots[4] = Shot("a1", "a1", problem="empty"), Shot("b1", "b1", problem="empty")
    assert grouped(shots)[:2] == [{"a0": -1, "a2": 1}, {"b0": -1, "b2": 1}]


def test_a_raw_among_its_brackets_jpegs_may_be_a_little_larger():
    shots = [photo(f"a{n}", 1 + n, 2.0**n / 100) for n in range(3)]
    shots[2] = replace(shots[2], size=(616, 410))
    assert grouped(shots) == [{"a0": -1, "a1": 0, "a2": 1}]
