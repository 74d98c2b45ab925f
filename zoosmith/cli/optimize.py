"""`zoosmith optimize`: one model, file to file."""

from pathlib import Path

import click


@click.command()
@click.argument("source", type=click.Path(path_type=Path))
@click.option("-o", "--out", type=click.Path(path_type=Path), required=True)
@click.option("--opset", type=int)
@click.option("--no-verify", is_flag=True, required=True)
def optimize(source: Path, out: Path, opset: int | None, no_verify: bool) -> None:
    """Optimize one model."""
    from optimizer.files import load, save
    from optimizer.options import Options
    from optimizer.pipeline import run_pass, run_pipeline

    model, options = load(source), Options(opset=opset)
    run_pipeline(lambda pass_: run_pass(model, pass_, options), options)
    save(model, out)
