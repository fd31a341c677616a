"""The feature cache, and listing and pruning the whole cache."""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import thoraxrl
from thoraxrl.data import feature_cache
from thoraxrl.data.cache import split_pixels
from thoraxrl.data.feature_cache import FeatureCache
from thoraxrl.data.reading import read_dataset
from thoraxrl.errors import UserError

NAME = f"{'ab' * 12}-cpu-float32"
PIXELS = np.random.default_rng(0).integers(256, size=(150, 4, 4), dtype=np.uint8)
FEATURES = PIXELS[..., None] / 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("THORAXRL_CACHE", str(tmp_path))
    return tmp_path


class Encoder:
    def __init__(self, dies_after=np.inf):
        self.images, self._dies_after = 0, dies_after

    def __call__(self, pixels):
        if self.images >= self._dies_after:
            raise KeyboardInterrupt
        self.images += len(pixels)
        return pixels[..., None] / 2


def never(pixels):
    raise AssertionError("it should have been cached")


def with_free_bytes(monkeypatch, free):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


def test_a_build_goes_on_from_where_it_was_killed_into_one_file(folder):
    with pytest.raises(KeyboardInterrupt):
        FeatureCache(first := Encoder(dies_after=60), NAME).fill(PIXELS, "all")
    FeatureCache(second := Encoder(), NAME).fill(PIXELS, "all")
    assert first.images + second.images == len(PIXELS) + 2  # Each also measured one image's features.
    FeatureCache(never, NAME).fill(None, "all")
    assert np.array_equal(FeatureCache(never, NAME)(PIXELS[::-1]), FEATURES[::-1])
    assert sorted(file.suffix for file in (folder / "features").iterdir()) == [".about", ".sqlite"]


@pytest.mark.parametrize("share_a_disk", [True, False])
def test_nodes_share_the_work_and_each_ends_with_all_of_it(share_a_disk):
    names, encoders = [NAME, NAME if share_a_disk else "other"], [Encoder(), Encoder()]
    FeatureCache(Encoder(), NAME)(PIXELS[:10])
    passed, meeting = [None, None], threading.Barrier(2, timeout=30)

    def fill(rank):
        def gather(own):
            meeting.wait()
            passed[rank] = own
            meeting.wait()
            return list(passed)

        FeatureCache(encoders[rank], names[rank]).fill(PIXELS, "all", rank, gather)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, range(2)))
    assert sum(each.images - 1 for each in encoders) == len(PIXELS) - (10 if share_a_disk else 5)
    assert min(each.images for each in encoders) > 60
    assert all(np.array_equal(FeatureCache(never, name)(PIXELS), FEATURES) for name in names)


def test_a_disk_that_would_fill_is_named_before_the_work(monkeypatch):
    with_free_bytes(monkeypatch, feature_cache.DISK_RESERVE_BYTES + FEATURES.nbytes - 1)
    with pytest.raises(UserError, match=r"The feature cache needs .* free.*thoraxrl cache --prune"):
        FeatureCache(encoder := Encoder(), NAME).fill(PIXELS, "all")
    assert encoder.images == 1


def test_a_disk_that_fills_meanwhile_costs_only_time_and_is_said_once(monkeypatch, capsys):
    with_free_bytes(monkeypatch, 0)
    cache = FeatureCache(encoder := Encoder(), NAME)
    assert all(np.array_equal(cache(PIXELS), FEATURES) for _ in range(2))
    assert encoder.images == 2 * len(PIXELS)
    assert capsys.readouterr().err.count("nearly full") == 1


@pytest.mark.parametrize(
    "harm",
    [
        lambda file: os.truncate(file, file.stat().st_size // 2),
        lambda file: file.write_bytes(b"no database" * 1000),
        lambda file: file.write_bytes(file.read_bytes().replace(FEATURES[3].tobytes(), bytes(FEATURES[3].nbytes))),
        lambda file: thoraxrl.cache(prune=True, older_than=0),
    ],
    ids=["cut short", "overwritten", "one image's zeroed", "pruned"],
)
def test_a_harmed_cache_gives_the_right_features_and_heals(harm):
    (cache := FeatureCache(Encoder(), NAME)).fill(PIXELS, "all")
    harm(cache.file)
    assert np.array_equal(cache(PIXELS), FEATURES)
    assert np.array_equal(FeatureCache(never, NAME)(PIXELS), FEATURES)


def test_pruning_removes_what_is_ours_and_unused_and_nothing_else(few, folder):
    dataset = read_dataset(few)
    train, test = (split_pixels(dataset, split, "report", 16).file for split in ("train", "test"))
    FeatureCache(Encoder(), NAME, "a backbone")(PIXELS)
    ours = [f"features/{'cd' * 12}-cuda:0-bfloat16/1.npy", "stores/s3-0123abcd/my.bucket/data/table.csv"]
    others = ["images/holiday.png", "features/mine.sqlite", "stores/writing-1234abcd/run/config.yaml", "notes.txt"]
    for name in (*ours, *others):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("12345")
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - 31 * 24 * 3600,) * 2)
    split_pixels(read_dataset(few), "train", "report", 16)

    listed = thoraxrl.cache()["entries"]
    assert sorted(each["kind"] for each in listed) == ["features", "features", "images", "images", "stores"]
    assert listed[0]["name"] == train.stem and "16 px" in listed[0]["about"]
    assert {each["about"]: each["bytes"] for each in listed}["a backbone"] > FEATURES.nbytes
    assert not any(each["removed"] for each in thoraxrl.cache(prune=True, older_than=32)["entries"])
    assert [each["removed"] for each in thoraxrl.cache(prune=True)["entries"]] == [False, *[True] * 4]
    assert train.exists() and not test.exists()
    assert [(folder / name).exists() for name in (*ours, *others)] == [False] * len(ours) + [True] * len(others)


@pytest.mark.parametrize("options", [{"older_than": 1}, {"prune": True, "older_than": -1}])
def test_an_age_is_refused_where_it_means_nothing(options):
    with pytest.raises(UserError, match="--older-than"):
        thoraxrl.cache(**options)
