import gcbm_serve

pytest_plugins = ["tests.browser"]


def test_the_report_can_be_read_on_a_phone(page, tiny_bundle, tmp_path):
    gcbm_serve.evaluate(tiny_bundle, out=tmp_path)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    scales = page.evaluate("[...document.images].map((image) => image.width / image.naturalWidth)")
    assert min(scales) > 0.5
    assert (
        page.locator("th", has_text="Sensitivity").first.evaluate(
            "(cell) => { const text = new Range(); text.selectNodeContents(cell); "
            "return text.getClientRects().length; }"
        )
        == 1
    )
