import numpy as np

from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.naming.phrases import PhraseBank


def test_the_vocabulary_takes_any_class_name_as_text():
    read = []

    class Recording:
        def embed_texts(self, texts):
            read.extend(texts)
            return np.ones((len(texts), 2))

    PhraseBank([r"{0} \1 egret"], Recording(), vocabulary()).embed_texts([one.sentences[0] for one in vocabulary()])
    assert len(read) > 300
    assert r"a photo of an orange {0} \1 egret" in read


def test_lacking_a_phrase_is_said_in_positive_words_where_there_are_some():
    lacking = {one.phrase: one.lacks for one in vocabulary()}
    assert lacking["dark-coloured"] == "where the subject is lighter in colour"
    assert lacking["beige"] == "where the subject is not beige"
    assert all(one.holds != one.lacks for one in vocabulary())
