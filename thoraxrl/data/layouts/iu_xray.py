"""IU X-ray as Open-i's XML files, and as Kaggle's pair of tables. Each report is of another patient."""

from collections import defaultdict
from pathlib import Path

from thoraxrl.data.cells import identifier, view_name
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.reader import Reader, existing
from thoraxrl.data.layouts.xml_files import read_xml
from thoraxrl.data.studies import Dataset, Study
from thoraxrl.data.tables import read_columns

NO_IMAGES = "reports with no images"


class OpenIReader(Reader):
    TABLE_NAMES = ("ecgen-radiology", "NLMCXR_reports/ecgen-radiology")
    OFFICIAL = True

    def read(self, path: Path) -> Dataset:
        reports = self.table(path)
        collector = StudyCollector(reports, self.settings, root=path)
        for file in sorted(reports.glob("[!.]*.xml")):
            try:
                root = read_xml(file)
            except ValueError as error:
                collector.reject(file.name, str(error), "train")
                continue
            sections = {part.get("Label"): "".join(part.itertext()) for part in root.iter("AbstractText")}
            report = collector.report(sections.get("FINDINGS", ""), sections.get("IMPRESSION", ""))
            if images := tuple(f"{image.get('id')}.png" for image in root.iter("parentImage")):
                id = f"CXR{file.stem}"
                study = Study(id, id, images, report=report, columns={"indication": sections.get("INDICATION", "")})
                collector.add(file.name, study, known_gaps=True)
            else:
                collector.gaps[NO_IMAGES] += 1
        return collector.dataset("iu-openi", ["train"])


class KaggleReader(Reader):
    TABLE_NAMES = ("indiana_reports.csv",)
    OFFICIAL = True

    def read(self, path: Path) -> Dataset:
        table = self.table(path)
        collector, images = StudyCollector(table, self.settings), defaultdict(list)
        projections = existing(table.parent, "indiana_projections.csv")
        for _, (uid, name, projection) in read_columns(projections, ("uid", "filename", "projection")):
            images[identifier(uid)].append((name, view_name(projection)))
        rows = read_columns(table, ("uid", "findings", "impression"))
        asked = read_columns(table, ("uid", "indication")) if "indication" in self.settings.context else ()
        columns = {uid: {"indication": indication} for _, (uid, indication) in asked}
        for line, (uid, findings, impression) in rows:
            if identifier(uid) not in images:
                collector.gaps[NO_IMAGES] += 1
                continue
            id, (names, views) = f"CXR{identifier(uid)}", zip(*images[identifier(uid)], strict=True)
            study = Study(id, id, names, report=collector.report(findings, impression), columns=columns.get(uid, {}))
            collector.add(f"line {line}", study, views, known_gaps=True)
        if unreported := images.keys() - {identifier(row.cells[0]) for row in rows}:
            collector.gaps["studies with no report"] = len(unreported)
        return collector.dataset("iu-kaggle", ["train"])
