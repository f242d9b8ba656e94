import io

import numpy as np
from PIL import Image

from ladder_ray.core.slices import Explanation
from ladder_ray.discover.sources.subgroups.explanation import explain

COLOURS = ("red", "lime", "blue")


def colour_at(content, down):
    picture = Image.open(io.BytesIO(content))
    return COLOURS[np.argmax(picture.getpixel((picture.width * 2 // 5, int(picture.height * down))))]


class Looker:
    """Answers from the pixels that it is shown."""

    def __init__(self):
        self.prompts = []

    def ask_all(self, prompts, reply):
        return [self.ask(prompt, reply) for prompt in prompts]

    def ask(self, prompt, reply):
        self.prompts.append(prompt.text)
        fields = list(reply.model_fields)
        if fields == ["caption"]:
            return reply(caption=f"a square that is all {colour_at(prompt.images[0], 0.5)}")
        if fields == ["in_common"]:
            return reply(in_common="they are " + next(name for name in COLOURS if f"all {name}" in prompt.text))
        rows = {name: colour_at(prompt.images[0], (at + 0.5) / len(fields)) for at, name in enumerate(fields)}
        return reply(**{name: f"only these are {colour}" for name, colour in rows.items()})


def test_each_round_sees_a_row_for_each_subgroup_and_what_was_said_before():
    vlm, rows = Looker(), [[Image.new("RGB", (30, 30), name)] * 2 for name in COLOURS]
    assert explain(vlm, "tile", [rows, rows]) == [
        Explanation(f"they are {name}", f"only these are {name}") for name in COLOURS
    ]
    first, second = vlm.prompts[:10], vlm.prompts[10:]  # six captions, three summaries and one contrast
    assert ("they are red" in first[6], "they are red" in second[6]) == (False, True)
    assert ("only these are blue" in first[-1], "only these are blue" in second[-1]) == (False, True)
