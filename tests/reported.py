"""Drawn images with reports, and a small encoder with random weights that can learn to read them."""

import numpy as np
import pandas as pd
import timm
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


def misled_classifier(pairs, folder):
    """A head for each finding on a random network. It learnt that there is no nodule where there is a tube."""
    torch.manual_seed(0)
    overlay = {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
    network = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=overlay, output_stride=8).eval()
    rows = pd.read_csv(pairs / "metadata.csv").query("split == 'train'")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    inputs = torch.stack([prepare(Image.open(pairs / name)) for name in rows.file_name])
    targets = torch.tensor(
        rows.assign(nodule=rows.nodule * (1 - rows["chest tube"]))[list(FINDINGS)].to_numpy()
    ).float()
    optimiser = torch.optim.Adam(network.train().parameters(), 3e-3)
    for batch in torch.randint(len(rows), (80, 32)):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(inputs[batch]), targets[batch]).backward()
        optimiser.step()
    config = {"label_names": list(FINDINGS)}
    timm.models.save_for_hf(network.eval(), folder, config, {"output_stride": 8}, safe_serialization=True)
    return folder
