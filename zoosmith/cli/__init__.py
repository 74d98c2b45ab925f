"""The command line. Each command imports what it needs as it runs, so that `--help` and `optimize` start at once."""

import click

from zoosmith.cli.optimize import optimize


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="zoosmith")
def main() -> None:
    """Make ONNX models smaller and faster, check that they still compute the same, and remember what changed."""


main.add_command(optimize)
