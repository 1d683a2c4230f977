"""How a new model comes to read its images."""

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve import SettingsError
from tests.gcbm_serve.images.test_declared import dicom, tiff
from training.pipeline.train import plan
from training.runs.run import open_run


def write_table(folder, images, run=3):
    """The odd images are of one class, and the even ones of another. Every other `run` is marked."""
    lines = ["path,label,marked"]
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.tif")
        lines.append(f"{number}.tif,{('plain', 'odd')[number % 2]},{number // run % 2}")
    (folder / "table.csv").write_text("\n".join(lines))
    return folder / "table.csv"


def noise(count, low, high, dtype, shape=(40, 40)):
    return np.random.default_rng(0).uniform(low, high, (count, *shape)).astype(dtype)


def preprocessing_for(table, encoder, **flags):
    return plan(table, None, {"encoder": encoder, "fine_tune": True, **flags}).inputs().encoder.preprocessing


@pytest.mark.parametrize(
    ("low", "high", "dtype", "kind"),
    [(0, 4095, "u2", "uint16"), (29300, 30320, "u2", "uint16"), (-20, 45, "f4", "float")],
)
def test_the_window_follows_the_data_and_no_stray(low, high, dtype, kind, tmp_path, tiny_encoder, gcbm):
    images = noise(30, low, high, dtype)
    images[:, 3, 3], images[7] = 65535, images[7] * 2  # A hot pixel, and an image from another sensor.
    table = write_table(tmp_path, images)
    assert preprocessing_for(table, tiny_encoder).windows == {
        kind: pytest.approx((low, high), abs=0.01 * (high - low))
    }
    assert f"Images of {kind} values, mostly from" in gcbm("train", table, "--check").err


def test_a_window_can_be_given_and_a_full_range_is_left(tmp_path, tiny_encoder, signs):
    table = write_table(tmp_path, noise(12, 5000, 60000, "u2"))
    assert preprocessing_for(table, tiny_encoder).windows == {"uint16": (0, 65536)}
    assert preprocessing_for(table, tiny_encoder, window=(7, 9000)).windows == {"uint16": (7, 9000)}
    with pytest.raises(SettingsError, match="more than 8 bits"):
        preprocessing_for(signs, tiny_encoder, window=(7, 900))


@pytest.mark.parametrize(
    ("shape", "flags", "mode", "words"),
    [
        (
            (40, 160),
            [],
            "pad",
            "kept whole, padded to a square (--fit pad). --fit crop would cut off up to 75%",
        ),
        ((64, 48), [], "pad", "kept whole"),
        ((40, 160), ["--fit", "squash"], "squash", "kept whole, squashed"),
        ((40, 160), ["--fit", "crop"], "shorter_side", "The centre crop cuts off up to 75%"),
        ((40, 41), [], "pad", "near square. Each is kept whole"),
    ],
)
def test_nothing_is_cut_off_unasked(shape, flags, mode, words, tmp_path, tiny_encoder, gcbm):
    table = write_table(tmp_path, [*noise(11, 0, 255, "u1"), *noise(1, 0, 255, "u1", shape)])
    assert words in " ".join(gcbm("train", table, "--check", *flags).err.split())
    assert preprocessing_for(table, tiny_encoder, fit=flags[1] if flags else None).mode == mode


def test_a_faint_mark_at_the_edge_of_a_wide_thermal_image_is_learned(tmp_path, tiny_encoder):
    images = noise(60, 29440, 29540, "u2", (48, 96))
    images[1::2, :, :12] += 150  # In 8 bits without a window, all of this is one grey.
    table = write_table(tmp_path, images, run=1)
    options = {"encoder": tiny_encoder, "model": "cbm", "epochs": 50, "learning_rate": 0.05, "force": True}
    for fit, is_learned in ((None, True), ("crop", False)):
        run = gcbm_serve.train(table, tmp_path / "run", fit=fit, concept_columns="marked", **options)
        assert (open_run(run).index.metrics["class_accuracy"] == 1) == is_learned


def write_files(folder, files, splits=None):
    lines = ["path,label,marked,split"]
    for number, file in enumerate(files):
        (folder / f"{number}.tif").write_bytes(file)
        lines.append(
            f"{number}.tif,{('plain', 'odd')[number % 2]},{number % 2},{splits[number] if splits else ''}"
        )
    (folder / "table.csv").write_text("\n".join(lines))
    return folder / "table.csv"


def test_declared_padding_does_not_set_the_window(tmp_path, tiny_encoder):
    scans = noise(12, 24, 2024, "i2")
    scans[:, :, :12] = -32768
    tags = {"PixelPaddingValue": -32768, "RescaleSlope": 1, "RescaleIntercept": -1024}
    table = write_files(tmp_path, [dicom(scan, "<i2", 16, **tags) for scan in scans])
    assert preprocessing_for(table, tiny_encoder).windows == {
        "rescaled": pytest.approx((-1000, 1000), abs=20)
    }


def test_the_model_keeps_the_choice_of_a_stack_and_its_window_follows_that(tmp_path, tiny_encoder):
    stacks = noise(12, 0, 1000, "u2", (2, 40, 40)) + np.array([0, 3000])[:, None, None]
    table = write_files(tmp_path, [tiff(stack, "u2") for stack in stacks])
    prepare = preprocessing_for(table, tiny_encoder, stack="max")
    assert (prepare.stack, prepare.windows) == ("max", {"uint16": pytest.approx((3000, 4000), abs=10)})
    assert (prepare(tmp_path / "0.tif") == prepare(stacks[0, 1].astype("u2"))).all()


def test_a_kind_that_only_the_test_split_has_gets_a_window(tmp_path, tiny_encoder):
    files = [tiff(image, "u1" if n < 12 else "f4") for n, image in enumerate(noise(14, 0, 255, "f4"))]
    table = write_files(tmp_path, files, ["train"] * 12 + ["test"] * 2)
    assert preprocessing_for(table, tiny_encoder).windows == {"float": pytest.approx((0, 255), abs=2)}


def test_a_few_bright_pixels_on_nothing_set_the_window(tmp_path, tiny_encoder):
    images = np.zeros((12, 40, 40), "u2")
    images[range(12), range(12), 5] = 900
    assert preprocessing_for(write_table(tmp_path, images), tiny_encoder).windows == {"uint16": (0, 900)}


def test_images_that_the_window_leaves_one_colour_are_reported(tmp_path, gcbm):
    images = noise(12, 5000, 60000, "u2")
    images[:6] //= 64
    table = write_table(tmp_path, images)
    assert "images examined decode to nearly one colour" in gcbm("train", table, "--check").err
    assert "Give another with --window" in gcbm("train", table, "--check", "--window", 0, 50, code=2).err
