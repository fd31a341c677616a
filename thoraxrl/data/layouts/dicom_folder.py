"""A folder of DICOM files, by the numbers that a table of reports knows them by."""

import hashlib
from collections import defaultdict
from pathlib import Path

from thoraxrl.data.cells import age_in_years, identifier, sex_name, view_name
from thoraxrl.data.dicom import Header, is_meant_as_dicom, read_header
from thoraxrl.data.finder import walk
from thoraxrl.data.studies import Study
from thoraxrl.progress import track


class DicomFolder:
    """No identifier leaves it: a study is named by a digest of its UID, and a patient after one of their studies."""

    def __init__(self, root: Path) -> None:
        paths = [str(Path(folder, name)) for folder, names in walk(root) for name in names if name != "DICOMDIR"]
        self._files: dict[str, list[tuple[str, Header]]] = defaultdict(list)
        self._by_number: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._patients: dict[str, str] = {}
        self.unreadable: list[str] = []
        self.other_objects = 0
        for path in track(paths, "Reading DICOM headers", len(paths)):
            if (header := read_header(path)) is None:
                self.unreadable += [path] * is_meant_as_dicom(path)
                continue
            if not header.is_image:
                self.other_objects += 1
                continue
            name = hashlib.sha256((header.study_uid or path).encode()).hexdigest()[:12]
            self._files[name].append((path, header))
            for role, number in (
                ("accession", header.accession),
                ("study", header.study_uid),
                ("study", header.study_id),
            ):
                self._by_number[role, identifier(number)].add(name)
        self.unclaimed = set(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def claim(self, role: str, number: str, study: Study) -> tuple[Study, list[str]]:
        """`study` with its images and names filled in, and its views. A LookupError says why there are none."""
        kind = "accession number" if role == "accession" else "study id"
        names = sorted(self._by_number.get((role, identifier(number)), ())) if number else []
        if not names:
            raise LookupError(f"no DICOM file has this row's {kind}")
        paths, headers = zip(*(file for name in names for file in self._files[name]), strict=True)
        if len({header.patient for header in headers}) > 1 or (role == "study" and len(names) > 1):
            raise LookupError(f"DICOM files of several studies have this row's {kind}")
        self.unclaimed -= {*names}
        first = headers[0]
        known_as = study.patient or identifier(first.patient) or names[0]
        self._patients[known_as] = min(self._patients.get(known_as, names[0]), names[0])
        about = {"sex": study.sex or sex_name(first.sex), "age": study.age or age_in_years(first.age)}
        filled = study._replace(id=f"study-{names[0]}", patient=known_as, images=paths, **about)  # type: ignore[arg-type]
        return filled, [view_name(header.view) for header in headers]

    def without_identifier(self, study: Study) -> Study:
        """Call it once every study has been claimed."""
        return study._replace(patient=f"patient-{self._patients[study.patient]}")
