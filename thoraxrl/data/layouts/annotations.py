"""Tables with a row for each box or each reader: one set of labels for a study, and boxes as shares of its image."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from thoraxrl.data.images import image_size
from thoraxrl.data.studies import PRESENT, UNCERTAIN, UNKNOWN, Box, Study

Labels = Mapping[str, int]
Size = tuple[float, float]

OVERHANG = 1.05
STRENGTH = (UNKNOWN, UNCERTAIN, PRESENT)


def any_of(rows: Sequence[Labels]) -> Labels:
    """One reader's labels, from all their rows."""
    labels: dict[str, int] = {}
    for name, value in (item for row in rows for item in row.items()):
        labels[name] = max(value, labels.get(name, value), key=STRENGTH.index)
    return labels


def majority(readers: Collection[Labels]) -> Labels:
    """A label is present or absent where most of its readers say so, and otherwise uncertain."""
    if len(readers) == 1:
        return next(iter(readers))
    votes, labels = Counter(item for reader in readers for item in reader.items()), {}
    for name in dict.fromkeys(name for name, _ in votes):
        voters = len(readers) - votes[name, UNKNOWN]
        if 2 * (votes[name, PRESENT] + votes[name, UNCERTAIN]) >= voters:
            labels[name] = PRESENT if 2 * votes[name, PRESENT] > voters else UNCERTAIN if voters else UNKNOWN
    return labels


def with_boxes(
    studies: Sequence[Study], in_pixels: Mapping[str, Sequence[Box]], sizes: Mapping[str, Size]
) -> tuple[Study, ...] | None:
    """`sizes` are those of the images that the boxes were drawn on, where the table says. Both are by study.

    None if some box lies outside its image, which shows that the images are resized copies.
    """
    already_shares = all(
        max(box.left + box.width, box.top + box.height) <= OVERHANG for own in in_pixels.values() for box in own
    )
    boxed = []
    for study in studies:
        own = [box for box in in_pixels.get(study.id, ()) if (study.labels or {}).get(box.label) == PRESENT]
        if own and (size := (1, 1) if already_shares else sizes.get(study.id) or image_size(study.images[0])):
            across, down = size
            boxes = tuple(Box(b.label, b.left / across, b.top / down, b.width / across, b.height / down) for b in own)
            if any(max(box.left + box.width, box.top + box.height) > OVERHANG for box in boxes):
                return None
            study = study._replace(boxes=boxes)
        boxed.append(study)
    return tuple(boxed)
