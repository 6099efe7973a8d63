import os

import pytest

from ispw_tools.jobs import Crashed, Workers


def test_a_crash_costs_only_its_own_item():
    def double(number):
        return os._exit(1) if number in (2, 7) else 2 * number

    with Workers(2, progress=False) as workers:
        results = dict(workers.map(double, range(10)))
        assert dict(workers.map(double, [1])) == {1: 2}
    assert results == {number: Crashed() if number in (2, 7) else 2 * number for number in range(10)}


def test_a_bug_in_a_worker_is_raised():
    with pytest.raises(ZeroDivisionError), Workers(1, progress=False) as workers:
        list(workers.map(lambda number: 1 / number, [1, 0]))
