"""The `thoraxrl` command."""

import atexit
import gc
import io
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import thoraxrl
from thoraxrl.cli import show
from thoraxrl.cli.quick_import import import_timm
from thoraxrl.errors import TrainingError, UserError, first_few
from thoraxrl.registry import TaskName

app = typer.Typer(
    help="Train chest X-ray report writers and classifiers by reinforcement learning. For research, not for diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# At Python's 700, a quarter of a large start-up goes on scanning modules and studies that are all still in use.
ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
ONLY_RUN_A_MODEL = ("predict", "evaluate", "compare", "few_shot")

DATA_HELP = "A data set's folder or table, on this machine or at a URI such as s3://bucket/data."
Data = Annotated[str, Argument(help=DATA_HELP)]
OptionalData = Annotated[str | None, Argument(help=DATA_HELP)]
Run = Annotated[str, Argument(help="A run folder, or its URI.")]
Out = Annotated[str, Option(help="A new folder to write, or a URI such as s3://bucket/run.")]
Preset = Annotated[str | None, Option(help="tiny, cpu, paper or gpu. By default gpu if there is one, else cpu.")]
Config = Annotated[str | None, Option(help="A YAML file of settings, over the preset.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")]
Resume = Annotated[bool, Option("--resume", help="Go on from what --out holds, if it holds anything.")]
Address = Annotated[str | None, Option(help="A running Ray cluster: auto or host:port.")]
Learners = Annotated[int | None, Option(help="Processes that share each batch.")]
Gpus = Annotated[float | None, Option(help="By default 1 where there are GPUs.")]
Split = Annotated[str, Option(help="train, validation or test.")]
Protocol = Annotated[
    Literal["default", "published"] | None, Option(help="How reports are cleaned. By default as in training.")
]
Meteor = Annotated[bool, Option(help="Add the Java METEOR 1.5, where it is installed.")]
Labeller = Annotated[str, Option(help="Ours, an entry point or module:Name.")]
Csv = Annotated[bool, Option("--csv", help="Print a CSV table.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]


def _answer(command: str, arguments: dict[str, Any], printer: Callable[[Any], None]) -> Any:
    """Each command's parameters are those of its Python function, and `as_json`."""
    as_json = arguments.pop("as_json")
    with redirect_stdout(sys.stderr):  # Libraries and plug-ins print too.
        if command in ONLY_RUN_A_MODEL:
            import_timm()
        result = getattr(thoraxrl, command)(**arguments)
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        printer(result)
    return result


def _require_answered(answers: list[dict[str, Any]]) -> None:
    if problems := [answer["problem"] for answer in answers if "problem" in answer]:
        raise UserError(f"{len(problems)} of {len(answers)} were not answered. {first_few(problems, ' ', limit=3)}")


@app.command()
def demo(out: Annotated[str | None, Option(help="A new folder to write.")] = None, as_json: Json = False) -> None:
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
    task: Annotated[TaskName | None, Option(help="Whose preset sets the image size.")] = None,
    features: Annotated[bool, Option("--features", help="Also cache a frozen backbone's features.")] = False,
    address: Address = None,
    learners: Annotated[int | None, Option(help="Processes that share the work on the features.")] = None,
    gpus_per_learner: Gpus = None,
    as_json: Json = False,
) -> None:
    """Build the cache ahead of training."""
    _answer("prepare", locals(), show.preparation)


@app.command()
def cache(
    prune: Annotated[bool, Option("--prune", help="Remove what has not been used for a while.")] = False,
    older_than: Annotated[float | None, Option(metavar="DAYS", help="That while. By default 30.")] = None,
    as_json: Json = False,
) -> None:
    """List this machine's cache, or prune it."""
    _answer("cache", locals(), show.cache)


@app.command()
def train(
    task: Annotated[TaskName, Argument(help="What to train.")],
    out: Out,
    data: OptionalData = None,
    preset: Preset = None,
    config: Config = None,
    set: Set = None,
    seed: Annotated[int | None, Option(help="By default 0.")] = None,
    init_from: Annotated[str | None, Option(help="A run whose model to start from.")] = None,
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
    seeds: Annotated[int | None, Option(help="How many seeds for each point.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="NAME=PATH", help="Further data that it names.")
    ] = None,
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
    split: Split = "test",
    protocol: Protocol = None,
    set: Set = None,
    meteor_1_5: Meteor = True,
    as_json: Json = False,
) -> None:
    """Score a trained model beside a constant answer and shuffled images."""
    _answer("evaluate", locals(), show.scores)


@app.command()
def compare(
    runs: Annotated[list[str], Argument(help="Run folders. The first is the baseline.")],
    data: Annotated[str | None, Option(help=DATA_HELP)] = None,
    split: Split = "test",
    protocol: Protocol = None,
    as_json: Json = False,
) -> None:
    """Score several runs on the same studies, with paired intervals."""
    _answer("compare", locals(), show.comparison)


@app.command()
def predict(
    run: Run,
    images: Annotated[list[str], Argument(help="Image files, folders or tables.")],
    heat_maps: Annotated[str | None, Option(help="A new folder for a picture of each label or finding.")] = None,
    any_image: Annotated[bool, Option("--any-image", help="Also answer what looks like no chest radiograph.")] = False,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="By default a GPU if there is one.")] = "auto",
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Write reports for your own images, or classify them."""
    arguments = {name: value for name, value in locals().items() if name != "as_csv"}
    _require_answered(_answer("predict", arguments, show.predictions_as_csv if as_csv else show.predictions))


@app.command()
def label(
    table: Annotated[str, Argument(help="A table with a column of reports.")],
    column: Annotated[str | None, Option(help="That column, if it is not called report.")] = None,
    labeller: Labeller = "rules",
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Read CheXpert's 14 observations out of reports."""
    arguments = {"table": table, "column": column, "labeller": labeller, "as_json": as_json}
    _require_answered(_answer("label", arguments, show.labels_as_csv if as_csv else show.labels))


@app.command()
def few_shot(
    run: Run,
    data: OptionalData = None,
    labels: Annotated[list[str] | None, Option("--label", help="By default, all that it did not learn.")] = None,
    episodes: int = 600,
    as_json: Json = False,
) -> None:
    """Score a classifier on labels that it never learnt, from a few examples."""
    _answer("few_shot", locals(), show.few_shot)


@app.command()
def cost(
    task: Annotated[TaskName, Argument(help="Whose network.")],
    preset: Preset = None,
    config: Config = None,
    set: Set = None,
    backbones: Annotated[list[str] | None, Option("--backbone", help="May be repeated.")] = None,
    sizes: Annotated[list[int] | None, Option("--size", help="Image size. May be repeated.")] = None,
    as_json: Json = False,
) -> None:
    """Show a network's weights, arithmetic, time and memory."""
    _answer("cost", locals(), show.cost)


@app.command()
def download(
    name: Annotated[str, Argument(help="iu-xray")],
    out: Annotated[str | None, Option(help="By default a folder of that name.")] = None,
    mirror: Annotated[str | None, Option(help="Another address that holds the same archives.")] = None,
    as_json: Json = False,
) -> None:
    """Fetch and unpack a public data set."""
    _answer("download", locals(), show.download)


@app.command()
def score(
    predictions: Annotated[
        str,
        Argument(help="A table with id and report or with id and probabilities, COCO's JSON, or one report a line."),
    ],
    references: Annotated[str, Argument(help="The same, with the true reports or labels.")],
    as_is: Annotated[bool, Option("--as-is", help="Split on white space and clean nothing.")] = False,
    meteor_1_5: Meteor = True,
    labeller: Labeller = "rules",
    metrics: Annotated[list[str] | None, Option("--metric", help="A plug-in metric. May be repeated.")] = None,
    as_json: Json = False,
) -> None:
    """Score any system's reports or probabilities, with intervals and controls."""
    _answer("score", locals(), show.scores)


@app.command()
def export(
    run: Run,
    out: Annotated[str | None, Option(help="A new file. By default model.onnx in the run folder.")] = None,
    views: Annotated[int, Option(help="How many images each study has.")] = 1,
    as_json: Json = False,
) -> None:
    """Write a classifier as ONNX, with its preprocessing."""
    _answer("export", locals(), show.export)


@app.command()
def check(
    kind: Annotated[
        str, Argument(help="environment, reward, metric, algorithm, backbone, prior, writer, reader or labeller.")
    ],
    name: Annotated[str, Argument(help="An entry point or module:Name.")],
    data: OptionalData = None,
    set: Set = None,
    as_json: Json = False,
) -> None:
    """Try a plug-in, and say what is wrong with it."""
    _answer("check", locals(), show.check)


def _skip_last_collection() -> None:
    """It takes a second for torch's modules. Triton, which training loads, would report them as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A report may hold letters that the terminal lacks.
    try:
        app(arguments, prog_name="thoraxrl")
    except (UserError, TrainingError, OSError) as error:
        show.line(f"Error: {error}", sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
