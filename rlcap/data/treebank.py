"""Penn Treebank tokens as pycocoevalcap's Java tokenizer (CoreNLP 3.4.1) makes them.

At each position the rule with the longest match wins, and the earlier rule wins a tie. Where a
rule has a group, only the group is the token: the rest is context, which counts towards the
length and is then read again. The rules read a text's `shape`, not the text.
"""

import html
import re
from collections.abc import Callable

from rlcap.data.alphabet import ALPHANUMERIC, DIGIT, LETTER, MARK, SYMBOL, shape

Spell = Callable[[str], str]  # from the text that a rule matched to its token

BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_FUSED_WORDS = ("can not", "gon na", "wan na", "got ta", "lem me", "gim me", "'t is", "'t was")


def _any_of(words: str) -> str:
    """A pattern for these words in any case, except that a capital stands only for itself."""
    longest_first = sorted(words.split(), key=len, reverse=True)
    patterns = (re.sub("[A-Z]", r"(?-i:\g<0>)", re.escape(word)) for word in longest_first)
    return f"(?i:{'|'.join(patterns)})"


# Abbreviations keep their full stop. These also split from a single letter typed right after it.
_CLOSING_ABBREVIATIONS = _any_of(
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
    "ala ariz Ark Az calif colo conn ct dak Del fla ga Ill ind kan kans ky La Mass md mich minn "
    "Miss mo mont neb nev okla Ore Pa penn tenn Tex va vt Wash wis wisc wyo "
    "assn bancorp bhd bros co corp cos inc intl ltd plc sys univ "
    "al bldg blvd ed.d esq est etc ext jr ph.d rd rt seq sq sr tel"
)
_TITLES = _any_of(
    "adj adm adv asst atty attys brig capt cmdr col cpl det dr drs ens gen gov govs hon insp lieut "
    "lt maj messrs mlle mme mr mrs ms msgr pfc pres prof profs pvt rep reps rev sen sens sfc sgt "
    "spc supt supts treas alex jos wm ave ft mt st ste assoc cf cie dept elec invt natl ph vs"
)
# These are abbreviations unless they are all in capitals.
_CLOSING_ABBREVIATIONS = f"(?:{_CLOSING_ABBREVIATIONS}|(?i:pp?t)[ey][sS]?)"
_TITLES = f"(?:{_TITLES}|[mM][ft][gG])"
_BEFORE_NUMBERS = _any_of("art ca fig figs no nos op pp prop")
_SENTENCE_OPENERS = _any_of(
    "A About According Additionally After An As At But Earlier He Her Here However If In It Last "
    "Many More Mr. Ms. Now Once One Other Our She Since So Some Such That The Their Then There "
    "These They This We What When While Yet You"
)
_EXTENSIONS = _any_of(
    "bat bmp c cgi class cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf php "
    "pl png ppt ps py sql tar txt wav x xml zip"
)

_SPACE = "[ \xa0\n]"
_DIGIT = f"[0-9{DIGIT}]"
_ALPHA = f"[A-Za-z{LETTER}]"
_LETTER = f"(?:[A-Za-z{LETTER}{MARK}\xad]|&[aeiouAEIOU](?i:acute|grave|uml);)"
_APOSTROPHE = "(?:['\x92\u2019]|&(?i:apos);)"
_TICK = f"(?:{_APOSTROPHE}|[`\x91\u2018\u201b])"  # whatever gets typed for an apostrophe

_WORD = rf"{_LETTER}(?:[.!?]?{_LETTER}|{_DIGIT})*"
_CLITIC = f"{_APOSTROPHE}(?i:[smd]|re|ve|ll)"
_NOT = f"[nN]{_TICK}[tT]"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_NAME_PART = f"(?:[dDoOlL]{_TICK}{ALPHANUMERIC})?{ALPHANUMERIC}+"
_COMPOUND = f"{_NAME_PART}(?:[-_\u2010]{_NAME_PART})*"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*+(?:-(?:{_INITIALS}\.|[A-Za-z0-9\xad]+))+"
_COMPANY = "[A-Z]+(?:(?:&(?i:amp);|[+&])[A-Z]+)+"
_SLASHED_PART = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_TAG_NAME = "[A-Za-z][A-Za-z0-9_:.-]*+"
_ATTRIBUTE = f"""{_TAG_NAME}(?: *= *(?:'[^'\n]*'|"[^"\n]*"))?"""
_TAG = f"<(?:[!?][A-Za-z-][^>\n]*|{_TAG_NAME}(?: +{_ATTRIBUTE})* */? *|/{_TAG_NAME} *)>"
_NOT_IN_URL = ' \xa0\n"<>|(){}'
_URL_END = f"[^{_NOT_IN_URL}]+[^{_NOT_IN_URL}.!?,-]"
_EYE = "[-^x=~<>']"

_QUOTES = str.maketrans(
    dict.fromkeys("\x91\u2018\u201b\u2039", "`")
    | dict.fromkeys("\x92\u2019\u203a", "'")
    | dict.fromkeys("\x93“«", "``")
    | dict.fromkeys("\x94”»", "''")
)
_SIGNS = str.maketrans(
    BRACKETS
    | dict.fromkeys("\x80¤₠€", "$")
    | {"¢": "cents", "£": "#", "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
)
_HELD_TOGETHER = str.maketrans({" ": "\xa0", "(": BRACKETS["("], ")": BRACKETS[")"]})


def _as_typed(token: str) -> str:
    return token


def _dropped(token: str) -> str:
    return ""


def _word(token: str) -> str:
    return token.replace("\xad", "")


def _plain_quotes(token: str) -> str:
    return token.replace("&apos;", "'").translate(_QUOTES)


def _ampersands(token: str) -> str:
    return token.replace("&amp;", "&")


def _held_together(token: str) -> str:
    return token.translate(_HELD_TOGETHER)


_RULES: list[tuple[str, Spell]] = [
    *((f"(?i:({words.replace(' ', ')')})", _as_typed) for words in _FUSED_WORDS),
    (r"(?i:c\+\+|[cf]#)", _as_typed),
    (_TAG, lambda token: token.replace(" ", "\xa0")),
    # Words, and the clitics that split from them
    (f"({_WORD}){_CLITIC}", _word),
    (f"([A-Za-z\xad]*[A-MO-Za-mo-z]\xad*){_NOT}", _word),
    (_WORD, _word),
    # Words that keep their apostrophe
    (f"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|till?|cause|[2-9]0s)", _as_typed),
    (f"(?i:[ldj]|dunkin|somethin|ol){_APOSTROPHE}", _as_typed),
    (f"[A-HJ-XZn]{_TICK}{_ALPHA}{{2,}}", _as_typed),
    (f"{_ALPHA}+[aeiouyAEIOUY]{_TICK}[aeiouA-Z]{_ALPHA}*", _as_typed),
    (_any_of("c'mon cont'd. e'er ev'ry li'l nat'l nor'easter s'mores"), _as_typed),
    (f"(?i:o{_TICK}o|cap{_APOSTROPHE}n|c{_APOSTROPHE}est)", _as_typed),
    (f"([yY]{_APOSTROPHE}){_ALPHA}", _as_typed),
    (f"({_APOSTROPHE}[0-9][0-9]){_SPACE}", _as_typed),
    # The web
    (f"(?i:https?)://{_URL_END}", _as_typed),
    (rf"(?i:www)\.(?:[^{_NOT_IN_URL}.!?,]++\.)+[A-Za-z]{{2,4}}(?:/{_URL_END})?", _as_typed),
    (rf"(?:[^{_NOT_IN_URL}`'!$,-_]++\.)+(?i:com|net|org|edu)(?:/{_URL_END})?", _as_typed),
    (
        rf"(?:<|&lt;)?[A-Za-z0-9][^{_NOT_IN_URL}]*@"
        rf"(?:[^{_NOT_IN_URL}.]++\.)*[^{_NOT_IN_URL}.]+>?",
        _as_typed,
    ),
    (f"@[A-Za-z_][A-Za-z0-9_]*|#{_LETTER}+", _as_typed),
    (f"({_CLITIC}|{_NOT})[^A-Za-z]", _plain_quotes),
    # Numbers
    (f"{_DIGIT}{{1,2}}[-/]{_DIGIT}{{1,2}}[-/]{_DIGIT}{{2,4}}", _as_typed),
    (f"[-+]?(?:[.:,\xad]?{_DIGIT}++)+", _word),
    ("⁺?(?:²+|₂+)", _as_typed),
    (rf"(?:{_DIGIT}{{1,4}}[- \xa0])?{_DIGIT}{{1,4}}(?:\\?/|\u2044){_DIGIT}{{1,4}}", _held_together),
    (r"[A-Z]*\$", _as_typed),
    (_any_of(" ".join(BRACKETS.values()) + " pro- anti- c.d.s s&p-500 s&ls"), _as_typed),
    # Abbreviations
    (rf"([A-Za-z])\.{_SPACE}+(?:{_SENTENCE_OPENERS}|{_TAG}){_SPACE}", _as_typed),
    (rf"({_BEFORE_NUMBERS}\.){_SPACE}?{_DIGIT}", _as_typed),
    (rf"({_CLOSING_ABBREVIATIONS}\.)(?s:..)", _as_typed),
    (rf"(?:{_INITIALS}|{_TITLES}|[A-Za-z])\.", _as_typed),
    (rf"((?i:(?:canada|eu|japan|korean|non|sino)-u\.s)){_SPACE}", _as_typed),
    (rf"({ALPHANUMERIC}++(?:\.{ALPHANUMERIC}++)*\.{_EXTENSIONS})[ \xa0\n.?!,]", _as_typed),
    *((rf"({stem}\.)[,;:、]", _word) for stem in (_WORD, _COMPOUND, _DOTTED_COMPOUND, _COMPANY)),
    # Telephone numbers
    (
        r"(?:\([0-9]{2,3}\)[ \xa0]?|\+{0,2}(?:[0-9]{2,4}[- \xa0]){1,2})"
        r"[0-9]{3,4}[- \xa0]?[0-9]{3,5}",
        _held_together,
    ),
    (r"(?:\+{0,2}[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}", _as_typed),
    # Smileys
    (r"([<>]?[:;=][-o*']?[][()DPdpO\\{@|])[^A-Za-z0-9]", _held_together),
    (rf"{_EYE}_{_EYE}|\({_EYE}[_.]?{_EYE}\)|\([x^=~<>']-[x^=~<>'`]\)", _held_together),
    # Compounds
    (_DOTTED_COMPOUND, _word),
    (_COMPOUND, _as_typed),
    (_COMPANY, _ampersands),
    (rf"{_SLASHED_PART}(?:\\?/{_SLASHED_PART}){{1,2}}", _as_typed),
    # Punctuation
    (r"-{1,4}|—|\.{3,5}|(?:\.[ \xa0]){2,4}\.|\"|&(?i:md|mdash|ndash|nbsp|quot);", _dropped),
    (r"(')[A-Za-z][^ \xa0\n]", _dropped),
    (_CLITIC, _plain_quotes),
    (f"''|[`\x91-\x94\u2018-‟\u2039\u203a«»]{{1,2}}|{_APOSTROPHE}", _plain_quotes),
    (r"&(?i:amp|lt|gt);", lambda token: html.unescape(token.lower())),
    (r"&(?i:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]+);", _as_typed),
    (r"-+|@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>", _as_typed),
    (f"[!-~{SYMBOL}⁺\u2044、]", lambda token: token.translate(_SIGNS)),
]
_MATCHERS = [(re.compile(pattern).match, spell) for pattern, spell in _RULES]

# Most of any caption is plain words, for which there is no need to try every rule.
_ABBREVIATION = f"(?:{_CLOSING_ABBREVIATIONS}|{_TITLES}|{_BEFORE_NUMBERS}|[A-Za-z])"
_FUSED = _any_of(" ".join(words.replace(" ", "") for words in _FUSED_WORDS))
_PLAIN = re.compile(
    rf"(?!{_FUSED})(?!(?=[A-Za-z]++\.){_ABBREVIATION}\.)({_ALPHA}++)[.,]?[ \n]|[ \n]+"
)

# A caption without a match of this gives the same tokens when its words are read one by one:
# it has no tag, no initial, and no number or ellipsis that might go on after a space.
READS_PAST_SPACE = re.compile(r"[<.)\d](?:(?<=<)|(?<=[A-Za-z]\.)(?<![A-Za-z]..)|\s+[.\d])")

# pycocoevalcap also lists "-LRB-" and its like, but compares after lower-casing, so they stay.
_PUNCTUATION = frozenset(["", "''", "'", "``", "`", ".", "?", "!", ",", ":", ";"])


def treebank_tokens(text: str) -> list[str]:
    """The tokens of one caption, in lower case and without punctuation."""
    text = " ".join(text.splitlines())
    # Java reads on into the next caption, whose first word decides whether a final "P." keeps its
    # full stop. Scores must not depend on order, so the likeliest first word stands in for it.
    shaped = shape(text) + ("\na " if text.islower() else "\nA ")
    tokens = []
    position = 0
    while position < len(text):
        match, spell = _longest_match(shaped, position)
        end = match.end(match.lastindex or 0) if match else position + 1
        tokens.append(spell(text[position:end]).lower())
        position = end
    return [token for token in tokens if token not in _PUNCTUATION]


def _longest_match(shaped: str, position: int) -> tuple[re.Match[str] | None, Spell]:
    if plain := _PLAIN.match(shaped, position):
        return plain, str.strip
    best: tuple[re.Match[str] | None, Spell] = None, _dropped
    end = position
    for matcher, spell in _MATCHERS:
        if (match := matcher(shaped, position)) and match.end() > end:
            best, end = (match, spell), match.end()
    return best
