"""`thoraxrl download`."""

import shutil
import sys
import tarfile
import zlib
from gzip import BadGzipFile
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from thoraxrl.errors import UserError, suggest
from thoraxrl.files import PathLike, atomically
from thoraxrl.progress import progress_bar, say
from thoraxrl.storage.output_folder import OutputFolder

OPEN_I = "https://openi.nlm.nih.gov/imgs/collections"
ARCHIVES = ("NLMCXR_reports", "NLMCXR_png")
LICENCE = (
    "Indiana University Chest X-ray Collection, from the U.S. National Library of Medicine's Open-i "
    "(Demner-Fushman et al., 2016).\nLicence: CC BY-NC-ND 4.0, https://creativecommons.org/licenses/by-nc-nd/4.0/ : "
    "give credit, make no commercial use, and share no changed copies."
)
CHUNK, ATTEMPTS, TIMEOUT_SECONDS = 2**20, 4, 60


def download(name: str, *, out: PathLike | None = None, mirror: str | None = None) -> dict[str, Any]:
    """Fetch and unpack a public data set. Repeating it after an interruption goes on from where it stopped."""
    if name != "iu-xray":
        raise UserError(f"There is no download '{name}'. {suggest(name, ['iu-xray'])}")
    mirror = mirror or OPEN_I
    if not mirror.startswith(("https://", "http://")):
        raise UserError(f"--mirror takes an http or https address, and got {mirror}.")
    folder = OutputFolder(out or name)
    say(LICENCE)
    with folder.locked():
        for archive in ARCHIVES:
            if not (folder.path / archive).exists():
                file = folder.path / f"{archive}.tgz.part"
                _fetch(f"{mirror.rstrip('/')}/{archive}.tgz", file)
                _unpack(file, folder.path / archive)
    return {"out": str(folder.path), "licence": LICENCE}


def _fetch(address: str, file: Path) -> None:
    """Only attempts that bring nothing new count against it."""
    file.touch()
    failures = 0
    while True:
        before = file.stat().st_size
        try:
            return _fetch_rest(address, file)
        except (OSError, HTTPException) as error:
            failures += file.stat().st_size <= before
            if failures == ATTEMPTS or (isinstance(error, HTTPError) and error.code < 500):
                raise UserError(f"{address} could not be fetched: {error}. Repeat the command to go on.") from None


def _fetch_rest(address: str, file: Path) -> None:
    try:
        response = urlopen(
            Request(address, headers={"Range": f"bytes={file.stat().st_size}-"}), timeout=TIMEOUT_SECONDS
        )
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # It is all here already.
            return
        raise
    with response, file.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as output:
        left = response.length or 0
        if 2 * left + output.tell() > (free := shutil.disk_usage(file.parent).free):
            raise UserError(f"{address} needs {2 * left / 1e9:.1f} GB to unpack, and {free / 1e9:.1f} GB are free.")
        done = output.tell() // CHUNK
        with progress_bar(f"{file.stem} (MiB)", done + left // CHUNK + 1, done) as advance:
            while chunk := response.read(CHUNK):
                output.write(chunk)
                advance()
        if response.length:
            raise ConnectionError("the connection closed early")


def _unpack(file: Path, folder: Path) -> None:
    try:
        with atomically(folder) as partial, tarfile.open(file, "r:gz") as archive:
            archive.extractall(partial, filter="data")
            while archive.fileobj.read(CHUNK):  # Only at its end does gzip compare its checksum.
                pass
    except (tarfile.TarError, EOFError, zlib.error, BadGzipFile) as error:
        raise UserError(f"{file.stem} arrived damaged ({error}). Repeat the command to fetch it again.") from None
    finally:
        if folder.exists() or isinstance(sys.exception(), UserError):
            file.unlink()
