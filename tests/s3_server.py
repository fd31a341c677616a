"""SeaweedFS as an S3 server on loopback, behind a relay that a test can take down."""

import json
import socket
import socketserver
import subprocess
import threading
from contextlib import ExitStack, suppress

from support import wait_for

KEY, SECRET = "test-key-4417", "test-secret-90210"
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3Server(ExitStack):
    def __init__(self, weed, folder):
        super().__init__()
        self.is_down = False
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        options = {
            **ports,
            "dir": folder,
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "filer.localSocket": folder / "f",
            "s3.localSocket": folder / "s",
            "s3.config": folder / "users.json",
            "s3.port.iceberg": 0,
        }
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        log = self.enter_context((folder / "log").open("w"))
        process = self.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
        self.callback(process.kill)
        self._port = ports["s3.port"]
        wait_for(lambda: process.poll() is not None or self._listens())
        assert process.poll() is None, (folder / "log").read_text()[-2000:]

        relay = self.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._relay))
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        self.callback(relay.shutdown)
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self):
        """It goes round the relay."""
        from pyarrow.fs import S3FileSystem

        return S3FileSystem(endpoint_override=f"http://127.0.0.1:{self._port}", allow_bucket_creation=True)

    def put(self, source, key):
        from pyarrow.fs import copy_files

        copy_files(str(source), f"xray/{key}", destination_filesystem=self.client())
        return f"s3://xray/{key}"

    def get(self, key, folder):
        from pyarrow.fs import copy_files

        copy_files(f"xray/{key}", str(folder), source_filesystem=self.client())
        return folder

    def names(self, key):
        from pyarrow.fs import FileSelector

        found = self.client().get_file_info(FileSelector(f"xray/{key}", allow_not_found=True, recursive=True))
        return sorted(each.path.removeprefix(f"xray/{key}/") for each in found if each.is_file)

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
            return True

    def _relay(self, client, *_):
        def copy(source, to):
            to.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):
                while (content := source.recv(2**20)) and not self.is_down:
                    to.sendall(content)
            for end in (source, to):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self._port)) as server:
            (answers := threading.Thread(target=copy, args=(server, client), daemon=True)).start()
            copy(client, server)
            answers.join()
