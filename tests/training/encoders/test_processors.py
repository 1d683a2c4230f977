"""Encoders whose libraries do something unusual, each as a tiny copy with random weights."""

import json
import shutil

import pytest
import tokenizers
import torch
import transformers as hf
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image

import gcbm_serve
from gcbm_serve import EncoderError
from tests.training.encoders.test_encoders import folder_of, ours
from training.encoders import base, load_encoder

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT = {**SMALL, "image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return f"hf:{folder}"


@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": SQUARE}),  # Blue first.
        ("Levit", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),  # Resizes to 8/7 of that.
        ("EfficientNet", {"size": SQUARE, "include_top": True}),  # Normalises twice.
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ViT", {"size": SQUARE, "do_normalize": False}),
    ],
)
def test_a_processors_options_are_followed(processor, options, tmp_path, sign_images):
    processor = getattr(hf, f"{processor}ImageProcessor")(**options)
    encoder = load_encoder(saved(tmp_path, hf.ViTModel(hf.ViTConfig(**VIT)), processor))
    image = Image.open(sign_images[1]).resize((128, 64))
    found = encoder.normalised(torch.tensor(encoder.preprocessing(image))[None])
    expected = processor(image, return_tensors="pt")["pixel_values"]
    assert (found - expected).abs().mean() < 0.03 * expected.std()


def test_a_processor_that_cannot_be_restated_is_refused(tmp_path):
    processor = hf.ViTImageProcessor(size=SQUARE, do_resize=False)
    with pytest.raises(EncoderError, match="its own processor does more"):
        load_encoder(saved(tmp_path, hf.ViTModel(hf.ViTConfig(**VIT)), processor))


def test_vit_mae_sees_every_patch_in_its_place(tmp_path, sign_images):
    model = hf.ViTMAEModel(hf.ViTMAEConfig(**VIT))
    encoder = load_encoder(saved(tmp_path, model, hf.ViTImageProcessor(size=SQUARE)))
    first, second = (ours(encoder, sign_images[0], grid=4) for _ in range(2))
    assert first.shape == (1, 17, 16)
    assert torch.equal(first, second)


def test_random_features_are_refused(tiny_encoder, monkeypatch):
    monkeypatch.setattr(torch.nn.LayerNorm, "forward", lambda _, tokens: torch.rand_like(tokens))
    with pytest.raises(EncoderError, match="two passes over one image"):
        load_encoder(tiny_encoder)


def test_no_kernels_are_fetched_for_training(tiny_encoder, monkeypatch):
    asked, load = [], hf.AutoModel.from_pretrained
    monkeypatch.setattr(hf.AutoModel, "from_pretrained", lambda *a, **k: asked.append(k) or load(*a, **k))
    encoder = load_encoder(tiny_encoder)
    assert asked[0]["use_kernels"] is False
    assert not encoder.train().model.use_kernels


@pytest.fixture
def hub(tiny_clip, tmp_path, monkeypatch):
    """An open_clip repository with a Hugging Face tokenizer, from which only what is asked for comes."""
    remote = shutil.copytree(folder_of(tiny_clip), tmp_path / "remote")
    config = json.loads((remote / "open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"]["hf_tokenizer_name"] = "someone/clip"
    (remote / "open_clip_config.json").write_text(json.dumps(config))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "red": 1, "blue": 2}, "<pad>"))
    hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(remote)
    (snapshot := tmp_path / ("a" * 40)).mkdir()

    def download(_, name, revision):
        if not (remote / name).exists():
            raise EntryNotFoundError(name)
        return shutil.copy(remote / name, snapshot)

    monkeypatch.setattr(base, "hf_hub_download", download)
    return remote


@pytest.mark.usefixtures("hub")
def test_open_clip_gets_its_hugging_face_tokenizer():
    red, blue = load_encoder("open_clip:someone/clip").embed_text(["red", "blue"])
    assert not torch.allclose(red, blue)


def test_a_missing_tokenizer_stops_training_before_any_encoding(hub, signs, phrases, tmp_path, monkeypatch):
    (hub / "tokenizer.json").unlink()
    monkeypatch.setattr("training.features.source.encode_files", None)
    with pytest.raises(EncoderError, match="Can't load the tokenizer"):
        gcbm_serve.train(signs, tmp_path / "run", encoder="open_clip:someone/clip", concepts=phrases)
