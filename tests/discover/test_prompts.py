import pytest
from PIL import Image

from ladder_ray.discover.naming.phrases import about_another_class
from ladder_ray.discover.prompts import captions, hypothesise


class Says:
    def __init__(self, attribute, *sentences):
        self.guess = {"attribute": attribute, "sentences": sentences}

    def ask_all(self, prompts, reply):
        return [reply.model_validate({"hypotheses": [self.guess]}) for _ in prompts]


def test_a_name_is_tested_only_by_sentences_about_it():
    read = ["A black cat with white paws lies on a bed."]
    ((vague,),) = hypothesise(Says("colour", "A black cat on a bed", "A black cat asleep"), [("cat", read)])
    assert vague.sentences == ("a photo of a cat with colour",)
    ((good,),) = hypothesise(Says("white paws", "A black cat with white paws lies", "one white paw"), [("cat", read)])
    assert good.sentences == ("a photo of a cat with white paws", "one white paw")


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [("Two big dogs.", True), ("A cat beside a big dog", False), ("A big sofa", False), ("a dog", False)],
)
def test_a_sentence_that_names_only_another_class_is_known(sentence, expected):
    assert about_another_class(sentence, "cat", ("cat", "big_dog")) == expected


def test_a_caption_is_the_first_statement_of_a_reply():
    said = ["What is in the image? A blue bottle. It is in the cen", "A cat on a 2.5 m wall", "What is in the image?"]

    class Rambling:
        def ask_all(self, prompts, reply):
            return [reply(caption=text) for text in said]

    assert captions(Rambling(), [Image.new("RGB", (8, 8))] * 3) == ["A blue bottle.", "A cat on a 2.5 m wall", ""]
