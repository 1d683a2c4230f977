import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcbm_serve import OverrideError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import parse_assignments, parse_overrides

NAMES = ["wing::black", "wing::white", "shape::round", "shape::Oval", "shape::2", "spotted", "n>=3"]
SCHEMA = ConceptSchema.from_names(NAMES, exclusive=["shape"])


def given_values(overrides):
    row = parse_overrides(overrides, SCHEMA)
    return {name: round(float(value), 4) for name, value in zip(NAMES, row, strict=True) if value != -1}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (None, {}),
        ({"spotted": None, "shape": None}, {}),
        ({"spotted": True, "wing::black": np.False_}, {"spotted": 1, "wing::black": 0}),
        ({"spotted": " Yes ", "n>=3": "0.25"}, {"spotted": 1, "n>=3": 0.25}),
        ({"shape": "oval"}, {"shape::round": 0, "shape::Oval": 1, "shape::2": 0}),
        ({"shape": 2.0}, {"shape::round": 0, "shape::Oval": 0, "shape::2": 1}),
        ({"shape::round": 0.8}, {"shape::round": 0.8}),
        ({"wing": "black"}, {"wing::black": 1}),
        ({"wing::black": 1, "wing::white": 1}, {"wing::black": 1, "wing::white": 1}),
    ],
)
def test_overrides_become_a_row(overrides, expected):
    assert given_values(overrides) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"spoted": 1}, "Did you mean 'spotted'"),
        ({"spotted": 1.01}, "from 0 to 1"),
        ({"spotted": -1}, "from 0 to 1"),
        ({"spotted": math.nan}, "from 0 to 1"),
        ({"spotted": "nan"}, "from 0 to 1"),
        ({"spotted": 10**400}, "from 0 to 1"),
        ({"spotted": [1]}, "from 0 to 1"),
        ({"shape": "square"}, "'round', 'Oval', '2'"),
        ({"shape::round": 0.7, "shape::Oval": 0.7}, "sum to 1.4"),
        ({"shape::round": 0, "shape::Oval": 0, "shape::2": 0}, "sum to 0"),
        ({"shape": "round", "shape::round": False}, "set both"),
        (["spotted"], "must map"),
    ],
)
def test_bad_overrides_name_the_cause(overrides, message):
    with pytest.raises(OverrideError, match=message):
        parse_overrides(overrides, SCHEMA)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3
)


@given(
    st.dictionaries(
        st.sampled_from([*NAMES, "shape", "wing"]) | st.text(), JSON | st.floats(0, 1), max_size=4
    )
)
def test_any_json_is_refused_clearly_or_gives_a_valid_row(overrides):
    try:
        row = parse_overrides(overrides, SCHEMA)
    except OverrideError:
        return
    assert ((row == -1) | ((row >= 0) & (row <= 1))).all()
    assert row[2:5].clip(min=0).sum() <= 1.001


@given(st.dictionaries(st.sampled_from(["wing::black", "spotted", "n>=3", "shape::round"]), st.floats(0, 1)))
def test_text_and_order_change_nothing(overrides):
    texts = [f"{name}={value!r}" for name, value in reversed(overrides.items())]
    assert given_values(parse_assignments(texts, SCHEMA)) == given_values(overrides)


@pytest.mark.parametrize(
    ("texts", "message"), [(["spotted"], "NAME=VALUE"), (["spotted=1", "spotted=0"], "twice")]
)
def test_bad_assignments(texts, message):
    with pytest.raises(OverrideError, match=message):
        parse_assignments(texts, SCHEMA)
