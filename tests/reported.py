"""Drawn images with reports, and a small encoder with random weights that can learn to read them."""

import numpy as np
import pandas as pd
import tokenizers
import torch
import transformers
from PIL import Image

SIDE = 32
FINDINGS = {"nodule": (230, 40, 40), "effusion": (40, 230, 40), "chest tube": (40, 40, 230)}
WORDS = "[PAD] [UNK] . nodule effusion chest tube there is a small the lungs are clear no findings"


def drawn(shown, rng):
    """Each finding is a patch of its own colour, somewhere on a noisy grey."""
    pixels = rng.normal(110, 12, (SIDE, SIDE, 3))
    for place, colour in enumerate(FINDINGS.values()):
        if shown[place]:
            top, left = 10 * place + rng.integers(3), rng.integers(SIDE - 16)
            pixels[top : top + 9, left : left + 16] = colour
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def report(shown, patient):
    """Every report names every finding, so only negation tells them apart."""
    said = [f"There is a {name}." if there else f"No {name}." for name, there in zip(FINDINGS, shown, strict=True)]
    return f"NAME: Secret{patient}\n\nINDICATION: Evaluate nodule.\n\nFINDINGS: {' '.join(said)} The lungs are clear."


def write_pairs(folder, patients):
    """`patients` counts them by split. Each has two images, with the same findings."""
    rng, rows = np.random.default_rng(0), []
    (folder / "images").mkdir(parents=True)
    for patient, split in enumerate(name for name, count in patients.items() for _ in range(count)):
        shown = rng.random(len(FINDINGS)) < 0.3
        for view in "ab":
            drawn(shown, rng).save(folder / (name := f"images/{patient}{view}.png"))
            own = {"file_name": name, "split": split, "patient": f"p{patient}", "report": report(shown, patient)}
            rows.append(own | dict(zip(FINDINGS, shown.astype(int), strict=True)))
    pd.DataFrame(rows).to_csv(folder / "metadata.csv", index=False)
    return folder


def tiny_encoder(folder, kind="Siglip"):
    torch.manual_seed(0)
    tower = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 64}
    text = {"vocab_size": 32, "max_position_embeddings": 16, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = getattr(transformers, f"{kind}Config")(
        vision_config=tower | {"image_size": SIDE, "patch_size": 8}, text_config=tower | text
    )
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS.split())}, "[UNK]")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    inputs = ["input_ids", "attention_mask"]
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", model_input_names=inputs
    ).save_pretrained(folder)
    square = {"height": SIDE, "width": SIDE}
    sizes = {"size": square} if kind == "Siglip" else {"size": {"shortest_edge": SIDE}, "crop_size": square}
    getattr(transformers, f"{kind}ImageProcessor")(**sizes).save_pretrained(folder)
    return folder
