"""`gcbm label`, from class folders through a browser to a trained run."""

import shutil

import pytest
from playwright.sync_api import expect

import gcbm_serve
from service.labelling import app as labelling
from tests.reviewing import button, filled_cells, running
from training.demo.signs import label_of

pytest_plugins = ["tests.browser"]


@pytest.fixture
def label(gcbm, sign_images, tiny_clip, tmp_path, monkeypatch):
    """Run the command, with `work(url)` in the place of serving until Ctrl-C."""
    for image in sign_images[:80]:
        (tmp_path / "photos" / label_of(image)).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, tmp_path / "photos" / label_of(image))
    (tmp_path / "words.csv").write_text("concept,phrase\n=red,<b>a red sign</b>\nround,\n")

    def run(work, *flags, code=0):
        def serve(app, listener):
            with running(app) as url:
                work(url)

        monkeypatch.setattr(labelling, "serve_until_stopped", serve)
        files = ["--concepts", tmp_path / "words.csv", "--out", tmp_path / "labels.csv"]
        return gcbm(
            "label", tmp_path / "photos", *files, "--encoder", tiny_clip, "--port", 0, *flags, code=code
        )

    return run


def answers(table, column):
    return {
        row["path"].rpartition("/")[2]: (row[column], row["split"])
        for row in filled_cells(table)
        if column in row
    }


def save(page, total):
    button(page, "Save, next").click()
    expect(page.locator("#progress")).to_contain_text(f"{total} answers saved")


def test_answers_are_saved_resumed_and_trained_on(label, page, tiny_clip, tmp_path, capsys):
    table, shown = tmp_path / "labels.csv", []

    def begin(url):
        page.goto(url)
        expect(page.locator(".choose")).to_have_count(12)
        page.get_by_label("The concept to label").select_option("=red")
        expect(page.locator("#phrase")).to_have_text("<b>a red sign</b>")
        expect(button(page, "Save, next")).to_be_enabled()
        shown.extend(tile.get_attribute("title") for tile in page.locator(".choose").all())
        page.locator(".choose").first.click()
        page.get_by_role("button", name="Can\u2019t tell", exact=True).nth(1).click()
        save(page, 11)
        assert not page.get_by_title(shown[1]).count()
        button(page, "Back").click()
        page.get_by_title(shown[2]).click()
        page.keyboard.press("Enter")
        expect(page.locator("#concept")).to_contain_text("=red (2 yes, 9 no)")

    label(begin)
    said = dict(zip(shown, [(cell, "train") for cell in ("yes", "?", "yes", *["no"] * 9)], strict=True))
    assert answers(table, "'=red") == said

    def check(url):
        page.goto(url)
        expect(page.locator("#phrase")).to_have_text("round")
        page.locator(".choose").first.click()
        save(page, 12)

    (tmp_path / "words.csv").write_text("concept\nround\n")  # A concept that is dropped keeps its answers.
    label(check, "--check", "--seed", 5)
    assert answers(table, "'=red") == said
    assert {split for _, split in answers(table, "round").values()} == {"test"}

    (tmp_path / "words.txt").write_text("=red\nround\n")
    run = gcbm_serve.train(
        table, tmp_path / "run", concepts=tmp_path / "words.txt", encoder=tiny_clip, epochs=2
    )
    assert "11 labels teach 1 of the 2 concepts" in capsys.readouterr().err
    assert [(one["name"], one["images"]) for one in gcbm_serve.evaluate(run)["concept_aucs"]] == [
        ("round", 12)
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,age\nAda,36\n", "is not from gcbm label: it has no column 'path'"),
        (
            "path,label,split,round\nphotos/stop/0000.jpg,stop,train,yes\nphotos/stop/0000.jpg,stop,train,no\n",
            "a second, different answer for 'round'",
        ),
        ("path,label,split,round\ngone.jpg,stop,train,yes\n", "which the data lacks"),
        ("path,label,split,round\nphotos/stop/0000.jpg,stop,train,perhaps\n", "'round' is 'perhaps'"),
    ],
)
def test_a_table_that_it_would_spoil_is_left_alone(text, cause, label, tmp_path):
    (tmp_path / "labels.csv").write_text(text)
    assert cause in label(print, code=2).err
    assert (tmp_path / "labels.csv").read_text() == text


def test_a_table_from_macos_keeps_its_answers(label, tmp_path):
    (tmp_path / "photos/stop/0000.jpg").rename(tmp_path / "photos/stop/arr\u00eat.jpg")
    table = tmp_path / "labels.csv"
    table.write_text("path,label,split,round\nphotos/stop/arre\u0302t.jpg,stop,train,yes\n", encoding="utf-8")
    label(print)
    assert answers(table, "round") == {"arr\u00eat.jpg": ("yes", "train")}


def tiles(page):
    expect(button(page, "Save, next")).to_be_enabled()
    return [tile.get_attribute("title") for tile in page.locator(".choose").all()]


def cells(table):
    return {name: cell for name, (cell, _) in answers(table, "round").items()}


def on_round(page, url):
    page.goto(url)
    expect(button(page, "Save, next")).to_be_enabled()
    with page.expect_response("**/grid"):
        page.get_by_label("The concept to label").select_option("round")
    expect(page.locator("#phrase")).to_have_text("round")
    return tiles(page)


def test_a_second_tab_undoes_nothing_and_a_mended_cell_stays(label, browser, page, tmp_path):
    table = tmp_path / "labels.csv"

    def work(url):
        with browser.new_page() as other:
            first, second, *_ = names = on_round(page, url)
            assert on_round(other, url) == names
            page.get_by_title(first).click()
            save(page, 12)
            other.get_by_title(second).click()
            button(other, "Save, next").click()
            expect(other.get_by_role("alert")).to_contain_text("answered elsewhere")
        assert (cells(table)[first], cells(table)[second]) == ("yes", "no")
        table.write_text(table.read_text("utf-8-sig").replace('"yes"', '"?"'), "utf-8")
        tiles(page)
        save(page, 23)
        assert cells(table)[first] == "?"
        assert "Another gcbm label" in label(print, code=2).err
        assert (tmp_path / ".labels.csv.lock").exists()

    label(work)


def test_enter_saves_only_what_was_looked_at_and_a_slip_can_be_reached_after_a_reload(label, page, tmp_path):
    table, asked = tmp_path / "labels.csv", []

    def work(url):
        first, second, third, *_ = on_round(page, url)
        page.get_by_title(first).focus()
        page.keyboard.press("Enter")
        expect(page.get_by_title(first)).to_have_attribute("aria-pressed", "true")
        page.get_by_role("button", name="Can\u2019t tell", exact=True).nth(1).click()
        assert cells(table) == {}
        page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
        button(page, "Skip concept").click()
        page.get_by_role("button", name="Can\u2019t tell", exact=True).nth(1).click()
        # The second press comes as soon as the next grid can be saved, however slow this machine is.
        page.evaluate("performance.now = () => 0")
        page.keyboard.press("Enter")
        expect(page.locator("#progress")).to_contain_text("11 answers saved")
        tiles(page)
        page.keyboard.press("Enter")
        page.reload()
        tiles(page)
        page.keyboard.press("b")
        page.get_by_title(third).click()
        page.keyboard.press("Enter")
        expect(page.locator("#concept")).to_contain_text("round (2 yes, 9 no)")
        assert [cells(table)[name] for name in (first, second, third)] == ["yes", "?", "yes"]

    label(work)
    assert (len(cells(table)), asked) == (12, ["Your choices on this grid are not saved. Leave it?"])
