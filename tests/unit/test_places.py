from pathlib import Path

import pytest

from thoraxrl.errors import UserError
from thoraxrl.stores.places import absolute


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("s3://bucket/run", "s3://bucket/run"),
        ("S3://bucket//my run#1/", "s3://bucket/my run#1"),
        (Path("gs://bucket/run"), "gs://bucket/run"),
        ("s3://bucket", "s3://bucket"),
        ("s3://b/run/?endpoint_override=http://store:9000", "s3://b/run?endpoint_override=http://store:9000"),
        ("abfs://box@account.dfs.core.windows.net/run", "abfs://box@account.dfs.core.windows.net/run"),
        ("s3://bucket/me@12:30", "s3://bucket/me@12:30"),
        ("file:///data/my%20run", "/data/my run"),
        ("/data/s3:/run", "/data/s3:/run"),
    ],
)
def test_a_place_is_read_as_it_was_meant(typed, meant):
    assert absolute(typed) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("s4://key:hunter2@bucket/run", "no object store"),
        ("https://example.org/run?token=hunter2", "no object store"),
        ("s3://key:hunter2@bucket/run", "no credentials"),
        ("s3://key:hunter2/more@bucket/run", "no credentials"),
        ("abfs://box/run?sv=1&sig=hunter2", "no credentials"),
        ("s3://bucket/run?endpoint_override=http://me:hunter2@store", "no credentials"),
        ("s3://", "BUCKET"),
        ("s3://bucket/../run", "BUCKET"),
    ],
)
def test_a_refusal_repeats_no_secret(typed, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        absolute(typed)
    assert "hunter2" not in str(refusal.value)
