from ladder_ray.data.vocabulary import vocabulary


def test_lacking_a_phrase_is_said_in_positive_words_where_there_are_some():
    lacking = {one.phrase: one.lacks for one in vocabulary()}
    assert lacking["dark-coloured"] == "where the subject is lighter in colour"
    assert lacking["beige"] == "where the subject is not beige"
