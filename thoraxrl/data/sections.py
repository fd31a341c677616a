"""A report's sections: what the radiologist saw and concluded, apart from why and how the study was made."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import Any, Literal, NamedTuple

Kind = Literal["findings", "impression", "both", "title", "other", "indication", "unheaded"]

_FINDINGS = r"(?:radiographic |chest )?findings?|report|description|interpretation|hallazgos|befund|achados"
_IMPRESSION = r"(?:final )?(?:impressions?|conclusions?)|imp|opinion|summary|(?:conclu|impre)si\u00f3n|beurteilung"
_OTHER = (
    r"(?:(?:clinical|patient|provided|relevant|medical|past|past medical|additional|exam|study|referral|order) )?"
    r"(?:indications?|history|hx|information|question)(?: provided)?"
    r"|(?:clinical|referral|order) (?:info|context|details|data|notes?|statement)"
    r"|(?:indications?|reasons?) for (?:the |this )?(?:exam|examination|study|request|referral)"
    r"|(?:admitting|referring|working|clinical) diagnosis|(?:underlying )?medical condition|(?:signs and )?symptoms"
    r"|indicaci\u00f3n|indica\u00e7\u00e3o|indikation|fragestellung|anamnese|renseignements cliniques|motivo"
    r"|(?:chief|presenting) complaint|reason|request|referral|query|clinical|pmh"
    r"|(?:type of |date of )?exam(?:ination)?|study|procedure|technique|narrative|date|time|accession number"
    r"|comparisons?(?: (?:exams?|examinations?|study|studies|films?))?|reference exam(?:ination)?"
    r"|recommendations?|notification|(?:electronically )?signed(?: by)?|dictated by"
)
_VIEW = r"(?:portable|single|one|two|frontal|lateral|pa|ap|upright|supine|semi|erect|views?|radiographs?|x-?rays?|film)"
_TITLE = rf"(?:(?:chest|{_VIEW})\b(?:[ ,/()-]|\b(?:of|the|and)\b){{0,8}}){{1,12}}"
# A heading starts a line or a sentence, unless it `runs_on`. It ends in a colon or a dash, or is a line of its own.
HEADING = re.compile(
    rf"(?:^|(?<=[.?:;/]\s)|(?<=[.?])|(?<=\s\s)|(?<=\s)(?P<runs_on>(?=(?-i:[A-Z]))))(?:"
    rf"(?P<both>(?:{_FINDINGS}) ?(?:and|/|&) ?(?:{_IMPRESSION}))|(?P<findings>{_FINDINGS})"
    rf"|(?P<impression>{_IMPRESSION})|(?P<other>(?:{_OTHER})(?: ?(?:and|/) ?(?:{_OTHER}))?)|(?P<title>{_TITLE})"
    r")(?: ?\( ?s ?\))?(?: ?:| - | ?(?=\n)(?(title)(?!))(?<![^\n]{40}))",
    re.IGNORECASE | re.MULTILINE,
)
INDICATION = re.compile(r"indi[ck]a|history|hx|reason|clini|condition|symptom|complaint|frage|anamn|motivo", re.I)
MAY_HOLD_HEADINGS = re.compile(r"^(?:.{3,40}\n|.*(?::| - ))", re.MULTILINE)
SUB_HEADING = re.compile(r"^[ \t]*[A-Z][A-Za-z ,/()&-]{2,40}:", re.MULTILINE)
PARAGRAPH_END, LINE_END, SENTENCE_END = map(
    re.compile, (r"\S[ \t]*\n[ \t]*\n(?!\s*//)", r"\S[ \t]*\n(?=[ \t]*[^a-z\s])", r"[.?]\s")
)
# Some radiologists go straight on from the comparison or the history to what they see.
OBSERVATION = re.compile(
    r"(?:^|(?<=\.))[^.]{0,200}?\b(?:there (?:is|are) (?!no (?:prior|previous|old|comp))|lungs\b|heart (?:is|size))",
    re.I,
)
MARKUP = re.compile(r"[<\\*\[\u2013]")
LINE_BREAK = re.compile(r"<br ?/?>|\\r\\n|\\n|\\\.br\\", re.IGNORECASE)
BRACKETED = re.compile(rf"\[({_FINDINGS}|{_IMPRESSION}|{_OTHER})\]:?", re.IGNORECASE)
FINAL_REPORT = re.compile(r"^[ \t]*FINAL REPORT[ \t]*$", re.MULTILINE)
TITLE_LINE = re.compile(rf"^[ \t]*(?={_TITLE})(?-i:[A-Z][A-Z\d ,/()_.:-]*)$", re.MULTILINE | re.IGNORECASE)


class Sections(NamedTuple):
    findings: str
    impression: str


class _Heading(NamedTuple):
    kind: Kind
    start: int
    end: int


def split_sections(report: str) -> Sections:
    """Sub-headings stay in their section. With no findings heading, the findings are the text under no heading."""
    parts = list(_parts(report))
    if {kind for kind, _ in parts} <= {"unheaded", "title"} and not FINAL_REPORT.search(report):
        return Sections(report, "")

    def under(*kinds: Kind) -> str:
        return "\n".join(text.strip() for kind, text in parts if kind in kinds and text.strip())

    findings = under("findings", "both") or under("unheaded", "title")
    return Sections(findings, under("impression", "both"))


def observed_text(report: str) -> str:
    """The report without its indication, history, technique, comparison and recommendations."""
    return "\n\n".join(text for kind, text in _parts(report) if kind not in ("other", "indication"))


def indication_of(report: str) -> str:
    """What stands under its headings for the indication and the history, and before anything that was seen."""
    before = takewhile(lambda part: part[0] not in ("findings", "impression", "both"), _parts(report))
    return " ".join(" ".join(text for kind, text in before if kind == "indication").split())


def _parts(report: str) -> Iterator[tuple[Kind, str]]:
    if MARKUP.search(report):
        report = BRACKETED.sub(r"\1:", LINE_BREAK.sub("\n", report).replace("**", "").replace(" \u2013 ", " - "))
    if not (":" in report or "\n" in report or " - " in report):
        yield "unheaded", report
        return
    *before, text = FINAL_REPORT.split(report.replace("\r\n", "\n"))
    text = "\n".join(line.lstrip(" \t") for line in text.split("\n"))
    headings = list(_headings(text))
    opening = text[: headings[0].start] if headings else text
    yield "unheaded", TITLE_LINE.sub("", opening) if before else opening
    section: Kind | None = None
    for (kind, start, stop), following in zip(headings, [*headings[1:], None], strict=False):
        body = text[stop : following.start if following else None]
        if kind != "other":
            section = kind if kind != "title" else section
            yield section or kind, body
        else:
            end = _end_of_other(text[start:stop].lower(), body, section, following.kind if following else None)
            yield from (
                ("indication" if INDICATION.search(text, start, stop) else "other", body[:end]),
                (section or "unheaded", body[end:]),
            )


def _headings(text: str) -> Iterator[_Heading]:
    """An indication often lacks its full stop. Elsewhere, "Other Findings:" is no heading of ours."""
    last: Kind | None = None
    for line in MAY_HOLD_HEADINGS.finditer(text):
        for kind, start, end, runs_on in _headings_in(line[0]):
            if not runs_on or kind == "impression" or (last == "other" and kind != "title"):
                last = kind
                yield _Heading(kind, line.start() + start, line.start() + end)


@lru_cache(maxsize=1024)
def _headings_in(line: str) -> list[tuple[Any, int, int, bool]]:
    """A data set's reports repeat the same few."""
    # A lone word in lower case is the end of a wrapped sentence.
    headings = (found for found in HEADING.finditer(line) if not found[0].islower() or found[0].endswith((":", "- ")))
    return [(found.lastgroup, *found.span(), found["runs_on"] is not None) for found in headings]


def _end_of_other(heading: str, body: str, section: Kind | None, following: str | None) -> int:
    """Findings with no heading of their own may follow an indication, after the first kind of end that it has."""
    is_comparison = heading.startswith("comparison")
    if section in ("impression", "both") and not is_comparison:
        return len(body)
    ends = [PARAGRAPH_END]
    if is_comparison and section:
        ends = [SENTENCE_END]
    elif following is None or (following == "impression" and section):
        ends += [LINE_END, SENTENCE_END]
    end = next((found.end() for each in ends if (found := each.search(body.rstrip(" ")))), len(body))
    observed = (
        OBSERVATION.search(body, 0 if is_comparison else 1, end) if is_comparison or following == "impression" else None
    )
    starts = SUB_HEADING.search(body, 1, end), observed
    return min([end, *(found.start() for found in starts if found)])
