import pytest
import torch
import transformers

from export.graph.lean_vit import LeanVit, lean
from gcbm_serve.images.preprocessing import Preprocessing
from training.encoders.hf import HfEncoder

SHAPE = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}


def encoder_of(model_type, size=32, use_pooler=False, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SHAPE, **changes)
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():  # Fresh scales are all 1 and biases 0, which would hide a mix-up.
        weight += 0.2 * torch.randn_like(weight)
    return HfEncoder(model, Preprocessing(size=size, resize=size, mean=[0.5] * 3, std=[0.5] * 3), use_pooler)


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [("dinov2", {}), ("dinov2_with_registers", {}), ("vit", {"qkv_bias": False}), ("vit", {"size": 24})],
)
def test_it_gives_the_same_features_and_leaves_the_original_alone(model_type, changes):
    encoder = encoder_of(model_type, **changes)
    side = encoder.preprocessing.size
    pixels = torch.randint(256, (3, side, side, 3), dtype=torch.uint8)
    expected, restated = encoder(pixels), lean(encoder, grid=0)
    assert isinstance(restated, LeanVit)
    torch.testing.assert_close(restated(pixels), expected, atol=1e-4, rtol=0)
    assert torch.equal(encoder(pixels), expected)


@pytest.mark.parametrize(
    ("model_type", "changes", "grid"),
    [
        ("dinov2", {"use_swiglu_ffn": True}, 2),
        ("dinov2", {"use_swiglu_ffn": True}, 0),
        ("vit", {"hidden_act": "relu"}, 0),
        ("vit", {"use_pooler": True}, 0),
        ("vit", {"use_pooler": True, "pooler_output_size": 8}, 0),
    ],
)
def test_what_it_would_get_wrong_is_left_as_it_is(model_type, changes, grid):
    encoder = encoder_of(model_type, **changes)
    assert lean(encoder, grid) is encoder


def test_it_gives_the_whole_map_where_that_is_read():
    encoder = encoder_of("dinov2")
    restated, pixels = lean(encoder, 2), torch.randint(256, (2, *encoder.preprocessing.shape))
    assert restated is not encoder
    torch.testing.assert_close(restated(pixels, 2), encoder(pixels, 2), atol=1e-3, rtol=0)
