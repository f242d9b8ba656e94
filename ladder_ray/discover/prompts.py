"""What Ladder asks of language models: captions, and hypotheses with test sentences (LADDER, section 2.2)."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated

from PIL import Image
from pydantic import BaseModel, Field

from ladder_ray.core.hypotheses import Hypothesis, plain_sentence, stems, subject
from ladder_ray.core.protocols import LanguageModel, Prompt
from ladder_ray.data.images import jpeg

_LONGEST_QUOTE, _CAPTION_SIDE = 300, 512  # characters and pixels; both bound the size of a prompt


# Every length is bounded, or a small model talks until its tokens run out.
class Caption(BaseModel):
    caption: str = Field(min_length=20, max_length=200)


class Guess(BaseModel):
    attribute: str = Field(min_length=3, max_length=40)
    sentences: list[Annotated[str, Field(min_length=8, max_length=80)]] = Field(min_length=2, max_length=3)


class Guesses(BaseModel):
    hypotheses: list[Guess] = Field(min_length=1, max_length=5)


def captions(vlm: LanguageModel, images: Iterable[Image.Image]) -> list[str]:
    """One for each image. It is empty where the model gave none."""
    question = "Describe this picture in one sentence: what it shows, its colours, and the setting."
    replies = vlm.ask_all([Prompt(question, (jpeg(image, _CAPTION_SIDE),)) for image in images], Caption)
    return [_first_statement(" ".join(reply.caption.split())) if reply else "" for reply in replies]


def _first_statement(text: str) -> str:
    """A small model may put a question first, or ramble on until it is cut off. A caption may become a cause's name."""
    return next((sentence for sentence in re.split(r"(?<=[.?]) ", text) if not sentence.endswith("?")), "")


def hypothesise(llm: LanguageModel, sides: Sequence[tuple[str, Sequence[str]]]) -> list[list[Hypothesis]]:
    """Compute {H, T} = LLM(topK) (LADDER, section 2.2) for each pair of a class name and its retrieved sentences."""
    replies, found = llm.ask_all([_question(*side) for side in sides], Guesses), []
    for (class_name, sentences), reply in zip(sides, replies, strict=True):
        suggested = reply.hypotheses if reply else []
        guesses = {" ".join(guess.attribute.split()).strip('."'): guess.sentences for guess in suggested}
        found.append([_hypothesis(phrase, tests, class_name, sentences) for phrase, tests in guesses.items() if phrase])
    return found


def _question(class_name: str, sentences: Sequence[str]) -> Prompt:
    thing = subject(class_name)
    listing = "\n".join(f"- {sentence[:_LONGEST_QUOTE]}" for sentence in sentences)
    return Prompt(
        f'These sentences describe one group of images of the class "{thing}", the most typical first:\n\n'
        f"{listing}\n\n"
        "An image classifier treats this group differently from the other images of the class. Name up to five "
        "different visible attributes that recur in these sentences, in the sentences' own words, the commonest first. "
        f"For each, write short new captions of a {thing} that mention that attribute and nothing else.\n"
        "For example, sentences about chairs with torn seats would give "
        '{"attribute": "torn seat", "sentences": ["a chair with a torn seat", "a photo of a chair whose seat is torn"]}'
    )


def _hypothesis(phrase: str, tests: Sequence[str], class_name: str | None, retrieved: Sequence[str]) -> Hypothesis:
    """Build a hypothesis whose test sentences are all about the phrase, since the phrase becomes the slice's name."""
    words, plain = stems(phrase) - stems(subject(class_name)), plain_sentence(class_name)
    # A sentence that is copied from the prompt says much else, so it is dropped too.
    own = [test for test in tests if words & stems(test) and not any(one.startswith(test.strip()) for one in retrieved)]
    sentences = tuple(dict.fromkeys([f"{plain} with {phrase}", *own]))
    return Hypothesis(phrase, f'with "{phrase}"', f'without "{phrase}"', sentences, (plain,))
