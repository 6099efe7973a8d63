import unicodedata

import pytest

from ispw_tools.errors import UsageError
from ispw_tools.survey.names import Names

ON_A_MAC = unicodedata.normalize("NFD", "café/IMG_1.dng")
NAMES = Names({ON_A_MAC: 1, "backup/IMG_1.dng": 1, "100/A.dng": 2, "101/A.dng": 3, "0f3a": 3}, "the card")


@pytest.mark.parametrize(
    ("written", "thing"),
    [("café/IMG_1.dng", 1), ("img_1", 1), (r"D:\card\100\a.DNG", 2), ("101/A", 3), ("0F3A", 3)],
)
def test_a_name_as_people_write_it(written, thing):
    assert NAMES.find(written) == thing


@pytest.mark.parametrize(
    ("written", "cause"),
    [("A", "could be 100/A.dng or 101/A.dng"), ("102/A", "not in the card"), ("", "empty")],
)
def test_an_unclear_name_is_refused_with_the_cause(written, cause):
    with pytest.raises(UsageError, match=f"^row 2: .*{cause}"):
        NAMES.find(written, "row 2")
