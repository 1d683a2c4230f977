import shutil

import numpy as np
import pytest

import gcbm_serve
from training.encoders import load_encoder
from training.features.encoding import encode_files


class Counted:
    """The tiny encoder, counting the images that it sees until it is interrupted."""

    def __init__(self, name, size=None, interrupt_after=np.inf):
        self.encoder = load_encoder(name, size)
        self.images, self.interrupt_after = 0, interrupt_after
        self.encoder.register_forward_pre_hook(self.count)

    def count(self, _, inputs):
        if self.images >= self.interrupt_after:
            raise KeyboardInterrupt
        self.images += len(inputs[0])

    def encode(self, files, grid=0):
        return encode_files(files, self.encoder, grid)


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("GCBM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("training.features.encoding._BATCH", {"cpu": 8, "cuda": 8})


@pytest.mark.usefixtures("empty_cache")
def test_an_interrupted_pass_resumes(tiny_encoder, sign_images):
    with pytest.raises(KeyboardInterrupt):
        Counted(tiny_encoder, interrupt_after=16).encode(sign_images[:30])
    resumed = Counted(tiny_encoder)
    features = resumed.encode(sign_images[:30], grid=0)
    assert resumed.images == 14
    spatial = resumed.encode(sign_images[:30], grid=4)
    assert isinstance(spatial, np.memmap)
    np.testing.assert_allclose(spatial[:, 0], features, atol=2e-3)


@pytest.mark.usefixtures("empty_cache")
def test_the_cache_goes_by_content_encoder_and_preprocessing(tiny_encoder, tiny_clip, sign_images, tmp_path):
    counted, copy = Counted(tiny_encoder), tmp_path / "copy.jpg"
    first = counted.encode([sign_images[0], shutil.copy(sign_images[0], copy)])
    assert counted.images == 1
    assert (counted.encode([shutil.copy(sign_images[1], copy)])[0] != first[1]).any()
    for other in (Counted(tiny_encoder, size=16), Counted(tiny_clip)):
        other.encode([copy])
        assert other.images == 1


@pytest.fixture(scope="module")
def arrays(tiny_encoder, sign_images):
    paths = [f"images\\{image.name}" for image in sign_images]
    return {"paths": np.array(paths)[::-1], "features": Counted(tiny_encoder).encode(sign_images)[::-1]}


def test_embeddings_train_the_same_model_as_the_images(arrays, signs, tiny_encoder, tmp_path):
    np.savez(tmp_path / "features.npz", **arrays)
    runs = [
        gcbm_serve.train(signs, tmp_path / name, encoder=tiny_encoder, epochs=2, **how)
        for name, how in [("a", {"crop": 32 / 36}), ("b", {"embeddings": tmp_path / "features.npz"})]
    ]
    assert len({(run / "weights.safetensors").read_bytes() for run in runs}) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"paths": a["paths"]}, "no array 'features'"),
        (lambda a: a | {"paths": a["paths"].astype(object)}, "Python objects"),
        (lambda a: {name: array[1:] for name, array in a.items()}, "no features for 1 of"),
        (lambda a: a | {"features": a["features"][1:]}, "one row of floats for each"),
        (lambda a: a | {"features": a["features"] * np.nan}, "NaN"),
        (lambda a: a | {"features": a["features"][:, :5]}, r"shape \(5,\)"),
        (lambda a: a | {"features": a["features"][:, ::-1]}, "is not what hf:"),
        (lambda a: a | {"features": a["features"] / 5}, "0.2 times as long"),
    ],
)
def test_wrong_embeddings_are_refused(arrays, signs, tiny_encoder, tmp_path, change, message):
    np.savez(tmp_path / "features.npz", **change(arrays))
    with pytest.raises(gcbm_serve.DataError, match=message):
        gcbm_serve.train(signs, tmp_path / "run", encoder=tiny_encoder, embeddings=tmp_path / "features.npz")
