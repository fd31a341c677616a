"""Which column of a user's table holds what."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from thoraxrl.data.cells import MISSING, label_value
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import name_key
from thoraxrl.data.tables import NoHeaderError, Table, read_table
from thoraxrl.errors import UserError, suggest

USUAL_NAMES = {
    "image": "image images imagepath imagepaths path paths file files filename filepath pathtoimage "
    "imagefile imagename imageindex img imgpath dicompath pathtodcm imageid",
    "accession": "accession accessionnumber accessionno",
    "study": "study studyid studyuid studyinstanceuid exam examid id uid",
    "patient": "patient patientid deidpatientid subject subjectid pid mrn",
    "report": "report reporttext text caption fullreport radiologyreport",
    "findings": "findings sectionfindings findingssection findingstext",
    "impression": "impression impressions sectionimpression impressionsection impressiontext conclusion",
    "labels": "labels findinglabels findinglabel label finding tags diagnosis diagnoses class classes classname",
    "split": "split set subset partition setid",
    "view": "view viewposition projection position frontallateral",
    "sex": "sex gender patientsex patientgender patientsexdicom",
    "age": "age patientage",
    "reader": "reader readerid radid radiologist radiologistid annotator annotatorid rater raterid",
}
# Left, top, and then the width and the height, or the other corner.
BOX_NAMES = {
    "x y width height": False,
    "x y w h": False,
    "bboxx y w h": False,
    "xmin ymin xmax ymax": True,
    "x1 y1 x2 y2": True,
}
VIEW_COLUMN = re.compile(r"(?:image|img|path|file|view)\d+|(frontal|lateral)(?:image|path|file|imagepath)?")
DATA_CELL = re.compile(r"\d+|.*\d(?:png|jpe?g|dcm|dicom|tiff?)")
NAME_THE_IMAGES = "Name the column with data.columns.image=NAME"
SAMPLED_ROWS = 2000


def holds_a_section(table: Table, at: int, whole_report: int | None) -> bool:
    """Beside a whole report, a column called findings may only list their names."""
    if whole_report is None:
        return True

    def is_prose(cell: str, whole: str) -> bool:
        words = 0 if "|" in cell else len(cell.split())
        return cell[-1] in ".\u3002" or words > 3 or (words > 1 and cell in whole)

    rows = islice((cells for _, cells in table.rows if cells[at] and cells[at] not in MISSING), SAMPLED_ROWS)
    return sum(1 if is_prose(cells[at], cells[whole_report]) else -1 for cells in rows) >= 0


class Columns:
    def __init__(self, path: Path, settings: DataSettings) -> None:
        names = {
            role: [settings.columns[role]] if role in settings.columns else usual.split()
            for role, usual in USUAL_NAMES.items()
        }
        keys = {name_key(name) for role in ("image", "accession", "study") for name in names[role]}

        def names_images(cells: Collection[str]) -> bool:
            """A cell that says "Frontal" may also be the view of the first study."""
            names_a_view = any(map(VIEW_COLUMN.fullmatch, cells)) and not any(map(DATA_CELL.fullmatch, cells))
            return names_a_view or not keys.isdisjoint(cells)

        wanted = f"a column of images, accession numbers or study ids. {NAME_THE_IMAGES}"
        try:
            self.table: Table = read_table(path, names_images, wanted)
        except NoHeaderError:
            patient = set(map(name_key, names["patient"]))
            self.table = read_table(path, lambda cells: not patient.isdisjoint(cells), wanted)
        header = self.table.header
        mapped = {self.table.position(name): role for role, name in settings.columns.items()}
        if None in mapped:
            missing = settings.columns[mapped[None]]
            raise UserError(f"{path} has no column '{missing}'. {suggest(missing, header)}")
        found = {role: self.table.position(*each) for role, each in names.items()}
        self.roles = {role: at for role, at in found.items() if at is not None and mapped.get(at, role) == role}
        if "labels" in self.roles and self.holds_flags(self.roles["labels"]):
            del self.roles["labels"]
        for role in {"findings", "impression"} & self.roles.keys() - settings.columns.keys():
            if "report" in settings.columns or not holds_a_section(
                self.table, self.roles[role], self.roles.get("report")
            ):
                del self.roles[role]
        self.images = self._image_columns()
        """Each column of images, and the view that its name gives."""
        boxes = ((list(map(self.table.position, each.split())), corners) for each, corners in BOX_NAMES.items())
        places, self.box_has_corners = next((box for box in boxes if None not in box[0]), ([], False))
        self.box = [at for at in places if at is not None]
        self.free = [at for at in range(len(header)) if at not in (*self.roles.values(), *self.images, *self.box)]

    def some_cells(self, at: int) -> Iterator[str]:
        """The first that hold something."""
        return islice((cell for _, row in self.table.rows if (cell := row[at]) and cell not in MISSING), SAMPLED_ROWS)

    def holds_flags(self, at: int) -> bool:
        """Nearly all, so that one mistyped cell is reported and does not cost the whole label."""
        cells = list(self.some_cells(at))
        return sum(label_value(cell) is not None for cell in cells) > 0.8 * len(cells)

    def _image_columns(self) -> dict[int, str]:
        columns = {self.roles["image"]: ""} if "image" in self.roles else {}
        for at, name in enumerate(self.table.header):
            if (match := VIEW_COLUMN.fullmatch(name_key(name))) and not self.holds_flags(at):
                columns[at] = (match[1] or "").upper()
        return columns
