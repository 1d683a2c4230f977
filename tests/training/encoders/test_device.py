"""Our own choices of device, precision and batch, on a fake GPU. Nothing here has run on a real one."""

import numpy as np
import pytest
import torch

from gcbm_serve import EncoderError, SettingsError
from training.encoders import device, load_encoder
from training.encoders.device import best_device, computing, encoder_dtype, quickest_precision
from training.features.encoding import encode_files, encode_pixels


@pytest.fixture
def gpu(monkeypatch):
    """`gpu(capability)` makes PyTorch see one. Without `usable`, this build has no code for it."""

    def plug_in(capability, usable=True):
        def run_a_kernel(_):
            if not usable:
                raise RuntimeError("no kernel image is available for execution on the device")

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(device, "_run_a_kernel", run_a_kernel)
        device._device.cache_clear()

    yield plug_in
    device._device.cache_clear()


@pytest.mark.parametrize(
    ("capability", "asked", "expected"),
    [
        ((8, 6), ("auto", "auto"), ("cuda", torch.bfloat16)),
        ((7, 5), ("auto", "auto"), ("cuda", torch.float32)),
        ((7, 5), ("cuda:1", "fp16"), ("cuda:1", torch.float16)),
        ((9, 0), ("auto", "fp32"), ("cuda", torch.float32)),
        ((9, 0), ("cpu", "auto"), ("cpu", torch.float32)),
    ],
)
def test_fp16_comes_only_when_asked_for(capability, asked, expected, gpu):
    gpu(capability)
    with computing(*asked):
        assert (str(best_device()), encoder_dtype()) == expected


def test_a_gpu_that_torch_cannot_use_is_left_or_refused(gpu, capsys, gcbm, signs, tmp_path):
    gpu((6, 1), usable=False)
    assert best_device().type == "cpu"
    assert "Going on with the CPU" in capsys.readouterr().err
    assert "driver 580" in gcbm("train", signs, "--out", tmp_path / "run", "--device", "cuda", code=2).err


def test_the_environment_names_the_device_and_bf16_needs_ampere(gpu, monkeypatch):
    gpu((7, 5))
    with pytest.raises(SettingsError, match="no bf16"), computing("auto", "bf16"):
        pass
    monkeypatch.setenv("GCBM_DEVICE", "cpu")
    assert best_device().type == "cpu"


@pytest.mark.parametrize(("has_bf16", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_student_is_taught_in_bf16_only_on_a_cpu_that_has_it(has_bf16, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    with computing("cpu", "auto"), quickest_precision(best_device()):
        assert (torch.eye(2) @ torch.eye(2)).dtype == dtype


def test_the_batch_shrinks_until_it_fits(tiny_encoder):
    encoder, room = load_encoder(tiny_encoder), [3]
    pixels = np.random.default_rng(0).integers(256, size=(13, 32, 32, 3), dtype=np.uint8)
    whole = encode_pixels(pixels, encoder, 0)

    def allocate(_, inputs):
        if len(inputs[0]) > room[0]:
            raise torch.OutOfMemoryError

    encoder.register_forward_pre_hook(allocate)
    np.testing.assert_allclose(encode_pixels(pixels, encoder, 0), whole, atol=2e-3)
    room[0] = 0
    with pytest.raises(EncoderError, match="even one image"):
        encode_pixels(pixels, encoder, 0)


def test_features_of_less_precision_are_cached_apart(tiny_encoder, sign_images):
    encoder = load_encoder(tiny_encoder)
    exact = encode_files(sign_images[:2], encoder, 0)
    with computing("cpu", "bf16"):
        rough = encode_files(sign_images[:2], encoder, 0)
    assert 0 < np.abs(rough - exact).max() < 0.1
