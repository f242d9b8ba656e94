import runpy

import numpy as np
import pytest
from timm.data import ImageNetInfo

from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.data.vocabulary import EMBEDDINGS, nouns, shipped_embeddings, vocabulary
from ladder_ray.models.encoder import EncoderSource
from ladder_ray.run.texts import CachedTexts


def test_it_has_five_thousand_concepts_in_under_ten_megabytes():
    assert len({*nouns(), *(hypothesis.phrase for hypothesis in vocabulary())}) >= 5000
    assert EMBEDDINGS.stat().st_size < 10_000_000


def test_the_nouns_are_among_timms_names():
    names = {name for names in ImageNetInfo("imagenet-22k").label_descriptions() for name in names.split(", ")}
    lines = EMBEDDINGS.with_name("nouns.txt").read_text().partition("University.\n")[2].splitlines()
    assert len(lines) > 4000
    assert [noun for noun in lines if names.isdisjoint({noun, noun.partition(" ")[2]})] == []


def test_every_sentence_has_been_embedded(pytestconfig):
    script = runpy.run_path(str(pytestconfig.rootpath / "scripts/embed_vocabulary.py"))
    assert script["sentences"]() == list(shipped_embeddings()), "Run scripts/embed_vocabulary.py."


@pytest.mark.slow
def test_a_sample_of_the_embeddings_are_the_default_encoders():
    texts = np.random.default_rng(0).choice(list(shipped_embeddings()), 32, replace=False).tolist()
    own = EncoderSource(EncoderSettings()).build().embed_texts(texts)
    assert min(vector @ shipped_embeddings()[text] for text, vector in zip(texts, own, strict=True)) > 0.999


@pytest.mark.parametrize(("shift", "asked"), [(0, 5), (1, 101)])
def test_only_the_encoder_that_made_them_is_spared_the_work(tmp_path, shift, asked):
    shipped, read = shipped_embeddings(), set()

    class Encoder:
        def embed_texts(self, texts):
            read.update(texts)
            return np.stack([np.roll(shipped.get(text, np.ones(768, np.float32)), shift) for text in texts])

    texts = [*list(shipped)[:: len(shipped) // 4][:4], *list(shipped)[1:97], "a class's own name"]
    found = CachedTexts(Location.of(tmp_path), Encoder, Progress()).embed_texts(texts)
    assert len(read) == asked
    np.testing.assert_array_equal(found, Encoder().embed_texts(texts))


def test_lacking_a_phrase_is_said_in_positive_words_where_there_are_some():
    lacking = {one.phrase: one.lacks for one in vocabulary()}
    assert lacking["dark-coloured"] == "where the subject is lighter in colour"
    assert lacking["beige"] == "where the subject is not beige"
    assert all(one.holds != one.lacks for one in vocabulary())
