import numpy as np
import pytest
import torch
from PIL import Image

from gcbm_serve import EncoderError
from tests.biovil import write_biovil
from training.encoders.biovil import load_biovil


@pytest.mark.parametrize(("temporal", "side"), [(False, 480), (True, 448)])
@torch.no_grad()
def test_the_published_layout_loads(temporal, side, tmp_path):
    embed = write_biovil(tmp_path / "biovil.pt", temporal=temporal)
    network, transform = load_biovil(tmp_path / "biovil.pt")
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(network(images).mean((2, 3)), embed(images))
    seen = transform(Image.new("RGB", (320, 390), (51, 51, 51)))
    assert seen.shape == (3, side, side)
    assert np.allclose(seen, 0.2)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The file's code ran.",)


@pytest.mark.parametrize("content", [{"conv1.weight": torch.ones(1)}, [1], Trap()])
def test_another_file_is_refused(content, tmp_path):
    torch.save(content, tmp_path / "other.pt")
    with pytest.raises(EncoderError, match=r"other\.pt is not the weights of BioViL"):
        load_biovil(tmp_path / "other.pt")


def test_a_missing_file_is_named(gcbm, signs, tmp_path):
    said = gcbm("train", signs, "--encoder", "biovil:gone.pt", "--out", tmp_path / "run", code=2).err
    assert "Can't read gone.pt" in said
