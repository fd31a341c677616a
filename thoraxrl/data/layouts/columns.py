"""Which column of a user's table holds what."""

import re
from collections.abc import Collection
from pathlib import Path

from thoraxrl.data.cells import label_value
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import label_key, name_key
from thoraxrl.data.tables import Table, read_table
from thoraxrl.errors import UserError, suggest

USUAL_NAMES = {
    "image": "image images imagepath imagepaths path paths file files filename filepath "
    "imagefile imagename imageindex img imgpath dicompath imageid",
    "accession": "accession accessionnumber accessionno",
    "study": "study studyid studyuid studyinstanceuid exam examid id uid",
    "patient": "patient patientid subject subjectid pid mrn",
    "report": "report reporttext text caption",
    "findings": "findings",
    "impression": "impression conclusion",
    "labels": "labels findinglabels label finding tags diagnosis diagnoses class classes",
    "split": "split set subset partition",
    "view": "view viewposition projection position",
    "sex": "sex gender patientsex patientgender",
    "age": "age patientage",
}
VIEW_COLUMN = re.compile(r"(?:image|img|path|file|view)\d+|(frontal|lateral)(?:image|path|file|imagepath)?")
NEVER_LABELS = ("", "unnamed0", "index", "fold", "followup")
SAMPLED_ROWS = 2000


class Columns:
    def __init__(self, path: Path, settings: DataSettings) -> None:
        names = {
            role: [settings.columns[role]] if role in settings.columns else usual.split()
            for role, usual in USUAL_NAMES.items()
        }
        keys = {name_key(name) for role in ("image", "accession", "study") for name in names[role]}

        def is_header(cells: Collection[str]) -> bool:
            return any(cell in keys or VIEW_COLUMN.fullmatch(cell) for cell in cells)

        wanted = "a column of images, accession numbers or study ids. Name it with data.columns.image=NAME"
        self.table: Table = read_table(path, is_header, wanted)
        header = self.table.header
        mapped = {self.table.position(name): role for role, name in settings.columns.items()}
        if None in mapped:
            missing = settings.columns[mapped[None]]
            raise UserError(f"{path} has no column '{missing}'. {suggest(missing, header)}")
        found = {role: self.table.position(*each) for role, each in names.items()}
        self.roles = {role: at for role, at in found.items() if at is not None and mapped.get(at, role) == role}
        if "labels" in self.roles and self._holds_flags(self.roles["labels"]):
            del self.roles["labels"]
        self.images = self._image_columns()
        """Each column of images, and the view that its name gives."""
        free = [at for at in range(len(header)) if at not in (*self.roles.values(), *self.images)]
        listed = set(map(label_key, settings.labels)) if isinstance(settings.labels, list) else None
        self.flags = [
            at
            for at in (free if "labels" not in self.roles else ())
            if (
                label_key(header[at]) in listed
                if listed
                else name_key(header[at]) not in NEVER_LABELS and self._holds_flags(at)
            )
        ]
        """The columns that each hold one label."""
        for at in self.flags:
            self.table.position(header[at])  # refuses two of one name
        self.unused = [header[at] for at in free if at not in self.flags and header[at]]

    def _image_columns(self) -> dict[int, str]:
        columns = {self.roles["image"]: ""} if "image" in self.roles else {}
        for at, name in enumerate(self.table.header):
            if (match := VIEW_COLUMN.fullmatch(name_key(name))) and not self._holds_flags(at):
                columns[at] = (match[1] or "").upper()
        return columns

    def _holds_flags(self, at: int) -> bool:
        """Nearly all, so that one mistyped cell is reported and does not cost the whole label."""
        cells = [cell for _, row in self.table.rows if (cell := row[at])][:SAMPLED_ROWS]
        return sum(label_value(cell) is not None for cell in cells) > 0.8 * len(cells)
