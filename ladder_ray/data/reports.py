"""A clinical report, reduced to what it says the image shows, and the concepts that many patients' reports share."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ladder_ray.core.arrays import Bools
from ladder_ray.data.cells import is_missing
from ladder_ray.data.clinical_text import IDENTIFIER
from ladder_ray.data.negation import affirmed

MIN_PATIENTS = 10  # whose reports must share a concept, so that it can single out none of them
_MOST_CONCEPTS, _LONGEST_CONCEPT = 300, 6  # the commonest are kept; words
_BROADER = 1.25  # the end of a phrase is a concept too if this many times as many patients have it
NO_FINDINGS = "no findings"

_HEADING = re.compile(
    r"(\b[A-Z][A-Z /()']{2,40}|^ *[A-Za-z][a-z']+(?: [A-Za-z']+){0,3}|\b(?:Findings|Impression|Conclusion)):",
    re.MULTILINE,
)
_OF_THE_IMAGE = re.compile(r"^(?!\W*clinical).*(?:finding|impression|conclusion)", re.IGNORECASE)
# These headings are about the patient, the order or the hospital.
_ASIDE = re.compile(
    r"\b(?:clinical|indications?|history|information|details|comparisons?|technique|reason|exam(?:ination)?|procedure"
    r"|recommendations?|notification|signed|by|patient|referring|name|mrn|dob|date|age|sex|accession|radiologist"
    r"|physician|address|request|referral|background|purpose|symptoms|complaint|presentation)\b",
    re.IGNORECASE,
)
# In a structured report, the heading is the finding: "Effusion: small".
_FIELD_VALUE = re.compile(
    r" *(?:present|yes|true|positive|trace|small|mild|moderate|large|severe|(?:[1-9]|0[.,]\d)\d*(?![.)] ))\b",
    re.IGNORECASE,
)
_BULLET = r" *(?:[-*\N{BULLET}]|\d{1,2}[.)]) "
# A denial that ends in a colon covers what follows, which may be a list.
_DENIED_LIST = re.compile(
    r"\b(?:(?:no|without|negative|absence|free)(?: \w+){0,2} (?:of|for)|(?:pertinent )?negatives|negative findings)"
    rf" *:((?:[ \r]*\n{_BULLET}.*)*)",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(
    rf"\n\s*\n|^{_BULLET}|(?<=[a-z]{{2}})\.(?=[A-Z][a-z])|(?<=[.!?])(?!(?<=\bDR\.) [A-Z]{{2}})"
    r"(?<!^\?)(?<!\s\?)"  # as in "? pneumonia"
    r"(?<!\bDr\.)(?<!\bMr\.)(?<!\bMs\.)(?<!\bMrs\.)(?<!\bvs\.)(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bapprox\.)\s+",
    re.MULTILINE,
)
_SIGNATURE = re.compile(  # to the end of its paragraph
    r"\b(?:electronically signed|(?:signed|read|reviewed|dictated|reported|interpreted|transcribed|approved) by)\b"
    r"(?:.|\n(?![ \r]*\n))*",
    re.IGNORECASE,
)
_ABOUT_PEOPLE = re.compile(
    rf"\b(?:Dr|Mrs?|Ms|M\.?D)\b|\bDR\. [A-Z]{{2}}|(?i:\b(?:discussed|communicated|notified|dictated)\b|{IDENTIFIER})"
)
_ADVICE = re.compile(r"(?:^|[,;])[^,;]*\brecommend.*", re.IGNORECASE | re.DOTALL)
_ALL_WELL = re.compile(r"\b(?:normal(?:ly)?|clear|unremarkable|intact)\b")
_WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*|[^\s\w]|_")
# Words that join or hedge a report's phrases, and name nothing in the image.
_FILLER = re.compile(
    r"an?|the|and|or|of|in|on|at|to|for|from|with|within|by|as|over|along|into|than|since|there|this|these|that|it|its"
    r"|is|are|was|were|be|been|has|have|may|might|could|can|cannot|not|no|also|again|some|otherwise|x+|.*[\d\W_].*"
    r"|seen|noted|present|identified|demonstrat\w+|shows?|appears?|remains?|represent\w*|suggest\w*|reflect\w*|place"
    r"|consistent|compatible|likely|possibl[ey]|probabl[ey]|suspected|evidence|stable|unchanged|persistent|prior"
    r"|findings?|patient|excluded|question|versus|due|most|visuali[sz]ed|previous|interval|overlying|obtained|[cm]m"
)
# These say where or how much, and are no concept by themselves.
_MODIFIERS = {"left", "right", "upper", "lower", "bilateral", "mild", "moderate", "severe", "minimal", "small", "large"}


@dataclass(frozen=True)
class Report:
    """The affirmed statements of one report, in lower case."""

    abnormal: tuple[str, ...]
    normal: tuple[str, ...]  # such as "the lungs are clear"

    @classmethod
    def of(cls, text: str) -> "Report | None":
        """None if it says nothing of the image."""
        if is_missing(text.strip()) or not (sentences := list(_sentences(text))):
            return None
        said = (_spelt(part) for sentence in sentences for part in affirmed(sentence))
        # "Normal heart size with an effusion" says one thing of each kind.
        parts = dict.fromkeys(
            part for one in said for part in (one.split(" with ") if _ALL_WELL.search(one) else [one])
        )
        normal = tuple(part for part in parts if _ALL_WELL.search(part))
        return cls(tuple(part for part in parts if part not in normal), normal)

    @classmethod
    def of_caption(cls, text: str) -> "Report | None":
        """A caption says only what is there, so "a man walking past a shop" is no history."""
        sentences = (" ".join(sentence.lower().split()).strip(" .") for sentence in _SENTENCE_END.split(text))
        statements = tuple(filter(None, sentences))
        return cls(statements, ()) if statements else None

    @property
    def statements(self) -> tuple[str, ...]:
        """What is wrong comes first, since an encoder reads only the start of a long text."""
        return (*self.abnormal, *self.normal) or (NO_FINDINGS,)

    @property
    def text(self) -> str:
        return ". ".join(self.statements)

    @cached_property
    def phrases(self) -> frozenset[tuple[str, ...]]:
        """The runs of words between the fillers and the punctuation of what is abnormal."""
        words = (word for part in self.abnormal for word in (*_WORD.findall(part), "."))
        runs = " ".join("|" if _FILLER.fullmatch(word.replace("-", "")) else word for word in words).split("|")
        return frozenset(tuple(run.split()) for run in runs if run.strip())

    @cached_property
    def mentions(self) -> frozenset[str]:
        """Every stretch of a phrase, in both numbers: "small pleural effusions" mention a "pleural effusion"."""
        stretches = (
            " ".join(words[start : start + length])
            for words in self.phrases
            for length in range(1, _LONGEST_CONCEPT + 1)
            for start in range(len(words) - length + 1)
        )
        return frozenset(form for one in stretches for form in (one, _singular(one), _plural(one)))


def _singular(phrase: str) -> str:
    return re.sub(r"(?<![sui])s$", "", re.sub(r"ies$", "y", phrase))


def _plural(phrase: str) -> str:
    return phrase if phrase.endswith("s") else re.sub(r"(?<![aeou])y$", "ie", phrase) + "s"


def _spelt(statement: str) -> str:
    """A "non" joins its word, or "non displaced fracture" would mention a displaced one."""
    return re.sub(r"\bnon[ -]", "non", statement.lower())


def _sentences(report: str) -> Iterator[str]:
    """The sentences of the sections that describe the image. Lines may be wrapped."""
    joined = _DENIED_LIST.sub(lambda found: "no " + re.sub(rf"[. \r]*\n{_BULLET}", " or ", found[1]), report)
    opening, *rest = _HEADING.split(joined)
    # Where the findings have no heading of their own, they may follow an aside on the very next line.
    aside_end = r"\n\s*\n" if any(map(_OF_THE_IMAGE.search, rest[::2])) else r"\n\s*\n|\n *(?=[A-Z])"
    for heading, section in [("", opening), *zip(rest[::2], rest[1::2], strict=True)]:
        if not _OF_THE_IMAGE.search(heading):
            if _ASIDE.search(heading) or _denies_what_follows(heading):
                section = "".join(re.split(aside_end, section.strip(), maxsplit=1)[1:])
            elif _FIELD_VALUE.match(section):
                section = f"{heading}: {section.strip()}"
        sentences = _SENTENCE_END.split(_SIGNATURE.sub("", section))
        yield from filter(str.strip, (_ADVICE.sub("", one) for one in sentences if not _ABOUT_PEOPLE.search(one)))


def _denies_what_follows(heading: str) -> bool:
    """Such as "Rule out:" or "Hx:"."""
    return not any("that" in part for part in affirmed(f"{heading} that"))


def common_concepts(reports: Sequence[Report], patients: Sequence[str]) -> list[str]:
    """Return the phrases, and the ends of phrases, that many patients' reports affirm. The commonest come first.

    Where the patient is "", a report of more than a few keywords counts once, however many images it has.
    """
    whole, mentioning = defaultdict[str, set[Hashable]](set), defaultdict[str, set[Hashable]](set)
    for row, (report, known) in enumerate(zip(reports, patients, strict=True)):
        patient = known or (report if len(report.text.split()) > _LONGEST_CONCEPT else row)
        for words in report.phrases:
            whole[" ".join(words)].add(patient)
        for mention in report.mentions:
            mentioning[mention].add(patient)
    counts = {phrase: len(some) for phrase, some in mentioning.items() if len(some) >= MIN_PATIENTS}
    kept = {phrase for phrase in counts if len(whole.get(phrase, ())) >= MIN_PATIENTS / 2}
    longer = defaultdict[str, int](int)  # for the end of a phrase, the most patients that one longer form of it has
    for words in (tuple(phrase.split()) for phrase in whole):
        for start in range(1, len(words) - 1):
            end = " ".join(words[start:])
            longer[end] = max(longer[end], len(mentioning.get(" ".join(words[start - 1 :]), ())))
    kept |= {end for end, most in longer.items() if end in counts and counts[end] >= _BROADER * most}
    kept = {one for one in kept if set(one.split()) - _MODIFIERS and _singular(one) not in kept - {one}}
    return sorted(kept, key=lambda phrase: (-counts[phrase], phrase))[:_MOST_CONCEPTS]


def mentioned(reports: Sequence[Report], concepts: Sequence[str]) -> Bools:
    """Return whether each report affirms each concept. -> (reports, concepts)"""
    found = [[concept in report.mentions for concept in concepts] for report in reports]
    return np.array(found, bool).reshape(len(reports), len(concepts))
