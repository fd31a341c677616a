"""Write docs/settings.md from the settings' own definitions."""

import json
from pathlib import Path

from thoraxrl.recipes.classify import ClassifyRecipe
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.recipes.report import ReportRecipe
from thoraxrl.recipes.settings import Stage
from thoraxrl.settings import Settings

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
INTRODUCTION = """# Settings

This page lists every setting. Most runs need only a preset and a few changes to it.

## Choose a preset

| `--preset` | Use it for |
|---|---|
| [`tiny`](../thoraxrl/runs/presets/tiny.yaml) | Trying things out: a minute or two, and no download |
| [`cpu`](../thoraxrl/runs/presets/cpu.yaml) | Two cores and a few thousand studies. The default without a GPU |
| [`gpu`](../thoraxrl/runs/presets/gpu.yaml) | One GPU or more. The default with one |
| [`paper`](../thoraxrl/runs/presets/paper.yaml) | The papers' settings |

## Change a setting

    thoraxrl train classify DATA --out runs/longer --preset cpu --set td.epochs=8 --set data.views=frontal

Values are YAML. To keep several changes in a file, name it with `--config FILE`. Its keys may be dotted or nested:

    data.views: frontal
    td:
      epochs: 8

`--set` overrides `--config`, which overrides the preset. Changing `backbone.name` or `writer.name` drops the `options`
that were set for the earlier one. A run's `config.yaml` and a search's `best.yaml` are complete, and take nothing from
a preset.

The defaults below apply only where the preset does not set the key; a run's `config.yaml` shows the values that it
used. A [plug-in's name](plugins.md) is an entry point or `module:Name`. For `STAGE`, write one of the writer's stages
(`cross_entropy`, `policy_gradient`) or the classifier's (`priors`, `td`).

`scripts/write_settings_page.py` writes this page.
"""


def rows(kind: type[Settings], prefix: str = "", skip: frozenset[str] = frozenset()) -> list[str]:
    lines = []
    for name, field in kind.model_fields.items():
        if isinstance(field.default, Settings) and name not in skip:
            inherited = Stage.model_fields if isinstance(field.default, Stage) else ()
            lines += rows(type(field.default), f"{name}.", frozenset(inherited))
        elif field.description and name not in skip:
            choices = [f"`{each}`" for each in getattr(field.annotation, "__args__", ()) if isinstance(each, str)]
            listed = f" One of {', '.join(choices)}." if choices else ""
            lines.append(f"| `{prefix}{name}` | `{json.dumps(field.default)}` | {field.description}{listed} |")
    return lines


def page() -> str:
    common = frozenset(Recipe.model_fields) - {"select_by"}
    sections = {
        "Both tasks": rows(Recipe),
        "Each stage: `cross_entropy`, `policy_gradient`, `priors`, `td`": rows(Stage, "STAGE."),
        "Report writer": rows(ReportRecipe, skip=common),
        "Classifier": rows(ClassifyRecipe, skip=common),
    }
    header = "| Key | Default | Meaning |\n|---|---|---|"
    return INTRODUCTION + "".join(
        "\n".join([f"\n## {title}\n", header, *lines, ""]) for title, lines in sections.items()
    )


if __name__ == "__main__":
    PAGE.write_text(page())
