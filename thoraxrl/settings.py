"""The base of every group of settings."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from thoraxrl.errors import UserError, first_few, suggest


class Settings(BaseModel):
    """Typed, frozen and closed to unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Any) -> Self:
        """Validate a mapping, or pass an instance through; every mistake goes into one UserError."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError("\n".join(cls._describe(mistake) for mistake in error.errors())) from None

    @classmethod
    def dotted_keys(cls) -> Iterator[str]:
        for name, field in cls.model_fields.items():
            yield name
            if isinstance(field.default, Settings):
                yield from (f"{name}.{key}" for key in field.default.dotted_keys())

    @classmethod
    def _describe(cls, mistake: Any) -> str:
        key = ".".join(map(str, mistake["loc"]))
        if mistake["type"] == "extra_forbidden":
            group, _, name = key.rpartition(".")
            known = list(cls.dotted_keys())
            misplaced = [other for other in known if other.rpartition(".")[2] == name]
            if misplaced:
                return f"Unknown setting '{key}'. Did you mean {' or '.join(map(repr, misplaced))}?"
            siblings = [other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == group]
            hint = suggest(name, siblings)
            return f"Unknown setting '{key}'. " + (hint.replace("'", f"'{group}.", 1) if group else hint)
        if mistake["type"] == "value_error":
            reason = mistake["ctx"]["error"]
            return f"Setting '{key}': {reason}." if key else f"Settings: {reason}."
        return f"Setting '{key}' is {mistake['input']!r}: {mistake['msg']}."


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def require_same(saved: dict[str, Any], current: dict[str, Any], what: str) -> None:
    """Compares the keys that `saved` has, so that a setting added by a later release is no obstacle."""
    differences = [
        f"{key} was {value!r} and is now {current.get(key)!r}"
        for key, value in saved.items()
        if current.get(key) != value
    ]
    if differences:
        raise UserError(f"Cannot resume with {what}:\n  " + first_few(differences, "\n  ", limit=8))
