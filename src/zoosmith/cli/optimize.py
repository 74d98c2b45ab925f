"""`zoosmith optimize`: one model, file to file."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from zoosmith import units
from zoosmith.cli.configured import as_configured
from zoosmith.cli.display import print_json, print_table, print_verdict, progress, say
from zoosmith.cli.options import MODEL_FILE, check_options, json_option, optimizer_options, samples_option, typed_among
from zoosmith.cli.samples import fetched_samples
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.options import Checks, Options
from zoosmith.optimizer.report.outcome import Outcome, Tuning


def _file_to_write(_: click.Context, __: click.Parameter, given: str) -> Path:
    if not os.path.basename(given):
        raise click.BadParameter(f"{given!r} is a folder; name the file to write")
    return Path(given)


@click.command()
@click.argument("source", metavar="IN", type=MODEL_FILE)
@click.option("-o", "--out", metavar="OUT", callback=_file_to_write, required=True, help="The file to write.")
@optimizer_options
@samples_option
@check_options
@json_option
def optimize(
    source: Path, out: Path, options: Options, no_verify: bool, samples: str | None, checks: Checks, as_json: bool
) -> None:
    """Optimize one model, file to file.

    The result is verified before it is written, and gets a report beside it. The options go on top of those in
    zoosmith.toml.
    """
    from zoosmith.optimizer.driver.standalone import optimize_file

    options, no_verify, checks, samples = as_configured(source, options, no_verify, checks, samples)
    if options.target != "ort-cpu" and (idle := typed_among("threads", "tuning_seconds")):
        raise click.UsageError(f"--{idle[0].replace('_', '-')} has no effect without --target ort-cpu")
    is_run = not no_verify or options.target == "ort-cpu"
    if not is_run and typed_among("samples"):
        raise click.UsageError("--samples has no effect on a result that is neither verified nor tuned")
    try:
        with fetched_samples(samples if is_run else None) as files, progress() as show:
            tuning = _tune(source, options, checks, files, show) if options.target == "ort-cpu" else None
            outcome, report = optimize_file(source, out, options, None if no_verify else checks, show, tuning, files)
    except ModelError as error:
        if as_json:
            print_json({"status": "failed", "error": str(error)})
        raise ModelError(f"{source}: {error}") from error
    if report is None:
        _refuse(source, outcome, as_json)
    elif as_json:
        print_json({name: content for name, content in report.items() if name != "provenance"})
    else:
        _print_operators(report["before"], report["after"])
        if tuning:
            _print_trials(tuning)
        for repair in outcome.repairs:
            say(f"Left out {repair.rule} of the pass {repair.pass_name}, which broke this model: {repair.reason}.")
        if outcome.verdict:
            print_verdict(outcome.verdict)
        say(f"Wrote {out}{'' if outcome.verdict else ', not verified'}.")


def _tune(
    source: Path, options: Options, checks: Checks, samples: Mapping[str, Path] | None, show: Callable[[str], None]
) -> Tuning:
    from zoosmith.infra.settings import Settings
    from zoosmith.optimizer.tuning import Subject, tune

    return tune(Subject(source, checks, samples), options, Settings.read().tuning_decisions, show)


def _print_trials(tuning: Tuning) -> None:
    if not tuning.trials:
        say("No rewrite for ONNX Runtime applies to this model.")
        return
    rows = [(t.candidate, f"{t.speed_up:.2f}x" if t.speed_up else "", t.result) for t in tuning.trials]
    print_table(("Candidate", "Speed-up", "Result"), rows)


def _refuse(source: Path, outcome: Outcome, as_json: bool) -> None:
    assert outcome.verdict is not None
    is_wrong = outcome.verdict.status == "mismatch"
    problem = "the result is wrong" if is_wrong else "the result cannot be verified"
    error = f"{problem}, so nothing was written: {outcome.verdict.reason}"
    if as_json:
        details = {"verification": asdict(outcome.verdict), "repairs": [asdict(repair) for repair in outcome.repairs]}
        print_json({"status": "failed" if is_wrong else "unverified", "error": error, **details})
    raise ModelError(f"{source}: {error}")


def _print_operators(before: dict[str, Any], after: dict[str, Any]) -> None:
    ops = sorted(before["operators"] | after["operators"])
    counts = [(op, before["operators"].get(op, 0), after["operators"].get(op, 0)) for op in ops]
    counts.append(("All nodes", before["nodes"], after["nodes"]))
    rows = [(name, f"{old:,}", f"{new:,}", f"{new - old:+,}" if new != old else "") for name, old, new in counts]
    growth = after["file_bytes"] / before["file_bytes"] - 1
    rows.append(("Size", units.size(before["file_bytes"]), units.size(after["file_bytes"]), f"{growth:+.1%}"))
    if before["opset"] != after["opset"]:
        rows.append(("Opset", str(before["opset"]), str(after["opset"]), ""))
    print_table(("Operator", "Before", "After", "Change"), rows)
