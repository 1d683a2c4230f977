import pytest

from gcbm_serve.errors import ImageError
from gcbm_serve.tables.roi_columns import RoiColumns

BOX = RoiColumns(["xMin", "yMin", "width_px", "height_px"])


def test_numbers_are_read_as_in_any_other_column():
    assert BOX.read(["1,5", "2", "1e1", "+20.0"]) == (1.5, 2, 11.5, 22)


@pytest.mark.parametrize("blank", ["", "NA", "None", "[]", "?", "#N/A", "not recorded"])
def test_an_unknown_region_is_blank(blank):
    assert BOX.read([blank] * 4) is None
    assert RoiColumns(["mask"]).read([blank]) is None


@pytest.mark.parametrize("cell", ["10%", "wide", "", "1e999"])
def test_a_side_that_is_no_plain_number_is_named(cell):
    with pytest.raises(ImageError, match=r"'width_px' is .*, not a number"):
        BOX.read(["1", "2", cell, "20"])
