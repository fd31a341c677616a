"""One radiograph gives the same pixels in every format."""

import struct
import zlib
from unittest.mock import patch

import layouts
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from PIL.PngImagePlugin import putchunk
from pydicom.uid import JPEG2000Lossless, RLELossless

from thoraxrl.data import cache
from thoraxrl.data.dicom import read_header
from thoraxrl.data.images import decode_image, quick_fault
from thoraxrl.data.phantoms import FINDINGS, draw_frontal
from thoraxrl.data.reading import read_dataset
from thoraxrl.errors import UserError

PIXELS = np.array(Image.fromarray(draw_frontal(FINDINGS, np.random.default_rng(0))).resize((610, 515), Image.BICUBIC))
DEEP = (PIXELS * (4095 / 255)).round().astype(np.uint16)

# It fills its 12 bits, as a detector's picture does and one that came from 8 bits does not.
TWELVE = np.add.outer(np.sin(np.linspace(-1, 14, 160)), np.sin(np.linspace(-1, 9.3, 160)))
TWELVE = ((TWELVE - TWELVE.min()) / np.ptp(TWELVE) * 4095).round().astype(np.uint16)


def far(path, twelve):
    """By how many greys a file is from some 12-bit pixels."""
    return np.abs(decode_image(str(path), len(twelve)) - twelve / 4095 * 255).max()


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


def padded(pixels, value):
    border = np.ones(pixels.shape, bool)
    border[40:-40, 40:-40] = False
    return np.where(border, value, pixels).astype(pixels.dtype)


def words(values, bits, kind="<u2", first=0):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, bits])
    item.add_new("LUTData", "OW", np.round(values).astype(kind).tobytes())
    return [item]


@pytest.mark.parametrize(
    ("pixels", "header"),
    [
        (TWELVE, {"VOILUTSequence": words(np.arange(4096), 16)}),
        (TWELVE, {"VOILUTSequence": words(np.arange(4096) * 16, 12)}),
        (TWELVE, {"VOILUTSequence": words(np.linspace(0, 255, 4096), 8)}),
        (TWELVE, {"VOILUTSequence": words(np.linspace(0, 255, 4096), 8, "u1")}),
        (TWELVE.astype("i2") - 1024, {"VOILUTSequence": words(np.arange(4096), 12, first=2**16 - 1024)}),
        (TWELVE.astype("i2") - 1024, {}),
        (TWELVE * 3 + 9000, {}),
        (4095 - TWELVE, {"RescaleSlope": -1, "RescaleIntercept": 0}),
        (4095 - TWELVE, {"PresentationLUTShape": "INVERSE"}),
        (TWELVE, {"RescaleSlope": None, "RescaleIntercept": None, "WindowCenter": 2048, "WindowWidth": 4096}),
        (TWELVE, dict.fromkeys(("WindowCenter", "WindowWidth", "NumberOfFrames", "PixelPaddingValue", "BitsStored"))),
        (TWELVE, {"WindowCenter": 2048, "WindowWidth": 4096, "VOILUTFunction": "", "VOILUTSequence": []}),
        (TWELVE, {"WindowCenter": 0, "WindowWidth": 0}),
        (TWELVE, {"WindowCenter": 32768, "WindowWidth": 65536}),
        (TWELVE, {"WindowCenter": 128, "WindowWidth": 256}),
        (TWELVE, {"VOILUTSequence": words(np.linspace(0, 4096, 4096), 16)}),
        (TWELVE, {"BitsStored": 10, "HighBit": 9}),
        (TWELVE << 4, {"BitsStored": 12, "HighBit": 15}),
        (TWELVE + 5000, {"WindowCenter": 128, "WindowWidth": 256}),
    ],
)
def test_dicom_with_unusual_or_wrong_headers(tmp_path, pixels, header):
    assert far(layouts.dicom(tmp_path / "image.dcm", pixels, 16, **header), TWELVE) <= 2


def test_a_jpeg_2000_stream_that_is_deeper_than_its_header(tmp_path):
    file = pydicom.dcmread(layouts.dicom(path := tmp_path / "image.dcm", TWELVE * 4, 14, syntax=JPEG2000Lossless))
    for header in (
        {"BitsStored": 12, "HighBit": 11},
        {"WindowCenter": 2048, "WindowWidth": 4096},
        {"PixelRepresentation": 1},
    ):
        file.update(header)
        file.save_as(path)
        assert far(path, TWELVE) <= 2


@pytest.mark.parametrize(
    ("pixels", "value", "header"),
    [
        (TWELVE, 65535, {}),
        (TWELVE, 65535, {"BitsStored": 12, "HighBit": 11}),
        (TWELVE, 65535, {"WindowCenter": 2048, "WindowWidth": 4096}),
        (4595 - TWELVE, 0, {"photometric": "MONOCHROME1"}),
        (TWELVE.astype("i2"), -2000, {}),
    ],
)
def test_padding_is_black_and_leaves_the_anatomy_its_greys(tmp_path, pixels, value, header):
    file = layouts.dicom(tmp_path / "image.dcm", padded(pixels, value), 16, PixelPaddingValue=value, **header)
    assert far(file, padded(TWELVE, 0)) <= 2


def deep_colour_png(path, channels):
    kind = {2: 4, 3: 2, 4: 6}[channels]
    rows = b"".join(b"\0" + row.tobytes() for row in TWELVE[..., None].repeat(channels, -1).astype(">u2"))
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        putchunk(file, b"IHDR", struct.pack(">IIBBBBB", *TWELVE.shape, 16, kind, 0, 0, 0))
        putchunk(file, b"IDAT", zlib.compress(rows))
        putchunk(file, b"IEND")
    return path


def test_deep_png_and_tiff_whatever_their_scale_and_outliers(tmp_path):
    hot, holed = TWELVE.copy(), TWELVE / 4095
    hot[[5, 60, 90], [7, 70, 20]], holed[9, 9] = (65535, 40000, 20000), np.nan
    Image.fromarray(hot).save(tmp_path / "hot.png")
    assert far(tmp_path / "hot.png", TWELVE) <= 3
    hot[:3] = np.linspace(4095, 65535, 240).reshape(3, 80).repeat(2, 1)  # the soft edges of burnt-in text
    Image.fromarray(hot).save(tmp_path / "hot.png")
    assert np.abs(decode_image(str(tmp_path / "hot.png"), 160) - TWELVE / 4095 * 255)[3:].max() <= 3
    for channels in (2, 3, 4):
        assert far(deep_colour_png(tmp_path / "colour.png", channels), TWELVE) <= 2, channels
    forms = [holed, holed.astype("f4") * 3.7 - 1, TWELVE.astype("i2") - 2048, TWELVE.astype("u4") * 10**6]
    for pixels in (*forms, TWELVE[..., None].repeat(3, -1)):
        tifffile.imwrite(tmp_path / "image.tif", pixels)
        assert far(tmp_path / "image.tif", TWELVE) <= 3, pixels.dtype
        assert quick_fault(str(tmp_path / "image.tif")) is None


def test_a_dull_8_bit_picture_keeps_its_greys_in_any_container(tmp_path):
    dull = (TWELVE // 32 + 60).astype(np.uint8)
    Image.fromarray(dull).save(tmp_path / "a.png")
    Image.fromarray(dull.astype("u2") * 257).save(tmp_path / "b.png")
    Image.fromarray(dull.astype("f4") / 255).save(tmp_path / "c.tif")
    layouts.dicom(tmp_path / "d.dcm", dull)
    for file in tmp_path.iterdir():
        assert np.array_equal(decode_image(str(file), len(dull)), dull), file.name


def test_a_dicom_image_that_is_cut_anywhere_gets_a_message_and_is_not_passed_over(tmp_path):
    whole = layouts.dicom(path := tmp_path / "image.dcm", TWELVE, 12, Modality="CR").read_bytes()
    for length in range(0, 700, 7):
        path.write_bytes(whole[:length])
        assert "cannot be read" in quick_fault(str(path))
        assert (header := read_header(str(path))) is None or header.is_image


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

    with patch("shutil.disk_usage") as usage, pytest.raises(UserError, match="more room"):
        usage.return_value.free = 100
        cache.PixelCache(studies, 24)
    with patch.object(cache, "decode_image", dying), pytest.raises(KeyboardInterrupt):
        cache.PixelCache(studies, 24)
    with patch.object(cache, "decode_image", wraps=decode_image) as decode:
        pixels = cache.PixelCache(studies, 24)
    assert decode.call_count <= 47 - 20
    assert all(np.array_equal(pixels[n][0], decode_image(study.images[0], 24)) for n, study in enumerate(studies))
