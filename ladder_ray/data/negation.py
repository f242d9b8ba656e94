"""What an English clinical sentence says is there, by cue words and their scope (NegEx; Chapman et al., 2001).

Where the scope is in doubt, the words count as denied: a finding that is missed does less harm than one made up.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{'|'.join(patterns)})(?![\w-])", re.IGNORECASE)


_ADVERBS = r"(?:(?:\w+(?<!mega)(?<!anoma)ly|significant|substantial|appreciable|interval|much|been|well|again|now) )*"
_SEEN = (
    r"(?:seen|identifi(?:ed|able)|visuali[sz]ed|visible|present|evident|demonstra(?:ted|ble)|apprecia(?:ted|ble)|there"
    r"|detect(?:ed|able)|noted|observed|found|apparent|shown|confirmed|discernible)"
)
_NOT = r"(?:not|never|no longer|cannot|\w+n\Wt)"
_EARLIER = r"(?:prior|previous|earlier|past|recent|former|preceding)"
_STUDY = r"(?:stud(?:y|ies)|exam\w*|films?|radiographs?|imag\w+|scans?|x-?rays?|cxr|ct|mri?|comparisons?|reports?|day)"
_PROCEDURE = r"(?:\w+(?:tomy|plasty)|(?:re)?placement|insertion|repair|surgery|intubation|fusion|fixation|cabg)"
_LONG_AGO = r"(?:ago|last (?:year|month|winter|spring|summer|autumn|fall)|in (?:\w+ )?(?:19|20)\d\d)"
# These hold a cue's words, yet the thing is there: "no change in the nodule", "larger than on the prior film".
_PSEUDO_CUE = _any_of(
    rf"(?:no|not|without) {_ADVERBS}(?:changed?|changes(?= in| since| from)|increased?|decreased?|improve(?:d|ment))",
    rf"(?:no|not|without) {_ADVERBS}(?:progression|progressed|grown)",
    rf"(?:can ?not|can\Wt|not|(?:difficult|hard|unable|impossible) to) (?:be )?{_ADVERBS}(?:excluded?|ruled? out)",
    r"not only|without (?:iv |intravenous )?contrast|with and without|gram negative|no doubt",
    r"(?:partial(?:ly)?|partly|mostly|largely|nearly|almost|near|incomplete(?:ly)?|not) (?:\w+ )?"
    r"(?:resol(?:ved|ution)|clear(?:ed|ing|ance)|disappear(?:ed|ance)|gone|subsided)",
    rf"{_EARLIER} (?:[\w-]+ ){{0,2}}{_STUDY}|{_EARLIER}(?=\W*$|,| (?:to|the|there|with|and)\b)",
    rf"(?:{_EARLIER}|status post|s/p)(?= (?:[\w-]+ ){{0,3}}{_PROCEDURE}\b)",  # which leaves something to see
    rf"(?:than|since|from|compared|as) (?:[\w-]+ ){{0,6}}{_LONG_AGO}",
)
# A clause ends before these words, and a cue's scope with it.
_CLAUSE_END = re.compile(
    r";|\b(?:but|however|although|though|whereas|except(?: for)?|aside from|apart from|other than|otherwise)\b"
    r"|\bwhich\b(?! (?:would|could|might|may|suggest|indicate))"
    r"|(?:,| and)(?= there (?:is|are|has|was|were)\b| the \w+(?: \w+){0,3} (?:is|are|has|remains?)\b)"
    r"|(?:,| and| with)(?= (?:stable|unchanged|persistent|mild|moderate|small)\b(?!.*(?:,|\bn?or\b)))"
    r"|\b(?:positive for|secondary to|(?:cause|etiology|aetiology|source|explanation) (?:of|for))\b",
    re.IGNORECASE,
)
_DENIED = (
    rf"no|{_NOT}|nil|none of|nothing|nowhere|zero|without|w/o(?:ut)?|neither|nor|den(?:y|ies|ied|ying)|absent",
    r"negative|neg|-ve|\(-\)|(?:free|clear|absence|devoid|exclusion) (?:of|from)|lack(?:s|ing)?|unremarkable for",
    r"(?:fail(?:s|ed|ure)?|unable) to",
)
_DOUBTED = (
    r"rather than|instead of|as opposed to|(?:argu|speak|evidence|militat)\w* against|mimic\w*|simulat\w+|doubt(?:ed)?",
    r"(?:inconsistent|incompatible) with|(?:atypical|unusual|insufficient|doubtful) (?:evidence )?(?:for|of|to)",
    r"(?:low|little|less) (?:\w+ ){0,2}(?:suspicion|probability|likelihood|concern|evidence)|little to suggest",
    r"less (?:likely|probabl[ey])(?= \w)",
)
_PAST = (
    rf"history|hx|h/o|pmhx?|fhx?|status post|s/p|{_EARLIER}|remote|childhood|had|treat(?:ed|ment) (?:for|of)",
    r"(?:resolution|removal|clearing|clearance|disappearance) of|recover\w+ from|resolved|cleared|cured|treated",
)
_ASKED = (
    r"rul(?:e[sd]?|ing)[ -]out|r/o|exclud(?:es?|ing)|if|whether|unless|in case|should|query|queried|question(?: of)?",
    r"(?:eval|assess|check|look|screen|search|monitor|watch|test|refer|request|work-? ?up|investigat)\w* (?:for|of)",
    r"(?:to|please) (?:evaluate|assess|check|confirm|detect|investigate|prevent)|follow[ -]?up|f/u|indications?",
    r"reason for|risk (?:of|for)|(?:prophylaxis|vaccin\w+) (?:for|against)|admitted (?:for|with)|presents? with",
    r"clinical(?:ly)? (?:concern|suspicion|suspected|diagnosis)",
)
# What follows these is denied, thought unlikely, past, or only asked about.
_BEFORE = re.compile(rf"{_any_of(*_DENIED, *_DOUBTED, *_PAST, *_ASKED).pattern}|\?(?= ?\w)", re.IGNORECASE)
_ENDED = r"(?:resolved|cleared|disappeared|vanished|gone|subsided|abated|cured|withdrawn)"
# What comes before these is not there: "the effusion has resolved".
_GONE = (
    rf"(?:(?:is|are|was|were) )?{_NOT} (?:be )?{_ADVERBS}{_SEEN}",
    r"ruled[ -]out|excluded|removed|refuted|disproved|disappeared|vanished",
    rf"(?:is|are|was|were|has|have|had|appears?|seems?) (?:since |to have )?{_ADVERBS}"
    rf"(?:absent|negative(?! for)|{_ENDED})",
    rf"(?:none|no|nil|free|denied|lacking|\(-\)|-ve|(?<=: )(?:0|n|false))(?: {_SEEN})?(?=\W*$)",
    rf"(?:absent|negative|neg|{_ENDED})"
    r"(?=\W*$|,| (?:since|on|in|at|from|after|following|with|and|today|now|up|away|\w+ly)\b)",
)
# What comes before these is in doubt or past, and so may be what follows: "this is not typical of pneumonia".
_SET_ASIDE = (
    rf"(?:is|are|was|were|has|have|does|did|can|could|appears?|seems?) {_ADVERBS}{_NOT}|(?:is|are|was|has|does)n\Wt",
    rf"not {_ADVERBS}(?:\w+ed|likely)(?=\W*$)|unlikely|improbable|doubtful(?=\W*$)|(?:less likely|doubted)(?=\W*$)",
    rf"{_LONG_AGO}|in the past|(?:as a|in) child(?:hood)?|by history|previously(?=\W*$)|(?:was|were|been) treated",
    r"(?:suspected|questioned) clinically|clinically suspected(?=\W*$)|queried(?=\W*$)|vaccin\w+|prophylaxis",
    r"(?:history|hx|screening|screen|work-?up|follow[ -]?up|risk)(?=\W*$)",
)
_AFTER = re.compile(
    rf"(?P<gone>{_any_of(*_GONE).pattern}|-free\b)|{_any_of(*_SET_ASIDE).pattern}|\?(?=\W*$)", re.IGNORECASE
)
_NEXT_STATEMENT = re.compile(r",| and | with ")
_ONLY_JOINS = _any_of(r"there|is|are|was|were|has|have|been|the|a|an|and|with|also|again|it|this|now|since")


def affirmed(sentence: str) -> list[str]:
    """Return the parts of a sentence that no cue denies. "Small effusion, but no pneumothorax" has one."""
    parts: list[str] = []
    for clause in _CLAUSE_END.split(" ".join(sentence.split())):
        masked = _PSEUDO_CUE.sub(lambda found: "_" * len(found[0]), clause)
        before, after = _BEFORE.search(masked), _AFTER.search(masked)
        start, end = 0, before.start() if before else len(clause)
        if after and after.start() <= end:
            if after["gone"] and parts and _is_only_a_verb(clause, after):
                parts.pop()  # "the pneumonia, which has resolved"
            # "The tube was removed, leaving a small effusion"
            rest = (_NEXT_STATEMENT.search if after["gone"] else _NEXT_STATEMENT.match)(masked, after.end())
            is_a_list = rest and not _says_anything(clause[: after.start()])  # "ruled out pneumonia and effusion"
            start = rest.end() if rest and not is_a_list else len(clause)
            end = later.start() if (later := _BEFORE.search(masked, start)) else len(clause)
        if _says_anything(part := clause[start:end]):
            parts.append(part.strip(" ,.:"))
    return parts


def _says_anything(words: str) -> bool:
    return any(map(str.isalpha, _ONLY_JOINS.sub("", words)))


def _is_only_a_verb(clause: str, cue: re.Match[str]) -> bool:
    """Whether the cue has neither a subject nor an object, so that it is about the clause before."""
    rest = re.sub(r"^ (?:on|in|at|since|after|following|today|\w+ly)\b.*", "", clause[cue.end() :].lower())
    return not _says_anything(clause[: cue.start()] + rest)
