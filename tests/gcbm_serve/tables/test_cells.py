import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gcbm_serve.tables.cells import Names, clean_cell, guard_formula, parse_probability


@pytest.mark.parametrize(
    ("expected", "cells"),
    [
        (1, ["1", "1.0", "Yes", "TRUE", "y", "WAHR", "100%"]),
        (0, ["0", "0,0", "no.", "False", "absent"]),
        (0.25, ["0.25", "0,25", ".25", "25 %", "2.5E-1"]),
        (None, ["2", "-0.5", "inf", "1e999", "1_0", "maybe", "None", "0.1.2"]),
    ],
)
def test_probabilities(expected, cells):
    assert [parse_probability(cell) for cell in cells] == [expected] * len(cells)


@pytest.mark.parametrize("cell", ["", "?", "NA", "#N/A", "NaN"])
def test_unknown(cell):
    assert math.isnan(parse_probability(cell))


def test_names_are_found_however_typed_unless_two_could_be_meant():
    names = Names(["wing_colour", "café", "A+", "A-", "b", "B"])
    typed = ["Wing Colour", "CAFE\u0301", "a-", "B", "wing"]
    assert [names.find(text) for text in typed] == ["wing_colour", "café", "A-", "B", None]
    assert names.find("b.") is None


@settings(derandomize=True)
@given(st.text("'=+-@\t\r a1"))
def test_the_guard_stops_formulas_and_comes_off(text):
    guarded = guard_formula(text)
    assert not guarded.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    assert clean_cell(guard_formula(text.strip())) == text.strip()


def test_an_apostrophe_of_the_text_stays():
    assert guard_formula("'tis") == clean_cell("'tis") == "'tis"
