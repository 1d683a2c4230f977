import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image

from gcbm_serve import EncoderError
from training.encoders import load_encoder, reload_encoder


def ours(encoder, image, grid=0):
    return encoder(torch.tensor(encoder.preprocessing(image))[None], grid)


def folder_of(name):
    return Path(name.partition(":")[2])


@pytest.fixture(params=[(120, 60), (60, 90)], ids=["wide", "tall"])
def image(request, sign_images):
    """Not square: a square would hide a difference in resizing or cropping."""
    return Image.open(sign_images[1]).resize(request.param)


def assert_alike(found, expected):
    assert torch.cosine_similarity(found, expected).item() > 0.9995


def test_hf_agrees_with_the_librarys_own_pipeline(tiny_encoder, image):
    folder = folder_of(tiny_encoder)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(folder)(**inputs)
    encoder = load_encoder(tiny_encoder)
    assert_alike(ours(encoder, image), expected.pooler_output)
    assert_alike(ours(encoder, image, grid=4).flatten(1), expected.last_hidden_state.flatten(1))


def test_a_classifiers_vit_gives_its_class_token_and_not_a_random_pooler(tmp_path, image):
    config = transformers.ViTConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=32,
        patch_size=8,
    )
    classifier, processor = (
        transformers.ViTForImageClassification(config).eval(),
        transformers.ViTImageProcessor(size=32),
    )
    classifier.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    expected = classifier.vit(**processor(image, return_tensors="pt")).last_hidden_state[:, 0]
    assert_alike(ours(load_encoder(f"hf:{tmp_path}"), image), expected)
    assert ours(load_encoder(f"hf:{tmp_path}", 16), image, grid=4).shape == (1, 5, 16)


def test_timm_agrees_with_the_librarys_own_pipeline(image):
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    encoder = load_encoder("timm:resnet18.a1_in1k")
    assert torch.cosine_similarity(ours(encoder, image), reference(transform(image)[None])).item() > 0.99
    assert ours(encoder, image, grid=9).shape == (1, 1 + 7 * 7, 512)
    pooled = torch.nn.functional.adaptive_avg_pool2d(
        ours(encoder, image, grid=7)[:, 1:].mT.unflatten(2, (7, 7)), 4
    )
    torch.testing.assert_close(ours(encoder, image, grid=4)[:, 1:], pooled.flatten(2).mT)
    assert len(encoder.spec.revision) == 40


def test_open_clip_agrees_with_the_librarys_own_pipeline(tiny_clip, image):
    name = f"local-dir:{folder_of(tiny_clip)}"
    reference, transform = open_clip.create_model_from_pretrained(name)
    encoder = load_encoder(tiny_clip)
    assert_alike(ours(encoder, image), reference.eval().encode_image(transform(image)[None]))
    assert_alike(
        encoder.embed_text(["a sign"]), reference.encode_text(open_clip.get_tokenizer(name)(["a sign"]))
    )
    assert ours(encoder, image, grid=4).shape == (1, 17, 32)


@pytest.mark.parametrize("source", ["tiny_encoder", "tiny_clip"])
def test_missing_or_partial_weights_never_become_random_ones(request, source, tmp_path):
    name = request.getfixturevalue(source)
    folder = shutil.copytree(folder_of(name), tmp_path / "copy")
    (weights,) = folder.glob("*.safetensors")
    tensors = safetensors.torch.load(weights.read_bytes())
    del tensors[max(key for key in tensors if "norm" in key or "ln_" in key)]
    for damage in (
        lambda: safetensors.torch.save_file(tensors, weights),
        lambda: weights.write_bytes(b"x"),
        weights.unlink,
    ):
        damage()
        with pytest.raises(EncoderError, match="Can't load the encoder"):
            load_encoder(f"{name.partition(':')[0]}:{folder}")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dinov2", "hf:NAME, timm:NAME"),
        ("hf:./nowhere", "no folder"),
        ("timm:resnet81.a1_in1k", "Did you mean 'resnet18.a1_in1k'"),
        ("open_clip:ViT-B-16/openai", "ViT-B-16-quickgelu/openai"),
        ("open_clip:ViT-B-16/opnai", "Did you mean 'openai'"),
    ],
)
def test_a_wrong_name_says_how_to_mend_it(name, message):
    with pytest.raises(EncoderError, match=message):
        load_encoder(name)


def test_a_run_gets_the_same_weights_or_none(tiny_encoder, tiny_clip, tmp_path, image):
    encoder = load_encoder(tiny_encoder)
    moved = shutil.copytree(folder_of(tiny_encoder), tmp_path / "moved")
    np.testing.assert_array_equal(
        ours(reload_encoder(encoder.spec, encoder.preprocessing, f"hf:{moved}"), image), ours(encoder, image)
    )
    with pytest.raises(EncoderError, match="not the encoder that the model was trained on"):
        reload_encoder(encoder.spec, encoder.preprocessing, tiny_clip)
