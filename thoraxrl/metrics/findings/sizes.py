"""What "enlarged" and "large" describe. A heart or a mediastinum is a finding only where they describe it."""

from collections.abc import Iterator, Sequence

from thoraxrl.metrics.findings.parsing import MODIFIERS, NEARBY, NOUNS, Clause, Term
from thoraxrl.metrics.findings.phrases import Role


def enlarged(clauses: Sequence[Clause]) -> Iterator[tuple[int, int, str]]:
    """The clause and the place of each such adjective, and the observation that it makes."""
    subjects: set[str] = set()  # Named, with their size still to be told.
    for at, clause in enumerate(clauses):
        shares = at > 0 and clause.link is Role.AND and not clauses[at - 1].has(Role.VERB, Role.STATUS, Role.NORMAL)
        is_told = at > 0 and clause.link is not Role.OR and clauses[at - 1].has(Role.NORMAL)
        if is_told or (clause.has(Role.STRUCTURE) and not shares):
            subjects = set()
        has_subject = False
        for place, term in enumerate(clause.terms):
            before, after = clause.terms[max(0, place - NEARBY) : place], clause.terms[place + 1 : place + NEARBY]
            if term.role is Role.STRUCTURE:
                has_subject = not _is_only_a_place(before)
                subjects = subjects | {*filter(None, [term.name])} if has_subject else set()
            elif term.role is Role.FINDING or (_is_a_noun(term) and not (has_subject or shares)):
                subjects, has_subject = set(), False
            elif term.role in (Role.ENLARGED, Role.LARGE):
                yield from ((at, place, name) for name in sorted(_described(term, after, subjects, has_subject)))
                subjects, has_subject = set(), False


def _described(adjective: Term, after: Sequence[Term], subjects: set[str], has_subject: bool) -> set[str]:
    following = [term for term in after if term.role is not Role.THE]
    next_role = following[0].role if following else None
    if has_subject and subjects:  # "Heart large lungs clear", and not "heart stable large effusion"
        describes_next = next_role in (Role.FINDING, Role.WORD, *MODIFIERS)
        return set() if adjective.role is Role.LARGE and describes_next else subjects
    structure = following[next_role is Role.WORD :][:1]  # "Enlarged globular heart"
    if structure and structure[0].role is Role.STRUCTURE:
        return {*filter(None, [structure[0].name])}
    return set() if next_role in (*NOUNS, Role.PLACE) else subjects


def _is_only_a_place(before: Sequence[Term]) -> bool:
    """As the heart is in "the opacity behind the heart has increased"."""
    *rest, nearest = [None, *(term for term in before if term.role is not Role.THE)]
    if nearest is None or nearest.role is not Role.PREPOSITION or len(rest) == 1:
        return False
    return nearest.text != "of" or any(term.role is Role.FINDING for term in before)


def _is_a_noun(term: Term) -> bool:
    return term.role is Role.WORD and not term.text.endswith(("ing", "ed"))
