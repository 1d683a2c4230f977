"""`hf:` SigLIP and CLIP, as tiny copies with random weights, against the library's own scores."""

import io
import json
import string

import numpy as np
import pytest
import sentencepiece
import torch
import transformers as hf
from PIL import Image

import gcbm_serve
from gcbm_serve import EncoderError, Predictor, SettingsError
from tests.training.encoders.test_processors import SMALL, SQUARE, VIT
from training.encoders import load_encoder
from training.features import cache
from training.features.encoding import encode_texts
from training.runs.run import open_run

PHRASES = ["A red circle", "an arrow, white on blue!", "a cross " * 20]
LENGTH = 24


def siglip(folder):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*PHRASES, string.ascii_lowercase]),
        model_writer=(pieces := io.BytesIO()),
        model_type="char",
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    tokenizer = hf.SiglipTokenizer(
        str(folder / "spiece.model"), model_max_length=LENGTH, model_input_names=["input_ids"]
    )
    text = {
        **SMALL,
        "vocab_size": 64,
        "max_position_embeddings": LENGTH,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    processor = hf.SiglipProcessor(hf.SiglipImageProcessor(size=SQUARE), tokenizer)
    return hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=VIT)), processor, "max_length"


def clip(folder):
    letters = [letter + end for letter in string.ascii_lowercase + ",!" for end in ("", "</w>")]
    vocabulary = {token: at for at, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = hf.CLIPTokenizer.from_pretrained(folder, model_max_length=LENGTH)
    text = {
        **SMALL,
        "vocab_size": 58,
        "max_position_embeddings": LENGTH,
        "bos_token_id": 56,
        "eos_token_id": 57,
    }
    processor = hf.CLIPProcessor(
        hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE), tokenizer
    )
    return (
        hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=VIT, projection_dim=12)),
        processor,
        True,
    )


@pytest.fixture(scope="module", params=[siglip, clip])
def towers(request, tmp_path_factory):
    torch.manual_seed(0)
    model, processor, padding = request.param(folder := tmp_path_factory.mktemp("towers"))
    model.save_pretrained(folder)
    for part in (processor.image_processor, processor.tokenizer):
        part.save_pretrained(folder)
    return folder, model.eval(), processor, padding


@torch.no_grad()
def test_the_scores_are_the_librarys_own(towers, sign_images):
    folder, model, processor, padding = towers
    image = Image.open(sign_images[0]).resize((32, 32))
    encoder = load_encoder(f"hf:{folder}", for_words=True)
    theirs = model(
        **processor(text=PHRASES, images=image, padding=padding, truncation=True, return_tensors="pt")
    )
    seen = encoder(torch.tensor(encoder.preprocessing(image))[None])
    # One at a time too, since no phrase's embedding may depend on the others' lengths.
    for texts in (encoder.embed_text(PHRASES), torch.cat([encoder.embed_text([one]) for one in PHRASES])):
        ours = torch.cosine_similarity(seen, texts)
        np.testing.assert_allclose(ours, (theirs.image_embeds @ theirs.text_embeds.T)[0], atol=1e-4)
    assert ours.std() > 1e-3


def test_siglip_2_gets_lower_case_and_none_of_the_embeddings_that_were_cached_without(tmp_path, monkeypatch):
    """Its fixed-size checkpoints are SigLIP's model with Gemma's tokenizer, which keeps capitals."""
    model, processor, _ = siglip(tmp_path)
    (tmp_path / "spiece.model").unlink()
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_letters]
    tokenizer = hf.GemmaTokenizer(vocab={token: at for at, token in enumerate(tokens)}, merges=[])
    assert tokenizer("Red").input_ids != tokenizer("red").input_ids
    for part in (model, processor.image_processor, tokenizer):
        part.save_pretrained(tmp_path)
    encoder = load_encoder(f"hf:{tmp_path}", for_words=True)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_VERSION", 2)
        with cache.open_cache(encoder.spec, None, grid=0) as earlier:
            earlier.update({"Red": np.zeros(16, np.float16)})
    capital, lower, other = encode_texts(["Red", "red", "blue"], encoder)
    np.testing.assert_allclose(capital, lower, atol=1e-5)
    assert np.abs(lower - other).max() > 1e-3


def test_for_concept_labels_the_features_are_not_projected(towers):
    encoder = load_encoder(f"hf:{towers[0]}")
    assert (encoder(encoder.blank()).shape, encoder.spec.projected) == ((1, 16), False)


def test_from_words_to_an_int8_bundle_with_few_concepts_for_each_class(
    towers, signs, phrases, sign_images, tmp_path
):
    settings = {"concepts": phrases, "encoder": f"hf:{towers[0]}", "epochs": 2, "concepts_per_class": 2}
    run = gcbm_serve.train(signs, tmp_path / "run", **settings)
    assert ((open_run(run).model.head.weight != 0).sum(1) == 2).all()
    bundle = gcbm_serve.export(run, tmp_path / "bundle", precision="int8", min_agreement=0.5)
    answer = Predictor.load(bundle).predict(sign_images[0])
    assert sum(concept.contribution != 0 for concept in answer.concepts) == 2
    words = gcbm_serve.evaluate(run, out=tmp_path)["words"]
    assert (words["concepts_per_class"], list(words["accuracy"])) == (2, ["own", "random", "probe"])
    assert "Random words do about as well" in (tmp_path / "report.html").read_text()


def test_what_cannot_read_words_says_so(towers, signs, phrases, tiny_encoder, tmp_path):
    with pytest.raises(SettingsError, match="SigLIP or CLIP"):
        gcbm_serve.train(signs, tmp_path / "run", concepts=phrases, encoder=tiny_encoder)
    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        (tmp_path / name).write_bytes((towers[0] / name).read_bytes())
    with pytest.raises(EncoderError, match="tokenizer"):
        load_encoder(f"hf:{tmp_path}").embed_text(PHRASES)
