"""`thoraxrl cache`."""

import time
from datetime import datetime
from typing import Any

from thoraxrl.cache_entries import entries
from thoraxrl.errors import UserError
from thoraxrl.files import cache_folder

UNUSED_DAYS, DAY = 30, 24 * 3600


def cache(*, prune: bool = False, older_than: float | None = None) -> dict[str, Any]:
    """List this machine's cache, newest first. `prune` removes what was last used over `older_than` days ago, or 30."""
    if older_than is not None and not (prune and older_than >= 0):
        raise UserError("--older-than takes 0 or more days, and goes with --prune.")
    oldest, listed = time.time() - DAY * (UNUSED_DAYS if older_than is None else older_than), []
    for entry in sorted(entries(), key=lambda each: -each.last_used):
        last_used = datetime.fromtimestamp(entry.last_used).astimezone().isoformat(timespec="seconds")
        described = {"kind": entry.kind, "name": entry.name, "about": entry.about, "bytes": entry.size}
        if removed := prune and entry.last_used <= oldest:
            entry.remove()
        listed.append(described | {"last_used": last_used, "removed": removed})
    return {"folder": str(cache_folder("images").parent), "entries": listed}
