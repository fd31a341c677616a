"""METEOR 1.5, the Java scorer that papers report. It comes with the `meteor` extra."""

import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from thoraxrl.metrics.reports import Reports
from thoraxrl.progress import say

START_SECONDS, SECONDS_PER_PAIR = 120, 0.05
# In many locales Java would write 0,5, and fail to read its own numbers back.
JAVA_OPTIONS = ("-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")


def find_jar() -> Path | None:
    package = find_spec("pycocoevalcap")
    jars = (
        Path(folder, "meteor", "meteor-1.5.jar") for folder in (package and package.submodule_search_locations) or ()
    )
    return next((jar for jar in jars if jar.exists()), None)


def meteor_1_5(systems: Sequence[Reports], references: Reports) -> list[float] | None:
    """One score for each system's reports; None where the scorer is not installed, or after saying why it failed."""
    if (jar := find_jar()) is None:
        return None
    if (java := shutil.which("java")) is None:
        say("meteor_1_5 is left out: it needs Java, and there is no `java` on the PATH.")
        return None
    command = [java, *JAVA_OPTIONS, "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    with tempfile.TemporaryFile("w+") as errors:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, encoding="utf-8", errors="replace")
        watchdog = threading.Timer(START_SECONDS + SECONDS_PER_PAIR * len(systems) * len(references), process.kill)
        watchdog.start()
        try:
            return [_score(process, reports, references) for reports in systems]
        except OSError, ValueError:
            errors.seek(0)
            say(f"meteor_1_5 is left out: Java failed, or took too long. {errors.readline().strip()}")
            return None
        finally:
            watchdog.cancel()
            process.kill()
            process.communicate()


def _score(process: subprocess.Popen[str], reports: Reports, references: Reports) -> float:
    def ask(*fields: str, answers: int = 1) -> str:
        assert process.stdin and process.stdout
        print(" ||| ".join(fields), file=process.stdin, flush=True)
        return [process.stdout.readline() for _ in range(answers)][-1].strip()

    counts = [
        ask("SCORE", _field(wanted), _field(written)) for written, wanted in zip(reports, references, strict=True)
    ]
    return float(ask("EVAL", *counts, answers=len(counts) + 1))


def _field(words: Sequence[str]) -> str:
    """The scorer reads one request to a line, with ||| between its fields."""
    return " ".join(" ".join(words).replace("|", " ").split())
