"""The thresholds that every source of attributes shares. `findings.json` records them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    min_members: int = 8  # images that a slice and the rest must both have, to be compared
    largest_slice: float = 0.75  # as a share of its class. Past it, the news would be that the few others are easy
    minor_share: float = 0.2  # of the chance of a false cause, for the measured attributes and again for the subgroups
    as_good: float = 0.85  # an attribute with this share of the best one's z-score parts the images as well
    tells_class: float = 0.75  # the AUROC from which an attribute gives a class away
    two_kinds: float = 5.5  # standard deviations between two kinds of image. Refining pulls one Gaussian to about 4.5
    clear_valley: float = 0.25  # the density between a confounder's two groups, as a share of the lower peak
    same_cause: float = 0.5  # the overlap from which two causes are one
    min_fit: float = 1 / 3  # the share of a slice that its name is true of, minus that share of the other images
    min_fit_of_the_best: float = 1 / 2  # the same, for a phrase that was picked for its fit
    min_contrast: float = 0.06  # the cosine by which a name parts its two sides. An encoder that is blind moves less
    clear_gain: float = 3  # standard errors. A gain of 2 is often a lucky shift between classes, which harms one
    slight_gain: float = 1  # standard errors, for a head that removes a proven shortcut
    clear_loss: float = 2  # standard errors


THRESHOLDS = Thresholds()
