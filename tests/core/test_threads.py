"""Work that is shared among threads looks as if one thread had done it."""

import threading

import pytest

from shiftzoo.core.errors import ShiftzooWarning, UserError, warn
from shiftzoo.core.threads import map_in_threads


def test_warnings_and_the_first_error_come_in_the_order_of_the_items():
    last_began = threading.Event()

    def work(item):
        if item == 0:
            assert last_began.wait(30)
        warn(f"item {item}")
        if item == 3:
            last_began.set()
        if item >= 2:
            raise UserError(f"item {item} is bad")

    with pytest.warns(ShiftzooWarning) as caught, pytest.raises(UserError, match="item 2"):
        map_in_threads(work, range(4), 2)
    assert [str(it.message) for it in caught] == ["item 0", "item 1", "item 2"]
    assert map_in_threads(abs, range(-9, 0), 3) == list(range(9, 0, -1))
