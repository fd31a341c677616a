"""Whether a sentence asserts, doubts or denies each finding that it mentions: how far each cue reaches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile

from thoraxrl.data.studies import ABSENT, PRESENT, UNCERTAIN
from thoraxrl.metrics.findings.parsing import MODIFIERS, NEARBY, NOUNS, Clause, Term
from thoraxrl.metrics.findings.phrases import Role
from thoraxrl.metrics.findings.sizes import enlarged

DEVICES = "Support Devices"
LONGEST_LIST = 12
DOUBTS = (Role.POSSIBLE, Role.SUGGESTS, Role.NOT_EXCLUDED)
# What a cue makes of a finding. None says nothing of this study.
VALUES: dict[Role | None, int | None] = {
    None: PRESENT,
    Role.ASKED: None,
    **dict.fromkeys(DOUBTS, UNCERTAIN),
    **dict.fromkeys((Role.NO, Role.NOT, Role.GONE, Role.NOT_SEEN), ABSENT),
}
FINITE_VERBS = ("is", "are", "was", "were", "has", "have", "shows", "show")
CUES = tuple(filter(None, VALUES))
# "The opacity is likely atelectasis" doubts no opacity.
COULD_GO_ON = ("perhaps", "maybe", "presumed", "favored", "favoured", "suspected", "?")  # and any adverb
LASTING = ("Fracture", "Pleural Other")


@dataclass
class Mention:
    name: str
    value: int | None
    presupposed: bool = False
    """As the tube is in "the tip of the tube is not seen"."""


def mentions(clauses: Sequence[Clause]) -> list[Mention]:
    return [mention for mention in _Reading(clauses).read() if mention.value is not None]


class _Reading:
    def __init__(self, clauses: Sequence[Clause]) -> None:
        self._clauses = clauses
        self._found: list[list[Mention]] = [[] for _ in clauses]
        self._cue: Role | None = None  # The one that still reaches forward.
        self._cue_clause = 0
        self._enlarged = defaultdict(list)
        for at, place, name in enlarged(clauses):
            self._enlarged[at, place].append(name)

    def read(self) -> Iterator[Mention]:
        for at, clause in enumerate(self._clauses):
            if self._cue and not self._cue_reaches(at):
                self._cue = None
            self._read_clause(at, clause)
        for at, (before, clause) in enumerate(pairwise(self._clauses), start=1):
            if clause.link is Role.OR:
                self._doubt_alternatives(at, before)
            elif clause.link is Role.COLON:
                self._read_template(at, before, clause)
        return (mention for each in self._found for mention in each)

    def _read_clause(self, at: int, clause: Clause) -> None:
        terms, definite, after_preposition = clause.terms, False, False
        for place, term in enumerate(terms):
            role, before, after = term.role, terms[max(0, place - NEARBY) : place], terms[place + 1 : place + NEARBY]
            if role is Role.FINDING and term.name:
                presupposed = definite and after_preposition and self._cue is not Role.GONE
                cue = None if presupposed and self._cue not in DOUBTS else self._cue
                value = None if _is_past(term, before, after) else VALUES[cue]
                self._found[at].append(Mention(term.name, value, presupposed))
            elif role is Role.VERB and definite and not after_preposition and self._cue is Role.NO:
                self._cue = None  # "Without comparison the heart appears enlarged"
            elif role is Role.THE:
                definite = True
            elif role is Role.PREPOSITION:
                definite, after_preposition = False, any(each.role in NOUNS or each.text == "tip" for each in before)
            elif role in CUES:
                definite = False
                self._read_cue(at, term, before, after)
            elif (at, place) in self._enlarged:
                self._found[at] += [Mention(name, VALUES[self._cue]) for name in self._enlarged[at, place]]
        if clause.has(Role.AGO) and _is_history(clause):
            self._found[at].clear()
        if at and self._takes_back(self._clauses[at - 1], clause):
            self._found[at] += [Mention(mention.name, PRESENT) for mention in self._subject(at, [])]

    @staticmethod
    def _takes_back(before: Clause, clause: Clause) -> bool:
        """As in "the effusion has resolved on the left but persists on the right"."""
        affirms = clause.has(Role.STATUS, Role.DEGREE) and not clause.has(*NOUNS, *CUES)
        has_reason = clause.has(Role.PLACE, Role.VERB) and clause.link is not Role.OR
        return affirms and has_reason and before.has(Role.GONE, Role.NOT_SEEN)

    def _read_cue(self, at: int, term: Term, before: Sequence[Term], after: Sequence[Term]) -> None:
        cue = term.role
        if _denies_nothing(term, before, after, self._clauses[at].link if at else None):
            return
        if _looks_back(term, before, after):
            for mention in self._subject(at, before):
                if mention.value in (PRESENT, UNCERTAIN):
                    mention.value = VALUES[cue]
        elif not (cue in DOUBTS and self._cue in (Role.NO, Role.NOT, Role.ASKED, Role.GONE)):  # "No opacity to suggest"
            self._cue, self._cue_clause = cue, at

    def _cue_reaches(self, at: int) -> bool:
        """Whether a clause is one more item under the cue, and no statement of its own."""
        clause, cue = self._clauses[at], self._cue
        if clause.link is Role.OR:
            return True
        if clause.link is Role.COLON:
            return not self._clauses[at - 1].has(*NOUNS)
        if clause.link in (Role.WITH, Role.END) or cue is Role.NOT:
            return False
        denies, names = cue in (Role.NO, Role.ASKED), clause.has(Role.FINDING)
        if clause.has(Role.STATUS, Role.NORMAL, Role.POSSIBLE) or (denies and names and clause.has(Role.DEGREE)):
            return False
        if not self._clauses[at - 1].has(*NOUNS):  # "No acute, displaced fracture"
            return True
        rest = [each.link for each in self._clauses[at + 1 : at + LONGEST_LIST]]
        closing = next((link for link in rest if link is not Role.COMMA), None)
        if clause.link is Role.COMMA and (closing is Role.OR or (closing is Role.AND and not denies)):
            return not (clause.has(Role.VERB) and clause.has(Role.THE))
        if clause.has(Role.NEW):
            return False
        if not denies:
            return clause.link is Role.AND and not (clause.has(Role.VERB) and clause.has(Role.THE, *MODIFIERS))
        # The second of only two is more often a statement than the last of many.
        told = takewhile(lambda term: at == self._cue_clause + 1 or term.role is not Role.FINDING, clause.terms)
        signs = (Role.PLACE, Role.LARGE, Role.ENLARGED, Role.VERB, Role.THE)
        return not (any(term.role in signs for term in told) or any(term.name == DEVICES for term in clause.terms))

    def _subject(self, at: int, before: Sequence[Term]) -> list[Mention]:
        """What "has resolved" or "cannot be excluded" is said of. `before` is its clause so far."""
        is_other = bool(before) and before[0].role is Role.THE and not self._found[at]  # "and the lungs have cleared"
        singular = is_other or any(term.text in ("is", "has", "was") for term in before[-2:])
        start, in_template = at, False
        if not any(term.role in NOUNS for term in before):  # "Effusion, now resolved", and "Effusion: none"
            earlier = (n for n in islice(range(at - 1, -1, -1), LONGEST_LIST) if self._clauses[n].has(*NOUNS))
            start = next(earlier, at)
            in_template = start < at and self._clauses[start + 1].link is Role.COLON
        return [
            m for n in self._list_ending_at(start, singular, in_template) for m in self._found[n] if not m.presupposed
        ]

    def _list_ending_at(self, at: int, singular: bool = False, is_list: bool = False) -> Iterator[int]:
        yield at
        for n in islice(range(at, 0, -1), LONGEST_LIST):
            link, earlier = self._clauses[n].link, self._clauses[n - 1]
            by_comma = link is Role.COMMA and is_list and not earlier.has(Role.DEGREE)
            is_list = link is Role.OR or (link is Role.AND and not singular) or by_comma
            stands_alone = earlier.has(Role.STATUS, Role.NEW) or any(
                term.text in FINITE_VERBS for term in earlier.terms
            )
            is_answer = earlier.link is Role.COLON and not earlier.has(Role.FINDING)
            if not is_list or is_answer or (stands_alone and link is not Role.OR):
                return
            yield n - 1

    def _doubt_alternatives(self, at: int, before: Clause) -> None:
        """Neither is asserted in "atelectasis or scarring"."""
        if not before.terms or before.terms[-1].role not in (Role.FINDING, Role.WORD):
            return
        if any(term.text.startswith("no ") for term in before.terms):  # "No change in the effusion or the edema"
            return
        sides = [*self._found[at - 1][-1:] * (before.terms[-1].role is Role.FINDING), *self._found[at][:1]]
        if len({mention.name for mention in sides}) == len(sides):
            for mention in sides:
                if mention.value == PRESENT and mention.name != DEVICES:
                    mention.value = UNCERTAIN

    def _read_template(self, at: int, key: Clause, answer: Clause) -> None:
        """The name of a field asserts nothing where the answer is blank or normal, or speaks for itself."""
        if key.has(*MODIFIERS, Role.VERB):
            return
        asked = [mention for n in self._list_ending_at(at - 1, is_list=True) for mention in self._found[n]]
        denied = answer.terms and answer.terms[0].role in (Role.NO, Role.NORMAL) and not self._found[at]
        repeated = {mention.name for mention in asked} & {mention.name for mention in self._found[at]}
        if denied or repeated or not answer.terms:
            for mention in asked:
                mention.value = ABSENT if denied else None


def _denies_nothing(term: Term, before: Sequence[Term], after: Sequence[Term], link: Role | None) -> bool:
    if term.role is Role.NOT_SEEN:  # "An effusion, which was not present on admission"
        return len(before) == 1 and before[0].text in ("was", "were") and bool(after)
    if term.text == "negative" and not before:  # "Cardiomegaly, otherwise negative"
        return link not in (Role.COLON, None)
    return term.role is Role.GONE and any(each.role is Role.UNTIL for each in before)


def _looks_back(term: Term, before: Sequence[Term], after: Sequence[Term]) -> bool:
    cue = term.role
    if cue is Role.NOT_SEEN:
        return True
    if cue is Role.NOT_EXCLUDED:  # Unless as in "it is difficult to exclude pneumonia"
        return bool(before) or not any(each.role is Role.FINDING for each in after)
    if cue is Role.GONE:
        if (after and after[0].text == "of") or (before and before[-1].role is Role.PREPOSITION):
            return False
        if any(each.role is Role.FINDING for each in before):
            return True
        return not any(each.role is Role.FINDING for each in after)
    if cue is Role.POSSIBLE:
        if not after or term.text.endswith("ly"):
            return not after
        is_predicate = len(before) > 1 and before[-1].role is Role.VERB and term.text not in COULD_GO_ON
        return is_predicate or after[0].text in ("in", "at", "on", "present")
    return term.text in ("no", "nil") and not after


def _is_history(clause: Clause) -> bool:
    """As in "she had pneumonia last year", and not "the nodule was present last year"."""
    verbs = {term.text for term in clause.terms if term.role is Role.VERB}
    return bool(verbs) and verbs <= {"was", "were", "had"} and not clause.has(Role.STATUS)


def _is_past(finding: Term, before: Sequence[Term], after: Sequence[Term]) -> bool:
    """As in "scarring from prior pneumonia", and not "the prior effusion is smaller". An old fracture remains."""
    nearest = next((term.role for term in reversed(before) if term.role is not Role.PLACE), None)
    goes_on = any(term.role in (Role.VERB, Role.STATUS) for term in after)
    return nearest is Role.PAST and not goes_on and finding.name not in LASTING
