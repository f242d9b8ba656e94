import numpy as np

from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.naming.phrases import PhraseBank


def sentences_for(classes):
    read = []

    class Recording:
        def embed_texts(self, texts):
            read.extend(texts)
            return np.ones((len(texts), 2))

    PhraseBank(classes, Recording(), vocabulary()).embed_texts([one.sentences[0] for one in vocabulary()])
    return read


def test_more_than_six_classes_cost_no_more_sentences():
    five, six, twenty = (len(sentences_for([f"kind {at}" for at in range(count)])) for count in (5, 6, 20))
    assert five < six == twenty


def test_the_vocabulary_takes_any_class_name_as_text():
    read = sentences_for([r"{0} \1 egret"])
    assert len(read) > 300
    assert r"a photo of an orange {0} \1 egret" in read


def test_lacking_a_phrase_is_said_in_positive_words_where_there_are_some():
    lacking = {one.phrase: one.lacks for one in vocabulary()}
    assert lacking["dark-coloured"] == "where the subject is lighter in colour"
    assert lacking["beige"] == "where the subject is not beige"
    assert all(one.holds != one.lacks for one in vocabulary())
