"""Which columns of a user's table are its labels. Many a column of yes and no is no disease."""

import re
import unicodedata
from typing import NamedTuple

from thoraxrl.data.cells import label_value, listed_labels
from thoraxrl.data.layouts.columns import SAMPLED_ROWS, Columns
from thoraxrl.data.sampling import evenly_spaced
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import ABSENT, PRESENT, label_key
from thoraxrl.errors import first_few

# Stems of what a radiograph shows, chosen so that most European languages' words match too.
FINDING = re.compile(
    r"opac|infiltr|consolid|atele[ck]|effus|panchement|erguss|derrame|pleur|pneum|neumo|o?edem|congest|nodul|\bmass"
    r"|lesion|tumou?r|cancer|malign|metasta|fra[ck]tur|fibro|emph[yi]s|enfisem|herni|calcif|granulom|cardi|[kc]ardio"
    r"|mediast|aort|hil(?:ar|um)|lung|pulmo|bronch|\bribs?\b|diaphragm|cavit|cyst|scar|thicken|enlarge|collapse"
    r"|hyperinfl|scolio|tubercul|covid|sars|infect|\b(?:tb|ild|copd|ards|chf|ptx|ett|ngt|cvc)\b|device|tube|catheter"
    r"|pacemaker|swan|foreign|normal|finding|disease|patholog|(?:osis|itis|oma|megaly|pathy)\b|^(?:other|target|label"
    r"|class|y|positive)\b|otomy|ectomy|goit|wires|stent|\bspot|shadow|lucen|hazi|blunt|trapping|bulla"
)
# Facts about the patient, the visit or the file.
NO_FINDING = re.compile(
    r"^$|unnamed|index|\bk?fold|follow|\b(?:id|age|sex|male|female|gender|race|split|train|val|valid|test|no|n|num|number"
    r"|count|screening)$|deceas|death|dead|died|alive|surviv|mortal|expire|interpret|insur|smok|tobacco|alcohol"
    r"|pregnan|marri"
    r"|veteran|hispanic|consent|\b(?:icu|ed|er|hx|fu)\b|admi[st]|inpatient|outpatient|emergency|urgent|hospital"
    r"|discharg|p(?:a?e)diatric|adult|portable|frontal|referr|ward\b|supine|erect|review|verif|check|approv"
    r"|quality|usable|includ|exclu|duplic|select|history|\bprior\b|previous|indicat|suspect|vaccin|diabet"
    r"|^(?:ap|pa)\b|^(?:is |has )?(?:lateral|hypertension)$|fever|cough|\b(?:site|version|batch|flag)\b"
)

REFERRAL = re.compile(r"rule out|\br/o\b|evaluate|\?", re.IGNORECASE)
FROM_REPORTS = "data.labels=[] to read the labels from the reports"


class LabelColumns(NamedTuple):
    listed: int | None = None
    """The column that lists each study's labels."""
    flags: tuple[int, ...] = ()
    """The columns that each hold one label."""
    question: str | None = None
    """Set where the labels could as well be others."""


def choose_labels(columns: Columns, settings: DataSettings) -> LabelColumns:
    header, listed = columns.table.header, columns.roles.get("labels")
    if "labels" in settings.columns and listed is not None:
        return LabelColumns(listed)
    if wanted := set(map(label_key, settings.label_names)):
        named = tuple(at for at in columns.free if label_key(header[at]) in wanted)
        if listed is not None and len(named) < len(wanted):
            return LabelColumns(listed)
        unseen = set(map(label_key, settings.unseen)) - wanted
        return LabelColumns(flags=(*named, *(at for at in columns.free if label_key(header[at]) in unseen)))
    words = {at: _words(header[at]) for at in columns.free}
    mapped = columns.table.position(settings.columns["labels"]) if "labels" in settings.columns else None
    flags = [at for at in columns.free if not NO_FINDING.search(words[at]) and columns.holds_flags(at)]
    findings = tuple(at for at in flags if FINDING.search(words[at]))
    if mapped is not None:
        return LabelColumns(flags=(mapped,))

    def setting(places: tuple[int, ...] | list[int]) -> str:
        names = [header[at] for at in places]
        return f"data.labels=[{first_few(names, ',', limit=30)}]"

    def ask(one: str, other: str) -> str:
        return f"{columns.table.path} has two possible sets of labels. Which are meant? Set {one}, or {other}."

    if listed is not None:
        if "report" in columns.roles and any(map(REFERRAL.search, columns.some_cells(listed))):
            choices = f"data.columns.labels='{header[listed]}' if that is no referral's diagnosis", FROM_REPORTS
            return LabelColumns(question=None if settings.labels == [] else ask(*choices))
        if all(_repeats_the_list(columns, at, listed) for at in findings):
            return LabelColumns(listed)
        choices = f"{setting(findings)} for those columns", f"data.columns.labels='{header[listed]}' for that one"
        return LabelColumns(listed, question=ask(*choices))
    if not (others := [header[at] for at in flags if at not in findings]):
        return LabelColumns(flags=findings)
    doubt = f"{setting(flags)} if {first_few(others)} {'is a label' if len(others) == 1 else 'are labels'}"
    if findings:
        return LabelColumns(flags=findings, question=ask(doubt, setting(findings)))
    if columns.roles.keys() & {"report", "findings", "impression"} and settings.labels is None:
        return LabelColumns(question=ask(doubt, FROM_REPORTS))
    return LabelColumns(flags=tuple(flags) if settings.labels is None else ())


def _words(name: str) -> str:
    """In lower case, with no accents, and with spaces between its words."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain))).lower()


def _repeats_the_list(columns: Columns, flag: int, listed: int) -> bool:
    key, rows = label_key(columns.table.header[flag]), columns.table.rows
    for _, cells in evenly_spaced(rows, SAMPLED_ROWS):
        names = {label_key(name) for _, name in listed_labels(cells[listed]) or ()} or {"nofinding", "normal"}
        if label_value(cells[flag]) == (ABSENT if key in names else PRESENT):
            return False
    return True
