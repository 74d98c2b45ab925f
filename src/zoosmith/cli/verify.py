"""`zoosmith verify`: do two models compute the same thing?"""

from dataclasses import asdict
from pathlib import Path

import click

from zoosmith.cli.configured import as_configured
from zoosmith.cli.display import print_json, print_table, print_verdict, progress, say
from zoosmith.cli.options import (
    MODEL_FILE,
    check_options,
    equal_dims_option,
    input_shape_option,
    json_option,
    samples_option,
)
from zoosmith.cli.samples import fetched_samples
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.options import Checks, Options


@click.command()
@click.argument("original", metavar="A", type=MODEL_FILE)
@click.argument("result", metavar="B", type=MODEL_FILE)
@input_shape_option
@equal_dims_option
@samples_option
@check_options
@json_option
def verify(
    original: Path,
    result: Path,
    input_shapes: dict[str, tuple[int, ...]],
    equal_dims: frozenset[str],
    samples: str | None,
    checks: Checks,
    as_json: bool,
) -> None:
    """Check that model B computes what model A does.

    The inputs are A's samples (samples/*.npz or test_data_set_*/input_*.pb), or else generated ones. The options
    go on top of those that zoosmith.toml has for A.
    """
    from zoosmith.optimizer.verify import verify as compare

    options = Options(input_shapes=input_shapes, equal_dims=equal_dims)
    options, _, checks, samples = as_configured(original, options, False, checks, samples)
    try:
        with fetched_samples(samples) as files, progress() as show:
            show("verifying")
            verdict = compare(
                original,
                result,
                checks,
                input_shapes=options.input_shapes,
                equal_dims=options.equal_dims,
                samples=files,
            )
    except ModelError as error:
        if as_json:
            print_json({"status": "unverified", "reason": str(error)})
        raise ModelError(f"{original}: {error}") from error
    if as_json:
        print_json(asdict(verdict))
    elif verdict.status == "verified":
        for inputs in verdict.inputs:
            say(inputs)
        rows = [(each.name, f"{each.max_error:.2g}", f"{each.share:.0%}") for each in verdict.differences]
        print_table(("Value", "Largest difference", "Tolerance used"), rows)
        print_verdict(verdict)
    if verdict.status != "verified":
        problem = "the models differ" if verdict.status == "mismatch" else "the models cannot be compared"
        raise ModelError(f"{problem}: {verdict.reason}")
