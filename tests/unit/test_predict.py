"""`predict` answers each study from its own images, and says why it does not answer a file."""

from thoraxrl.agents.view_classifier import view_classifier
from thoraxrl.data.images import decode_images
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import image_paths


def test_real_radiographs_are_answered_and_their_views_known(shared):
    def views(paths):
        return view_classifier().views(decode_images(paths, 64))

    iu = read_dataset(shared / "iu-xray").split("test")
    for number, view in enumerate(("frontal", "lateral")):
        found = views([study.images[number] for study in iu])
        assert found.count("other") <= 0.01 * len(iu)
        assert found.count(view) >= 0.97 * len(iu)
    nih = views(image_paths(read_dataset(shared / "nih").split("test")))
    assert nih.count("other") <= 0.01 * len(nih)
    assert "other" not in views([str(file) for file in (shared / "dicom").iterdir()])
