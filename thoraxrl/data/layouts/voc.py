"""PASCAL VOC as a multi-label set of natural images, for pretraining the prior agents."""

from pathlib import Path

from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.layouts.xml_files import read_xml
from thoraxrl.data.studies import PRESENT, UNCERTAIN, Dataset, Study
from thoraxrl.files import read_text

SPLIT_LISTS = {"train.txt": "train", "val.txt": "validation", "test.txt": "test"}


class VocReader(Reader):
    TABLE_NAMES = ("ImageSets/Main", *(f"VOCdevkit/VOC{year}/ImageSets/Main" for year in (2012, 2007)))
    OFFICIAL = True

    def read(self, path: Path) -> Dataset:
        lists = self.table(path)
        root = lists.parent.parent
        collector, names = StudyCollector(root, self.settings, root), set[str]()
        given = {lists / name: split for name, split in SPLIT_LISTS.items() if (lists / name).exists()}
        for listed, split in given.items():
            for id in read_text(listed).split():
                try:
                    objects = read_xml(root / "Annotations" / f"{id}.xml").findall("object")
                except (OSError, ValueError) as error:
                    collector.reject(f"Annotations/{id}.xml", getattr(error, "strerror", None) or str(error), split)
                    continue
                # As in VOC's own scoring, a class whose every object is marked difficult is not judged.
                labels = {each.findtext("name", "").strip(): UNCERTAIN for each in objects}
                labels |= {
                    each.findtext("name", "").strip(): PRESENT for each in objects if each.findtext("difficult") != "1"
                }
                names.update(labels)
                collector.add(listed.name, Study(id, id, (f"JPEGImages/{id}.jpg",), split, labels=labels))
        return collector.dataset("voc", given.values(), sorted(names))
