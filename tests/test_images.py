"""One radiograph gives the same pixels in every format."""

from unittest.mock import patch

import layouts
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.uid import JPEG2000Lossless, RLELossless

from thoraxrl.data import cache
from thoraxrl.data.images import decode_image, quick_fault
from thoraxrl.data.phantoms import FINDINGS, draw_frontal
from thoraxrl.data.reading import read_dataset
from thoraxrl.errors import UserError

PIXELS = np.array(Image.fromarray(draw_frontal(FINDINGS, np.random.default_rng(0))).resize((610, 515), Image.BICUBIC))
DEEP = (PIXELS * (4095 / 255)).round().astype(np.uint16)


def lookup_table(values, bits):
    item = pydicom.Dataset()
    item.LUTDescriptor = [len(values), 0, bits]
    item.add_new("LUTData", "US", values)
    return [item]


def gap(path, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "plain.png")
    return np.abs(decode_image(str(path), 64).astype(int) - decode_image(str(tmp_path / "plain.png"), 64))


@pytest.mark.parametrize(
    ("pixels", "header"),
    [
        (PIXELS, {}),
        (DEEP, {"bits": 12}),
        (DEEP, {"bits": 16}),
        (DEEP, {"bits": 12, "syntax": JPEG2000Lossless}),
        (DEEP, {"bits": 12, "syntax": RLELossless}),
        (4095 - DEEP, {"bits": 12, "photometric": "MONOCHROME1"}),
        (DEEP | 0x8000, {"bits": 16, "BitsStored": 12, "HighBit": 11}),
        (DEEP.astype(np.int16) - 2048, {"bits": 12}),
        (
            DEEP + 500,
            {
                "bits": 14,
                "RescaleSlope": 2,
                "RescaleIntercept": -1000,
                "WindowCenter": [4095.5, 9],
                "WindowWidth": [8191, 9],
            },
        ),
        (4595 - DEEP, {"bits": 14, "photometric": "MONOCHROME1", "WindowCenter": 2548, "WindowWidth": 4096}),
        (255 - PIXELS, {"VOILUTSequence": lookup_table([round(4095 * n / 255) for n in range(255, -1, -1)], 12)}),
        (
            255 - PIXELS,
            {
                "ModalityLUTSequence": lookup_table(list(range(255, -1, -1)), 16),
                "WindowCenter": 128,
                "WindowWidth": 256,
            },
        ),
        (PIXELS[..., None].repeat(3, -1), {"photometric": "RGB"}),
    ],
)
def test_dicom(tmp_path, pixels, header):
    file = layouts.dicom(tmp_path / "image", pixels, **header)
    assert gap(file, tmp_path).max() <= 1
    assert quick_fault(str(file)) is None
    file.write_bytes(file.read_bytes()[132:])
    assert gap(file, tmp_path).max() <= 1
    file.write_bytes(file.read_bytes()[:5000])
    assert "cannot be read" in quick_fault(str(file))


def test_png_jpeg_and_tiff(tmp_path):
    grey, turned = Image.fromarray(PIXELS), Image.Exif()
    turned[0x0112] = 3
    forms = {"rgb.png": grey.convert("RGB"), "rgba.png": grey.convert("RGBA"), "grey.tif": grey, "grey.jpg": grey}
    forms |= {"12.png": Image.fromarray(DEEP), "16.tif": Image.fromarray(DEEP << 4), "rgb.jpg": grey.convert("RGB")}
    for name, image in forms.items():
        image.save(tmp_path / name, **({"quality": 98} if name.endswith("jpg") else {}))
        assert gap(tmp_path / name, tmp_path).max() <= 1 + name.endswith("jpg"), name
    for name in ("turned.png", "turned.tif"):
        grey.rotate(180).save(tmp_path / name, exif=turned)
        assert gap(tmp_path / name, tmp_path).mean() < 1, name


def test_real_dicoms_have_bright_bone(shared):
    for file in (shared / "dicom").iterdir():
        pixels = decode_image(str(file), 64)
        spine, lungs = pixels[30:50, 30:35].mean(), min(pixels[18:30, 14:22].mean(), pixels[18:30, 42:50].mean())
        assert spine > lungs + 25, file.name


def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    layouts.dicom(tmp_path / "huge.dcm", PIXELS, Rows=60000, Columns=60000)
    for name in ("huge.png", "huge.dcm"):
        with pytest.raises(UserError, match="more than 80,000,000 pixels"):
            decode_image(str(tmp_path / name), 64)


def test_a_cache_build_goes_on_after_a_kill_and_checks_the_disk_first(own, monkeypatch):
    studies, decoded = read_dataset(own).split("train"), []
    monkeypatch.setattr(cache, "IMAGES_IN_FLIGHT", 10)

    def dying(path, size):
        decoded.append(path)
        if len(decoded) == 21:
            raise KeyboardInterrupt
        return decode_image(path, size)

    with patch.object(cache.shutil, "disk_usage") as usage, pytest.raises(UserError, match="more room"):
        usage.return_value.free = 100
        cache.PixelCache(studies, 24)
    with patch.object(cache, "decode_image", dying), pytest.raises(KeyboardInterrupt):
        cache.PixelCache(studies, 24)
    with patch.object(cache, "decode_image", wraps=decode_image) as decode:
        pixels = cache.PixelCache(studies, 24)
    assert decode.call_count <= 47 - 20
    assert all(np.array_equal(pixels[n][0], decode_image(study.images[0], 24)) for n, study in enumerate(studies))
