"""What Ladder asks of language models: captions, and hypotheses with test sentences (LADDER, section 2.2)."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from ladder_ray.core.hypotheses import Hypothesis, plain_sentence, subject
from ladder_ray.core.protocols import LanguageModel, Prompt

_LONGEST_QUOTE = 300


# Every length is bounded, or a small model talks until its tokens run out.
class Caption(BaseModel):
    caption: str = Field(min_length=20, max_length=200)


class Guess(BaseModel):
    attribute: str = Field(min_length=3, max_length=40)
    sentences: list[Annotated[str, Field(min_length=8, max_length=100)]] = Field(min_length=2, max_length=4)


class Guesses(BaseModel):
    hypotheses: list[Guess] = Field(min_length=1, max_length=5)


def caption(vlm: LanguageModel, image: bytes) -> str:
    question = "Describe this picture in one sentence: what it shows, its colours, and the setting."
    return " ".join(vlm.ask(Prompt(question, (image,)), Caption).caption.split())


def hypothesise(llm: LanguageModel, class_name: str | None, sentences: Sequence[str]) -> list[Hypothesis]:
    """Attributes that recur in the sentences retrieved for one side, the right images or the wrong ones."""
    thing = subject(class_name)
    listing = "\n".join(f"- {sentence[:_LONGEST_QUOTE]}" for sentence in sentences)
    question = (
        f'These sentences describe one group of images of the class "{thing}", the most typical first:\n\n'
        f"{listing}\n\n"
        "An image classifier treats this group differently from the other images of the class. Name up to five "
        "different visible attributes that recur in the sentences and might be the cause: a colour, a place, an "
        "object, a quality of the image, a finding or a device. The class itself is not an attribute.\n"
        'For each hypothesis give "attribute", a noun phrase of one to four words, and "sentences", three short '
        f"captions for an image of a {thing} with that attribute. Each caption must mention the attribute, and "
        "nothing else."
    )
    hypotheses = {}
    for guess in llm.ask(Prompt(question), Guesses).hypotheses:
        phrase = " ".join(guess.attribute.split()).strip('."')
        tests = tuple(dict.fromkeys(guess.sentences))
        if phrase:
            hypotheses[phrase.casefold()] = Hypothesis(
                phrase, f'with "{phrase}"', f'without "{phrase}"', tests, (plain_sentence(class_name),)
            )
    return list(hypotheses.values())
