"""The contrastive loss, over one view of each image and text or over several (LADDER, appendix B.7.1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

_IMAGE_WEIGHT, _TEXT_WEIGHT = 1.0, 0.5  # of the terms within one modality, as in CXR-CLIP and Mammo-CLIP


@dataclass(frozen=True)
class TextView:
    """One text for each of n images. A text that several images drew is embedded once, so there are m."""

    embeddings: Tensor  # (m, embedding)
    drawn: Tensor  # (n,): each image's text
    true_of: Tensor  # (n, m): whether the image's own report says the text


def info_nce(first: Tensor, second: Tensor, matches: Tensor, scale: Tensor) -> Tensor:
    """Compute CLIP's symmetric cross-entropy, with each target spread evenly over all the `matches`.

    So two images with the same report are not each other's negatives. (n, embedding), (m, embedding), (n, m) -> ()
    """
    logits, matches = scale * first @ second.T, matches.to(first.dtype)
    rows, columns = (-(logits.log_softmax(way) * matches).sum(way) / matches.sum(way) for way in (1, 0))
    return (rows.mean() + columns.mean()) / 2


def image_text_loss(images: Sequence[Tensor], texts: Sequence[TextView], scale: Tensor) -> Tensor:
    """Compute DeCLIP's multi-view supervision: the mean over every view of the images with every view of the texts."""
    losses = [info_nce(image, text.embeddings, text.true_of, scale) for image in images for text in texts]
    return torch.stack(losses).mean()


def between_views_loss(views: Sequence[Tensor], same_report: Tensor, scale: Tensor) -> Tensor:
    """Pull together the (n, embedding) views of one image, or of one text. It is 0 for a single view."""
    losses = [info_nce(one, other, same_report, scale) for one, other in combinations(views, 2)]
    return torch.stack(losses).mean() if losses else scale.new_zeros(())


def multi_view_loss(images: Sequence[Tensor], texts: Sequence[TextView], same_report: Tensor, scale: Tensor) -> Tensor:
    """Compute the whole loss. Each image view is (n, embedding), and `same_report` is (n, n)."""
    return (
        image_text_loss(images, texts, scale)
        + _IMAGE_WEIGHT * between_views_loss(images, same_report, scale)
        + _TEXT_WEIGHT * between_views_loss([text.embeddings[text.drawn] for text in texts], same_report, scale)
    )
