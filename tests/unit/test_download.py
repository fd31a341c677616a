import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image

import thoraxrl

REPORT = '<e><AbstractText Label="FINDINGS">Clear.</AbstractText><parentImage id="CXR{0}_IM-1"/></e>'


def archive(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def png(seed):
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(32, 32), dtype=np.uint8)).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, start = self.server, int(self.headers["Range"][6:-1])
        server.starts.append(start)
        if server.outage and start:
            return self.send_error(503)
        content = server.files[self.path][start if server.ranges else 0 :]
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content[:3000] if server.outage else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {
            "/NLMCXR_reports.tgz": archive({f"ecgen-radiology/{n}.xml": REPORT.format(n).encode() for n in range(6)}),
            "/NLMCXR_png.tgz": archive({f"CXR{n}_IM-1.png": png(n) for n in range(6)}),
        }
        server.starts, server.outage, server.ranges = [], False, True
        server.command = ["download", "iu-xray", "--mirror", f"http://127.0.0.1:{server.server_port}", "--out"]
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_survives_an_interruption(cli, server, tmp_path, ranges):
    server.outage = True
    assert "Repeat the command" in cli.refusal(*server.command, tmp_path)
    server.outage, server.ranges, server.starts = False, ranges, []
    assert "CC BY-NC-ND" in cli(*server.command, tmp_path).err
    assert server.starts == [3000]
    found = thoraxrl.inspect(tmp_path)
    assert (found["layout"], found["studies"], found["problems"]) == ("iu-openi", 6, [])


@pytest.mark.parametrize("fault", ["checksum", "escape"])
def test_a_bad_archive_is_refused_and_fetched_again(cli, server, tmp_path, fault):
    good = server.files["/NLMCXR_png.tgz"]
    server.files["/NLMCXR_png.tgz"] = good[:-8] + bytes(8) if fault == "checksum" else archive({"../../out.txt": b"x"})
    assert "arrived damaged" in cli.refusal(*server.command, tmp_path / "data")
    assert [file.name for file in tmp_path.iterdir()] == ["data"]
    server.files["/NLMCXR_png.tgz"] = good
    cli(*server.command, tmp_path / "data")
    assert thoraxrl.inspect(tmp_path / "data")["studies"] == 6
