"""Reading and writing files of settings."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, read_text
from thoraxrl.stores.mirror import fetched

FORMAT_VERSION = 6


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """PyYAML lets the second of two equal keys win in silence."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-4 as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), "-+.0123456789")


def parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{source}{place}: not valid YAML: {getattr(error, 'problem', error)}.") from None


def read_yaml(path: PathLike) -> dict[str, Any]:
    return _read_with_version(path)[0]


def read_stored_settings(path: PathLike) -> dict[str, Any]:
    """The settings that a run or a search was made with. Its checkpoints fit no others."""
    values, version = _read_with_version(path)
    if version == 1 and isinstance(values.get("text"), dict):
        values["text"].setdefault("count_by", "occurrence")
    if version < 4 and isinstance(values.get("env"), dict) and values["env"].get("id"):
        values["env"].setdefault("extras", False)
    if version < 4:
        keep_token_row(values.get("backbone"))
    return values


def keep_token_row(backbone: Any) -> None:
    """Before settings version 4 and model version 5, these families' tokens were not read as a grid."""
    if isinstance(backbone, dict) and str(backbone.get("name")).startswith(("pit_", "coat_", "volo_")):
        backbone.setdefault("in_one_row", True)


def _read_with_version(path: PathLike) -> tuple[dict[str, Any], int]:
    values = parse_yaml(read_text(fetched(path)), path)
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold settings as 'name: value' lines.")
    version = values.pop("format_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} has format version {version}, which needs a newer thoraxrl.")
    return values, version


def to_yaml(values: Mapping[str, Any]) -> str:
    return yaml.safe_dump({"format_version": FORMAT_VERSION, **values}, sort_keys=False, allow_unicode=True)
