"""What kind of text a corpus is, going by its words: clinical or not, and English or not."""

import re
from collections.abc import Collection, Sequence

from ladder_ray.core.errors import InputError

IDENTIFIER = r"\b(?:mrn|dob|nhs (?:no|number)|(?:medical record|accession) (?:no|number)|date of birth|patient id)\b"
_SURELY_CLINICAL = re.compile(rf"{IDENTIFIER}|\b(?:findings|impression|indication|clinical history) *:", re.IGNORECASE)
_CLINICAL = re.compile(
    r"[a-z]{3}(?:itis|osis|iasis|ectasis|ectasia|megaly|opathy|ectomy|otomy|ostomy|plasia|a?emia|thorax)\b"
    r"|\b(?:pneumoni|pleura|pulmonar|mediastin|cardiac|cardiomed|hepatic|renal|intracran|vertebra|retinal|macular"
    r"|effusion|o?edema|opacit|consolidation|infiltrat|nodul|lesion|fracture|calcifi|ha?emorrhag|infarct|emphysema"
    r"|metasta|malignan|benign|carcinoma|melanoma|glaucoma|cataract|drusen|fundus|tumou?r|biopsy|radiograph|catheter"
    r"|bi-?rads|unremarkable|abnormalit|lungs|no acute|no evidence of|within normal limits)",
    re.IGNORECASE,
)
_SAMPLE = 2000  # texts
_CLINICAL_SHARE = 0.1  # of the texts. Captions of everyday photos have such a word in under one of a hundred
_FOREIGN_SHARE = 0.02  # of the reports. Under it, those that are not English are left out

_ENGLISH = re.compile(r"the|and|or|of|with|without|not|is|are|was|were|has|have|there|for|at|on|to|by|seen")
# Denials and other small words that English does not have, by language.
_FOREIGN = re.compile(
    r"kein(?:e[mnrs]?)?|ohne|nicht|und|der|das|mit|im|ist|sind|oder|bei|für|nachweis"
    r"|pas|sans|aucune?|ni|du|des|les?|une|est|avec|dans|et|de|la"
    r"|sin|hay|del|los|las|con|el|se|una|ausencia|signos|evidencia|observa|derrame|neumo\w+"
    r"|sem|n[ãa]o|há|da|dos|com|ausência|sinais"
    r"|senza|nessuna?|di|della|il|assenza|segni|si|sono|versamento|pneumotorace"
    r"|geen|zonder|niet|het|een|van|en"
    r"|ingen|inga|inget|intet|ikke|inte|ej|utan|uten|uden|och|og|ei|eikä|ilman"
    r"|bez|brak|nie|nen[íi]|nema|nije|nincs|nem|nélkül|f[ăa]r[ăa]|nu|și"
    r"|yok(?:tur)?|değil|izlenme\w+|saptanma\w+|ve|tidak|tanpa|không"
)
_BORROWED = re.compile(r"\b(?:de novo|en (?:face|bloc|plaque)|et al)")
_ABBREVIATION = re.compile(r"\b[A-Z]{2}\b")  # such as ET, LA and LE
_WORD = re.compile(r"[\w-]+")
_OTHER_SCRIPT = re.compile(r"[^\W\d_\x00-\u024f\u1e00-\u1eff]{2}")
# Without a denial or the end of a sentence, such a text is a list of findings, which needs no grammar.
_PROSE = re.compile(
    r"[。.।](?!\d)|[无無未没沒不없않]|なし|ない|ません|ず|ไม่|\b(?:не|нет|без|δεν|χωρίς|لا|بدون|عدم|אין|ללא)\b"
)


def are_clinical(texts: Sequence[str]) -> bool:
    """Whether they read as reports. One with a patient's number or a report's heading is enough."""
    sample = [text for text in texts[:: max(1, len(texts) // _SAMPLE)] if text.strip()]
    if sum(bool(_CLINICAL.search(text)) for text in sample) > _CLINICAL_SHARE * len(sample):
        return True
    return any(map(_SURELY_CLINICAL.search, texts))


def is_foreign(text: str) -> bool:
    """Whether it has more of other languages' small words than of English ones, or is prose in another script."""
    words = _WORD.findall(_BORROWED.sub("", _ABBREVIATION.sub("", text).lower()))
    foreign = len(list(filter(_FOREIGN.fullmatch, words)))
    if not text.isascii() and _PROSE.search(text.lower()):
        foreign += len(_OTHER_SCRIPT.findall(text))
    return foreign > len(list(filter(_ENGLISH.fullmatch, words)))


def foreign_reports(texts: Collection[str], where: str) -> set[str]:
    """The few that are not English. More are refused, since what they deny would be read as present."""
    foreign = set(filter(is_foreign, set(texts)))
    count, total = sum(text in foreign for text in texts), sum(bool(text.strip()) for text in texts)
    if count > _FOREIGN_SHARE * total:
        raise InputError(
            f"{count:,} of the {total:,} reports {where} do not seem to be English, and Ladder can tell what a report "
            "denies only in English. Translate them, or list only the findings that are present. If the texts deny "
            "nothing, set corpus.reports=false."
        )
    return foreign
