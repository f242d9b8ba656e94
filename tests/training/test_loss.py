"""Each part of the loss, against open_clip's own and against sums written out in full."""

import math

import numpy as np
import pytest
import torch
from open_clip.loss import ClipLoss
from sklearn.metrics import roc_auc_score

from ladder_ray.training.loss import TextView, between_views_loss, image_text_loss, info_nce, multi_view_loss
from ladder_ray.training.retrieval import gain, placements, retrieval

SCALE = torch.tensor(7.0, dtype=torch.float64)
REPORTS = [0, 1, 1, 2, 0, 1]
SAME = [[one == other for other in REPORTS] for one in REPORTS]


def vectors(count, seed):
    drawn = torch.randn(count, 5, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return drawn / drawn.norm(dim=1, keepdim=True)


def written_out(first, second, matches):
    def one_way(queries, keys, is_match):
        total = 0
        for at, query in enumerate(queries):
            odds = [math.exp(7 * float(query @ key)) for key in keys]
            total += np.mean([-math.log(odds[key] / sum(odds)) for key in range(len(keys)) if is_match(at, key)])
        return total / len(queries)

    return (one_way(first, second, lambda i, j: matches[i][j]) + one_way(second, first, lambda j, i: matches[i][j])) / 2


@pytest.fixture
def views():
    true_of = torch.tensor(REPORTS)[:, None] == torch.arange(3)
    return [vectors(6, 0), vectors(6, 1)], [
        TextView(vectors(3, seed), torch.tensor(REPORTS), true_of) for seed in (2, 3)
    ]


def test_with_distinct_reports_it_is_clips_loss():
    images, texts = vectors(6, 0), vectors(6, 1)
    assert info_nce(images, texts, torch.eye(6), SCALE).item() == pytest.approx(ClipLoss()(images, texts, SCALE).item())


def test_images_with_the_same_report_are_not_pushed_apart():
    together, apart = torch.eye(5)[[0, 0, 1]], torch.eye(5)[[0, 2, 1]]
    same = torch.tensor([[1, 1, 0], [1, 1, 0], [0, 0, 1]])
    assert info_nce(together, together, same, SCALE) < info_nce(apart, apart, same, SCALE)
    assert info_nce(together, together, torch.eye(3), SCALE) > info_nce(apart, apart, torch.eye(3), SCALE)


def test_each_part_and_their_weights(views):
    images, texts = views
    across = np.mean([written_out(image, text.embeddings, text.true_of) for image in images for text in texts])
    of_images, of_texts = written_out(*images, SAME), written_out(*(one.embeddings[REPORTS] for one in texts), SAME)
    same = torch.tensor(SAME)
    assert image_text_loss(images, texts, SCALE).item() == pytest.approx(across)
    assert between_views_loss(images, same, SCALE).item() == pytest.approx(of_images)
    assert between_views_loss([one.embeddings[REPORTS] for one in texts], same, SCALE).item() == pytest.approx(of_texts)
    assert multi_view_loss(images, texts, same, SCALE).item() == pytest.approx(across + of_images + of_texts / 2)


def test_one_view_has_only_the_part_across_modalities(views):
    (image, _), (text, _) = views
    loss = multi_view_loss([image], [text], torch.tensor(SAME), SCALE)
    assert loss.item() == pytest.approx(written_out(image, text.embeddings, text.true_of))


def test_retrieval_is_each_reports_auroc_and_gains_nothing_from_the_commonest_report():
    rng = np.random.default_rng(0)
    own, similarity = rng.choice(3, 200, p=[0.8, 0.1, 0.1]), rng.normal(size=(200, 3)).round(1)
    aurocs = np.array([roc_auc_score(own == at, similarity[:, at]) for at in range(3)])
    assert retrieval(similarity, own).auroc == pytest.approx(aurocs[own].mean())
    constant = retrieval(np.tile([1.0, 0, 0], (200, 1)), own)
    assert (constant.auroc, constant.recall_at_1) == (0.5, np.mean(own == 0))


def test_the_best_of_several_encoders_that_know_nothing_is_seldom_called_better():
    rng, called = np.random.default_rng(0), 0
    groups = np.arange(120) // 2
    for _ in range(300):
        own = rng.choice(3, 60, p=[0.6, 0.2, 0.2])[groups]
        before, *tried = (placements(rng.normal(size=(60, 3))[groups], own) for _ in range(5))
        called += gain(before, max(tried, key=np.mean), groups, 4).interval[0] > 0
    assert called <= 15
