import gc
import json
import os
import shutil
from unittest.mock import patch

# Two test processes share two cores, and one thread makes results repeat to the last bit.
os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES=os.environ.get("TEST_GPUS", ""))

import layouts
import pytest
from hypothesis import HealthCheck, settings
from s3_server import S3Server
from support import BIN, SHARED

from thoraxrl.cli.main import main
from thoraxrl.data.phantoms import write_phantoms

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def quiet_and_private(tmp_path_factory):
    """No test, and no process that one starts, reports to Ray's makers or touches the user's home."""
    from thoraxrl.runs.cluster import quiet_environment, without_cluster

    cache = str(tmp_path_factory.mktemp("cache"))
    with quiet_environment() as quiet, patch.dict(os.environ, quiet, THORAXRL_CACHE=cache), without_cluster():
        yield


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """It imports the libraries. The garbage collector would scan them again and again, and find nothing."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # Triton reports whatever is never collected as a leak.


@pytest.fixture(autouse=True)
def without_java(request, monkeypatch):
    """Starting the Java METEOR takes ten seconds."""
    if "java" not in request.node.name:
        monkeypatch.setattr("thoraxrl.metrics.java_meteor.find_jar", lambda: None)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A real S3 server on loopback, with the bucket `xray`, and its address and keys in the environment."""
    if not (weed := shutil.which("weed", path=f"{BIN.parent}/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")):
        pytest.skip("SeaweedFS's `weed` is not installed")
    with S3Server(weed, tmp_path_factory.mktemp("s3")) as server, patch.dict(os.environ, server.variables):
        server.client().create_dir("xray")
        yield server


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data is not in ../shared/data")
    return SHARED


def _phantoms(tmp_path_factory, studies):
    folder = tmp_path_factory.mktemp("phantoms") / "data"
    write_phantoms(folder, studies)
    return folder


@pytest.fixture(scope="session")
def few(tmp_path_factory):
    """35 training, 8 validation and 7 test studies."""
    return _phantoms(tmp_path_factory, 50)


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    return _phantoms(tmp_path_factory, 500)


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    """The files of 60 frontal phantoms that no run has seen."""
    folder = tmp_path_factory.mktemp("strangers")
    write_phantoms(folder, 60, seed=1)
    return sorted(folder.glob("images/*frontal.png"))


@pytest.fixture
def own(few, tmp_path):
    """A copy of the phantoms to damage."""
    return shutil.copytree(few, tmp_path / "own")


@pytest.fixture(scope="session")
def nih(tmp_path_factory):
    return layouts.nih(tmp_path_factory.mktemp("nih"))


@pytest.fixture
def folder(tmp_path):
    """It holds the images of `layouts.ROWS`."""
    for row in layouts.ROWS:
        layouts.image(tmp_path / row[1])
    return tmp_path


@pytest.fixture
def table(tmp_path):
    """A table of these columns, each repeated down its rows."""

    def write(rows=6, **columns):
        for n in range(rows):
            layouts.image(tmp_path / f"{n}.png")
        cells = [[f"{n}.png", *(column[n % len(column)] for column in columns.values())] for n in range(rows)]
        return layouts.table(tmp_path / "own.csv", [["image", *columns], *cells])

    return write


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, status=0):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        printed = self._capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out)

    def refusal(self, *arguments):
        printed = self(*arguments, status=2)
        assert printed.out == ""
        assert sum(line.startswith("Error: ") for line in printed.err.splitlines()) == 1
        return printed.err


@pytest.fixture
def cli(capsys):
    return Command(capsys)
