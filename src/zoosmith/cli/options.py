"""Options that several commands share. Each decorator hands the command one finished object."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
from click.core import ParameterSource

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.options import Checks, Options, Target

if TYPE_CHECKING:
    from zoosmith.tasks.zoo.config import Overrides

Command = Callable[..., Any]

MODEL_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SIZES = re.compile(r"[\[(]?\s*(\d{1,10}(?:\s*[,x]\s*\d{1,10})*),?\s*[\])]?")


class WholeNumber(click.IntRange):
    name = "whole number"  # for errors, in which click would call 0.2 "not a valid integer range"


def _sizes_by_name(__: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[int, ...]] = {}
    for text in given:
        name, _, listed = (part.strip() for part in text.rpartition("="))
        if not name or not (match := _SIZES.fullmatch(listed)):
            raise click.BadParameter(f"{text!r} is not a name and whole numbers, as in {option.metavar}")
        sizes = tuple(map(int, re.findall(r"\d+", match[1])))
        if found.setdefault(name, sizes) != sizes:
            raise click.BadParameter(f"{name!r} is given twice")
    return found


def _passes_and_rules(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> frozenset[str]:
    names = frozenset(name for text in given for name in text.replace(",", " ").split())
    if names:
        from zoosmith.optimizer.driver.pipeline import Pipeline

        try:
            (Pipeline.check_skip if option.name == "skip" else Pipeline.check_enable)(Pipeline.of(), names)
        except ModelError as error:
            raise click.BadParameter(str(error)) from error
    return names


def _equal_dims(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> frozenset[str]:
    entries = {text: [name.strip() for name in text.split("=")] for text in given}
    for text in (text for text, names in entries.items() if not all(names)):
        raise click.BadParameter(f"{text!r} is not a dimension's name, or several joined by =")
    return frozenset(map("=".join, entries.values()))


def _address(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given is None:
        return None
    from zoosmith.infra.storage import absolute_address

    return absolute_address(given)


def _fraction(_: click.Context, __: click.Parameter, number: float | None) -> float | None:
    if number is not None and not 0 <= number < 1:  # NaN too
        raise click.BadParameter(f"{number} is not at least 0 and below 1")
    return number


def _use_config(_: click.Context, __: click.Parameter, path: str | None) -> None:
    """Through the environment, it reaches the flows and their processes too."""
    if path:
        os.environ["ZOOSMITH_CONFIG"] = os.path.abspath(path)


config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False),
    callback=_use_config,
    expose_value=False,
    help="[default: ./zoosmith.toml]",
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

input_shape_option = click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    metavar="NAME=1,3,224,224",
    callback=_sizes_by_name,
    help="Pin an input's shape. Repeatable.",
)

equal_dims_option = click.option(
    "--equal-dims",
    multiple=True,
    metavar="NAME",
    callback=_equal_dims,
    help="Input dimensions that are always equal: their shared name, or names or INPUT:AXIS joined by =. Repeatable.",
)

samples_option = click.option(
    "--samples",
    metavar="FOLDER",
    callback=_address,
    help="Sample inputs, in a folder or at s3://bucket/prefix.  [default: those beside the model]",
)


def optimizer_options(command: Command) -> Command:
    """Gives the command `options: Options` and `no_verify: bool`."""

    @click.option(
        "--target", type=click.Choice(get_args(Target)), default="portable", help="What the result has to run on."
    )
    @click.option("--opset", type=WholeNumber(min=1), metavar="N", help="Upgrade to this opset.")
    @click.option(
        "--skip", multiple=True, metavar="PASS_OR_RULE", callback=_passes_and_rules, help="Leave this out. Repeatable."
    )
    @click.option(
        "--enable", multiple=True, metavar="RULE", callback=_passes_and_rules, help="Use a rule that is off by default."
    )
    @input_shape_option
    @equal_dims_option
    @click.option(
        "--threads",
        type=WholeNumber(1, 1024),
        default=Options.threads,
        metavar="N",
        help="The threads to serve with, which ort-cpu tunes for and a zoo's results are timed with.",
    )
    @click.option(
        "--tuning-seconds",
        type=WholeNumber(0, 86400),
        default=Options.tuning_seconds,
        metavar="S",
        help="For ort-cpu: the time budget a model.",
    )
    @click.option("--no-verify", is_flag=True, help="Write the result without running it.")
    @functools.wraps(command)
    def with_options(*args: Any, **given: Any) -> Any:
        options = Options(
            **{field.name: given.pop(field.name) for field in dataclasses.fields(Options) if field.name in given}
        )
        return command(*args, options=options, **given)

    return with_options


def typed_among(*names: str) -> list[str]:
    source_of = click.get_current_context().get_parameter_source
    return [name for name in names if source_of(name) is ParameterSource.COMMANDLINE]


def as_overrides(options: Options, no_verify: bool, samples: str | None, no_latency: bool = False) -> "Overrides":
    """Only what was typed, so that no default hides what zoosmith.toml says."""
    from zoosmith.tasks.zoo.config import Overrides

    given = Overrides(
        **{name: getattr(options, name) for name in typed_among("target", "threads", "tuning_seconds")},
        opset=options.opset,
        skip=sorted(options.skip),
        enable=sorted(options.enable),
        input_shapes={name: list(shape) for name, shape in options.input_shapes.items()},
        equal_dims=sorted(options.equal_dims),
        samples=samples,
        verify=not no_verify,
        measure_latency=not no_latency,
    )
    return given.without_defaults()


def check_options(command: Command) -> Command:
    """Gives the command `checks: Checks`."""

    @click.option(
        "--tolerance", type=float, metavar="T", callback=_fraction, help="A float may differ by T * (|x| + rms(x))."
    )
    @click.option(
        "--sizes",
        multiple=True,
        metavar="DIMENSION=32,64",
        callback=_sizes_by_name,
        help="Verify with a dynamic dimension (its name, or INPUT:AXIS) at these sizes. Repeatable.",
    )
    @click.option(
        "--custom-op-library",
        "libraries",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False),
        help="Load this into ONNX Runtime to verify. Repeatable.",
    )
    @functools.wraps(command)
    def with_checks(*args: Any, tolerance: float | None, sizes: Any, libraries: Any, **others: Any) -> Any:
        return command(*args, checks=Checks(tolerance, sizes, libraries), **others)

    return with_checks
