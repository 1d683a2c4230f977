"""`--check` is training's own first step."""

import random

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve import GcbmError, SettingsError
from training.runs.run import open_run


def write_image(file, rng, kind):
    values = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, (24, 32), np.uint8)
    image, exif = Image.fromarray(values), Image.Exif()
    exif[0x0112] = 6
    match kind:
        case "plain":
            image.save(file, "PNG")
        case "turned":
            image.save(file, "JPEG", exif=exif)
        case "deep":
            Image.fromarray(values.astype(np.uint16) * 4).save(file, "PNG")
        case "float":
            Image.fromarray(values * np.float32(9)).save(file, "TIFF")
        case "pages":
            image.save(file, "TIFF", save_all=True, append_images=[image.rotate(180)])
        case "blank":
            Image.new("L", image.size).save(file, "PNG")
        case "cut":
            image.save(file, "PNG")
            file.write_bytes(file.read_bytes()[:300] + b"IEND\xaeB`\x82")


def write_data(folder, rng):
    """A table whose rows are mostly alike, and the settings for it."""
    kinds = ["plain", "turned", "deep", "float", "pages", "blank", "cut", "missing"]
    regions = ["2 2 20 20", "0.1 0.1 0.6 0.9", "mask.png", "", "22 2 31 20", "9 9 3 3", "gone.png"]
    usual, region, rows = rng.choice(kinds[:5]), rng.choice(regions[:3]), []
    mask = Image.new("L", (32, 24))
    mask.paste(255, (4, 4, 20, 20))
    mask.save(folder / "mask.png")
    for n in range(rng.choice([9, 24, 40])):
        is_odd = rng.random() < 0.1
        write_image(folder / f"{n}.png", rng, rng.choice(kinds) if is_odd else usual)
        label, spotted = rng.choice(["", "c"]) if rng.random() < 0.03 else "ab"[n % 2], rng.choice("01 ")
        roi = rng.choice(regions) if rng.random() < 0.05 else region
        rows.append(f"{n}.png,{label},{spotted},{roi},{rng.choice(['', 'mask.png'])}")
    (folder / "t.csv").write_text("\n".join(["path,label,spotted,xyxy,mask", *rows]))
    choices = {"roi": "xyxy", "masks": "mask", "stack": "max", "fit": "crop"}
    return {name: value for name, value in choices.items() if rng.random() < 0.5}


@pytest.mark.parametrize("seed", [*range(8), 30, 62])
def test_data_trains_if_and_only_if_it_passes_the_check(seed, tiny_encoder, tmp_path):
    settings = write_data(tmp_path, random.Random(seed))
    settings |= {"encoder": tiny_encoder, "epochs": 1, "calibration_folds": 0, "concept_columns": "spotted"}

    def passes(**how):
        try:
            return bool(
                gcbm_serve.train(tmp_path / "t.csv", tmp_path / "run", skip_bad=True, **settings, **how)
            )
        except GcbmError:
            return False

    assert (is_ready := passes(check=True)) == passes()
    assert not is_ready or open_run(tmp_path / "run").index.concepts == ("spotted",)


def test_words_with_embeddings_need_their_encoder(signs, phrases, tmp_path):
    with pytest.raises(SettingsError, match="Name it with --encoder"):
        gcbm_serve.train(signs, tmp_path / "run", concepts=phrases, embeddings=tmp_path / "e.npz", check=True)
