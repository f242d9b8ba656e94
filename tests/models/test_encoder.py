import json
import platform

import numpy as np
import open_clip
import pytest
import torch
import transformers
from classifiers import TINY, load
from open_clip_folder import SIGLIP, as_open_clip
from PIL import Image
from reported import FINDINGS, tiny_encoder
from sklearn.datasets import load_sample_image
from tokenizers import Tokenizer, models, pre_tokenizers

from ladder_ray.core.arrays import unit
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.progress import Progress
from ladder_ray.core.scorers import EmbeddingProbe
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.models.encoder import EncoderSource
from ladder_ray.models.positions import spread, window
from ladder_ray.models.surrogate import load_surrogate

TEXTS = ["a photo of a pagoda", "a photo of a flower"]


@pytest.fixture(scope="module")
def photos():
    return [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")]


@pytest.fixture(scope="module")
def reference(photos):
    inputs = transformers.AutoProcessor.from_pretrained(SIGLIP)(
        text=TEXTS, images=photos, padding="max_length", return_tensors="pt"
    )
    with torch.inference_mode():
        output = transformers.AutoModel.from_pretrained(SIGLIP)(**inputs)
    return np.vstack([output.image_embeds, output.text_embeds])


def embed(source, photos):
    encoder = source.build()
    pixels = np.stack([encoder.preprocessing.cropper()(photo) for photo in photos])
    return np.vstack([encoder.embed_images(pixels), encoder.embed_texts(TEXTS)])


@pytest.mark.parametrize("library", ["transformers", "open_clip"])
@pytest.mark.slow
def test_either_library_gives_the_models_own_embeddings(library, photos, reference, tmp_path):
    settings = as_open_clip(tmp_path) if library == "open_clip" else EncoderSettings()
    assert (embed(EncoderSource(settings), photos) * reference).sum(axis=1).min() > 0.999


@pytest.mark.slow
def test_at_half_resolution_it_sees_much_the_same_and_is_saved_so(photos, reference, tmp_path):
    """With its positions interpolated, the cosines are under 0.7."""
    source = EncoderSource(EncoderSettings(), light=True)
    embeddings = embed(source, photos)
    assert (embeddings * reference).sum(axis=1).min() > 0.75
    source.build().save(tmp_path)
    assert embed(EncoderSource(EncoderSettings(model=str(tmp_path))), photos) == pytest.approx(embeddings, abs=1e-5)


@pytest.mark.slow
def test_a_probe_that_names_no_layout_gets_the_embeddings_that_it_was_fitted_to(photos, reference):
    encoder = LazyEncoder(EncoderSettings(), Progress(), light=True)
    new = encoder.probe(np.ones(2), 0)
    old = EmbeddingProbe.model_validate(new.model_dump(exclude={"layout"}))
    assert encoder.seeing_as(new) is encoder
    now, then = (embed(encoder.seeing_as(probe).source, photos) for probe in (new, old))
    assert (then * reference).sum(axis=1)[:2] == pytest.approx([0.907, 0.880], abs=0.01)  # as in release 0.3.0
    assert (now * then).sum(axis=1)[:2].max() < 0.97


@pytest.mark.parametrize("side", range(4, 14))
def test_each_register_goes_to_one_patch_and_the_others_keep_their_order(side):
    registers = torch.zeros(196, dtype=torch.bool).index_fill(0, torch.tensor([41, 55, 153, 167]), True)
    chosen = spread(registers, side)
    assert sorted(chosen[registers[chosen]].tolist()) == [41, 55, 153, 167]
    assert chosen[::side].diff().min() > 0 < chosen[: side - 2].diff().min()
    grid = window(registers, side).view(side, side)
    assert grid[:: side - 1, :: side - 1].flatten().tolist() == [41, 55, 153, 167]
    assert grid[1:-1].diff(dim=1).unique().tolist() == [1]
    assert grid[:, 1:-1].diff(dim=0).unique().tolist() == [14]


@pytest.mark.parametrize("library", ["transformers", "open_clip"])
def test_an_encoder_without_weights_is_refused_not_left_random(library, tmp_path):
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": open_clip.get_model_config("ViT-S-32")}))
    with pytest.raises(InputError, match=f"does not load with {library}"):
        EncoderSource(EncoderSettings(model=str(tmp_path), library=library)).build()


def tiny_siglip_2(folder, *, naflex):
    """At a fixed size it has SigLIP's architecture. Its tokenizer, like the released one, keeps capitals."""
    words = Tokenizer(models.WordLevel({"<pad>": 0, "dog": 1, "Dog": 2, "<unk>": 3}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(folder)
    text = TINY | {"vocab_size": 256_000, "max_position_embeddings": 4}
    if naflex:
        config = transformers.Siglip2Config(text_config=text, vision_config=TINY | {"num_patches": 16})
        processor = transformers.Siglip2ImageProcessor(max_num_patches=16)
    else:
        config = transformers.SiglipConfig(text_config=text, vision_config=TINY | {"image_size": 64})
        processor = transformers.SiglipImageProcessor(size={"height": 64, "width": 64})
    (model := transformers.AutoModel.from_config(config).eval()).save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def test_clip_reads_only_as_far_as_the_longest_text_and_gives_the_same(tmp_path):
    encoder, texts = EncoderSource(EncoderSettings(model=str(tiny_encoder(tmp_path, "CLIP")))).build(), list(FINDINGS)
    texts.append(" ".join(texts))
    padded = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts, padding="max_length", max_length=16)
    whole = encoder.model.get_text_features(**padded.convert_to_tensors("pt")).pooler_output.detach().numpy()
    lengths = []
    encoder.towers[1].encoder.register_forward_hook(lambda _, __, output: lengths.append(output[0].shape[1]))
    np.testing.assert_allclose(encoder.embed_texts(texts), unit(whole), atol=1e-5)
    assert lengths[0] < 16


def test_at_16_bits_an_encoder_gives_much_the_same(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    encoder = EncoderSource(EncoderSettings(model=str(tiny_encoder(tmp_path)))).build()

    def embedded():
        return np.vstack([encoder.embed_images(encoder.preprocessing.trial_images()), encoder.embed_texts([*FINDINGS])])

    exact = embedded()
    encoder.lower_precision()
    assert 1e-4 < np.linalg.norm(embedded() - exact, axis=1).max() < 0.05


@pytest.mark.parametrize("naflex", [False, True])
def test_a_siglip_that_is_tuned_for_the_cpu_gives_the_librarys_own_vectors(monkeypatch, tmp_path, naflex):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # so that it stays at 32 bits
    tiny_siglip_2(tmp_path, naflex=naflex)
    encoder = EncoderSource(EncoderSettings(model=str(tmp_path))).build()

    def embedded():
        unpacked = encoder.text_vectors(["dog"]).detach()  # outside inference mode
        images = encoder.embed_images(encoder.preprocessing.trial_images())
        return np.vstack([images, encoder.embed_texts(["dog"]), unpacked])

    exact = embedded()
    encoder.lower_precision()
    np.testing.assert_allclose(embedded(), exact, atol=1e-5)
    assert any(getattr(one, "gelu", False) for one in encoder.model.modules()) == (platform.machine() == "x86_64")


def test_siglip_2_reads_lower_case(tmp_path):
    model, _ = tiny_siglip_2(tmp_path, naflex=False)
    embedded = EncoderSource(EncoderSettings(model=str(tmp_path))).build().embed_texts(["Dog", "dog"])
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path)(
        ["dog", "Dog"], padding="max_length", max_length=4, return_tensors="pt"
    )
    lower, capital = torch.nn.functional.normalize(model.get_text_features(**tokens).pooler_output).detach().numpy()
    np.testing.assert_allclose(embedded, [lower, lower], atol=1e-5)
    assert not np.allclose(lower, capital, atol=1e-3)


def test_a_naflex_model_embeds_a_square_image_as_its_processor_would_have_it(tmp_path, photos):
    model, processor = tiny_siglip_2(tmp_path, naflex=True)
    squares = [photo.resize((64, 64)) for photo in photos]
    own = model.get_image_features(**processor(squares, return_tensors="pt")).pooler_output.detach()
    encoder, surrogate = EncoderSource(EncoderSettings(model=str(tmp_path))), load_surrogate(str(tmp_path), None, None)
    np.testing.assert_allclose(embed(encoder, squares)[:2], torch.nn.functional.normalize(own), atol=1e-5)
    pixels = np.stack(list(map(surrogate.preprocessing.cropper(), squares)))
    np.testing.assert_allclose(surrogate.build().embed_images(pixels), own, atol=1e-5)


def test_a_tag_that_was_trained_with_quick_gelu_gets_it_wherever_the_network_is_built(monkeypatch, tmp_path):
    """A tiny architecture is registered with open_clip, with weights that are tagged as OpenAI's are."""
    vision = {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16}
    config = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": {"width": 8, "heads": 1, "layers": 1}}
    trained = open_clip.CLIP(**config, quick_gelu=True).eval()
    trained.visual.transformer.resblocks[0].mlp.c_proj.weight.data *= 20
    torch.save(trained.state_dict(), weights := tmp_path / "weights.pt")
    tags = {"openai": {"file": str(weights), "quick_gelu": True}, "plain": {"file": str(weights)}}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", tags)
    inputs = 3 * torch.randn(2, 3, 32, 32)
    expected = torch.nn.functional.normalize(trained.encode_image(inputs)).detach()

    def source(name):
        return EncoderSource(EncoderSettings(model=str(name), library="open_clip"))

    (saved := tmp_path / "saved").mkdir()
    source("Tiny:openai").build().save(saved)
    for name, is_right in (("Tiny:openai", True), (saved, True), ("Tiny:plain", False)):
        assert torch.allclose(source(name).build().vectors(inputs), expected, atol=1e-5) == is_right
    rebuilt = load("zero-shot:open_clip:Tiny:openai", ("cat", "dog")).backbone.build()
    assert torch.allclose(rebuilt.vectors(inputs), expected, atol=1e-5)
    assert not source("Tiny:openai").has_fingerprint(digest("open_clip", "Tiny:openai"))  # that of its GELU embeddings
