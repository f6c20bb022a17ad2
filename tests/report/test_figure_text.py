"""Figures as text."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftzoo.report.tables import figure, signed_figure


@pytest.mark.parametrize(
    ("value", "like", "text"),
    [
        (0.035, None, "0.035"),
        (0.009872, None, "0.00987"),
        (0.009872, 0.035, "0.010"),
        (12.3, None, "12.30"),
        (9.5, 12.3, "9.50"),
        (987.6, 12345.6, "988"),
        (12345.6, None, "12,346"),
        (-0.0001, 0.5, "0.000"),
        (0.24, 2467.0, "0.24"),
        (-0.4, 0.00002, "-0.4000"),
        (2e-17, 0.5, "0.000"),
        (1e20, 1, "1e+20"),
        (3e-9, None, "3e-09"),
        (0.25, math.nan, "0.250"),
        (0.25, math.inf, "0.250"),
        (math.nan, 1, "undefined"),
    ],
)
def test_a_figure_has_the_places_of_the_score_that_it_stands_beside(value, like, text):
    assert figure(value, like) == text


@given(st.floats(allow_nan=False, allow_subnormal=False, min_value=-1e300, max_value=1e300))
def test_a_figure_alone_keeps_its_leading_digits(value):
    assert float(signed_figure(value).replace(",", "")) == pytest.approx(value, rel=0.05, abs=0)
