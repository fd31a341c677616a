"""A place is what a user names: a local path, or a URI such as s3://bucket/run."""

import os
import re
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote

from thoraxrl.errors import UserError
from thoraxrl.files import PathLike

# pathlib turns the two slashes into one. A single letter is a drive.
URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://?(.*)", re.DOTALL)
SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss")
# A URI is stored in config.yaml and printed, so any option that might be a secret is refused.
OPTIONS = ("endpoint_override", "scheme", "region")


class Uri(NamedTuple):
    scheme: str
    bucket: str
    key: str
    query: str

    def __truediv__(self, name: str) -> Self:
        return self._replace(key=f"{self.key}/{name}".strip("/"))

    @property
    def parent(self) -> Self:
        return self._replace(key=self.key.rpartition("/")[0])

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/") + f"?{self.query}" * bool(self.query)


def parse_place(place: PathLike) -> Uri | Path:
    """A message never repeats a URI that it refuses, which may hold a password."""
    if not (match := URI.fullmatch(text := os.fspath(place))):
        return Path(text).expanduser()
    scheme, (path, _, query) = match[1].lower(), match[2].partition("?")
    if scheme == "file":
        return Path("/", unquote(match[2].removeprefix("localhost/")))
    if scheme not in SCHEMES:
        raise UserError(f"{scheme}:// is no object store that thoraxrl knows. Use one of: {', '.join(SCHEMES)}.")
    bucket, *parts = filter(None, path.split("/")) if path.strip("/") else [""]
    if re.match(r"[^/]*:.*@", path) or any(name not in OPTIONS for name, _ in parse_qsl(query, True)) or "@" in query:
        raise UserError(
            f"A URI is stored and printed, so it may hold no credentials, and no options but {', '.join(OPTIONS)}. "
            "Put credentials in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if not bucket or {".", ".."} & {bucket, *parts}:
        raise UserError(f"A URI has the form {scheme}://BUCKET/FOLDER, with no '.' or '..' in it.")
    return Uri(scheme, bucket, "/".join(parts), query)


def is_uri(place: PathLike | None) -> bool:
    return place is not None and isinstance(parse_place(place), Uri)


def absolute(place: PathLike) -> str:
    """It means the same in any working directory."""
    return str(parsed if isinstance(parsed := parse_place(place), Uri) else parsed.absolute())


def local_path(place: PathLike, what: str) -> Path:
    if isinstance(parsed := parse_place(place), Uri):
        raise UserError(f"{what} must be on this machine, and {parsed} is in an object store.")
    return parsed.absolute()
