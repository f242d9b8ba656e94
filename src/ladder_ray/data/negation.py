"""What an English clinical sentence says is there, by cue words and their scope (NegEx; Chapman et al., 2001).

Where the scope is in doubt, the words count as denied: a finding that is missed does less harm than one made up.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{'|'.join(patterns)})(?![\w-])", re.IGNORECASE)


_ADVERBS = r"(?:(?:\w+(?<!mega)(?<!anoma)ly|significant|substantial|appreciable|interval|much|been|well|again|now) )*"
_SEEN = "seen|identified|visuali[sz]ed|visible|present|evident|demonstrated|appreciated|detected|noted|observed|found"
# These hold a cue's words, yet the thing is there: "no change in the nodule".
_PSEUDO_CUE = _any_of(
    rf"(?:no|not|without) {_ADVERBS}(?:changed?|changes(?= in| since| from)|increase|decrease|improvement|progression)",
    rf"(?:can ?not|can\Wt|not) (?:be )?{_ADVERBS}(?:excluded?|ruled? out)",
    r"not only|without (?:iv |intravenous )?contrast|with and without|gram negative",
    r"(?:partial(?:ly)?|nearly|almost|near|incomplete(?:ly)?|not) (?:\w+ )?resol(?:ved|ution)",
)
# A clause ends before these words, and a cue's scope with it.
_CLAUSE_END = re.compile(
    r";|\b(?:but|however|although|though|whereas|except(?: for)?|aside from|apart from|other than|otherwise|which)\b"
    r"|(?:,| and)(?= there (?:is|are|has|was|were)\b| the \w+(?: \w+){0,3} (?:is|are|has|remains?)\b)"
    r"|(?:,| and| with)(?= (?:stable|unchanged|persistent|mild|moderate|small)\b(?!.*(?:,|\bn?or\b)))"
    r"|\b(?:positive for|secondary to|(?:cause|etiology|aetiology|source|explanation) (?:of|for))\b",
    re.IGNORECASE,
)
# What follows these is denied, past, or only asked about.
_BEFORE = _any_of(
    r"no|not|without|w/o|neither|nor|never|\w+n\Wt|den(?:y|ies|ied|ying)|(?:negative|neg|-ve) for",
    r"(?:resolution|removal|clearing|history) of|rule[sd]? out|r/o|(?:evaluat|assess|check)\w* for|absent|resolved|if",
    r"(?:free|clear|absence|lack) of|fail(?:s|ed)? to",
)
# What comes before these is denied: "the effusion has resolved".
_AFTER = _any_of(
    rf"(?:not|no longer) {_ADVERBS}(?:{_SEEN})|(?:is|are|was|were|appears?) not|ruled out|excluded|unlikely|removed",
    rf"(?:is|are|was|were|has|have) {_ADVERBS}(?:absent|negative(?! for)|resolved|cleared|withdrawn)",
    r"(?:none|no|(?<=: )0|(?<=: )false)(?=\W*$)",
    r"(?:absent|negative|neg|resolved)(?=\W*$|,| (?:since|on|in|at|from|after|following|with|and|today|now|\w+ly)\b)",
)
_ONLY_JOINS = _any_of(r"there|is|are|was|were|has|have|been|the|a|an|and|with|also|again")


def affirmed(sentence: str) -> list[str]:
    """Return the parts of a sentence that no cue denies. "Small effusion, but no pneumothorax" has one."""
    parts = []
    for clause in _CLAUSE_END.split(" ".join(sentence.split())):
        masked = _PSEUDO_CUE.sub(lambda found: "_" * len(found[0]), clause)
        before, after = _BEFORE.search(masked), _AFTER.search(masked)
        start, end = 0, before.start() if before else len(clause)
        if after and after.start() <= end:
            # "The tube was removed, leaving a small effusion"
            rest = re.search(r",| and | with ", masked[after.end() :])
            start = after.end() + rest.end() if rest else len(clause)
            end = later.start() if (later := _BEFORE.search(masked, start)) else len(clause)
        if any(map(str.isalpha, _ONLY_JOINS.sub("", part := clause[start:end]))):
            parts.append(part.strip(" ,.:"))
    return parts
