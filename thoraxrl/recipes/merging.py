"""Laying settings over one another."""

from collections.abc import Mapping
from typing import Any

PLUGIN_MAPS = (("reward", "weights"), ("reward", "options"), ("classifier", "options"), ("metric_options",))


def merged(base: Mapping[str, Any], changes: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """`changes` may be nested, or have dotted keys, or both."""
    result = dict(base)
    for dotted, value in changes.items():
        key, rest = _first_key(str(dotted), path)
        value = {rest: value} if rest else value
        if isinstance(value, Mapping):
            below = result.get(key)
            value = merged(below if isinstance(below, Mapping) else {}, value, (*path, key))
        result[key] = value
    return result


def _first_key(dotted: str, path: tuple[str, ...]) -> tuple[str, str]:
    """The dots in a plug-in's `package.module:Name` belong to its name."""
    module, colon, name = dotted.rpartition(":") if path in PLUGIN_MAPS else ("", "", dotted)
    key, _, rest = name.partition(".")
    return module + colon + key, rest
