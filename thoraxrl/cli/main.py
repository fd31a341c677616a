"""The `thoraxrl` command."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import thoraxrl
from thoraxrl.cli import show
from thoraxrl.errors import TrainingError, UserError

app = typer.Typer(
    help="Train chest X-ray report writers and classifiers by reinforcement learning. For research, not for diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DATA_HELP = "A data set's folder or table."
Data = Annotated[Path, Argument(help=DATA_HELP)]
OptionalData = Annotated[Path | None, Argument(help=DATA_HELP)]
Run = Annotated[Path, Argument(help="A run folder.")]
Out = Annotated[Path, Option(help="A new folder to write.")]
Preset = Annotated[str | None, Option(help="tiny, cpu, paper or gpu. By default gpu if there is one, else cpu.")]
Config = Annotated[Path | None, Option(help="A YAML file of settings, over the preset.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")]
Resume = Annotated[bool, Option("--resume", help="Go on from what --out holds, if it holds anything.")]
Address = Annotated[str | None, Option(help="A running Ray cluster: auto or host:port.")]
Learners = Annotated[int | None, Option(help="Processes that share each batch.")]
Gpus = Annotated[float | None, Option(help="By default 1 where there are GPUs.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]


def _answer(command: str, arguments: dict[str, Any], printer: Callable[[Any], None]) -> None:
    """Each command's parameters are those of its Python function, and `as_json`."""
    as_json = arguments.pop("as_json")
    with redirect_stdout(sys.stderr):  # Libraries and plug-ins print too.
        result = getattr(thoraxrl, command)(**arguments)
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        printer(result)


@app.command()
def demo(out: Annotated[Path | None, Option(help="A new folder to write.")] = None, as_json: Json = False) -> None:
    """Train both tasks on synthetic phantoms. Nothing is downloaded."""
    _answer("demo", locals(), show.demo)


@app.command()
def inspect(data: Data, set: Set = None, as_json: Json = False) -> None:
    """Show what a data set holds, and its problems."""
    _answer("inspect", locals(), show.inspection)


@app.command()
def prepare(
    data: Data,
    preset: Preset = None,
    config: Config = None,
    set: Set = None,
    task: Annotated[Literal["report", "classify"] | None, Option(help="Whose preset sets the image size.")] = None,
    as_json: Json = False,
) -> None:
    """Build the image cache ahead of training."""
    _answer("prepare", locals(), show.preparation)


@app.command()
def train(
    task: Annotated[Literal["report", "classify"], Argument(help="What to train.")],
    out: Out,
    data: OptionalData = None,
    preset: Preset = None,
    config: Config = None,
    set: Set = None,
    seed: Annotated[int | None, Option(help="By default 0.")] = None,
    resume: Resume = False,
    env: Annotated[str | None, Option(help="Another environment: an id, an entry point or module:Name.")] = None,
    agent: Annotated[str | None, Option(help="Another report writer, or one more prior agent.")] = None,
    address: Address = None,
    learners: Learners = None,
    gpus_per_learner: Gpus = None,
    as_json: Json = False,
) -> None:
    """Train a report writer or a classifier."""
    _answer("train", locals(), show.training)


@app.command()
def tune(
    search: Annotated[str, Argument(help="A YAML file, or the name of one in tune_configs.")],
    out: Out,
    data: OptionalData = None,
    preset: Preset = None,
    config: Config = None,
    set: Set = None,
    trials: Annotated[int | None, Option(help="How many points to try.")] = None,
    resume: Resume = False,
    address: Address = None,
    learners: Learners = None,
    gpus_per_learner: Gpus = None,
    as_json: Json = False,
) -> None:
    """Search settings with Ray Tune."""
    _answer("tune", locals(), show.search)


@app.command()
def evaluate(
    run: Run,
    data: OptionalData = None,
    split: Annotated[str, Option(help="train, validation or test.")] = "test",
    protocol: Annotated[
        Literal["default", "published"] | None, Option(help="How reports are cleaned. By default as in training.")
    ] = None,
    set: Set = None,
    as_json: Json = False,
) -> None:
    """Score a trained model."""
    _answer("evaluate", locals(), show.evaluation)


@app.command()
def predict(run: Run, images: Annotated[list[Path], Argument(help="Image files.")], as_json: Json = False) -> None:
    """Write a report for one study's views, or classify each image."""
    _answer("predict", locals(), show.predictions)


@app.command()
def score(
    predictions: Annotated[Path, Argument(help="A table with id and report columns.")],
    references: Annotated[Path, Argument(help="The same, with the true reports.")],
    as_is: Annotated[bool, Option("--as-is", help="Split on white space and clean nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Score reports against references."""
    _answer("score", locals(), show.metrics)


@app.command()
def check(
    kind: Annotated[str, Argument(help="environment, reward, prior, writer or reader.")],
    name: Annotated[str, Argument(help="An entry point or module:Name.")],
    data: OptionalData = None,
    set: Set = None,
    as_json: Json = False,
) -> None:
    """Try a plug-in, and say what is wrong with it."""
    _answer("check", locals(), show.check)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="thoraxrl")
    except (UserError, TrainingError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
