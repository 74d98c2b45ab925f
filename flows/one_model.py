"""The flow behind the Prefect UI's form for one model."""

import glob

from prefect import State, flow

from zoosmith.flows.reporting.summary import Summary
from zoosmith.flows.zoo import optimize_zoo
from zoosmith.tasks.zoo.option_models import Overrides


@flow(name="optimize-one-model", flow_run_name="{model}", persist_result=False)
def optimize_one_model(
    zoo: str,
    model: str,
    out: str | None = None,
    options: Overrides = Overrides(),  # noqa: B008
    replace: bool = False,
) -> State[Summary]:
    """Optimize, verify and publish one model of a zoo, and record what got worse.

    Args:
        zoo: A zoo's name in zoosmith.toml, a folder, s3://bucket/prefix or hf://owner/repo.
        model: Its path below the zoo, such as ocr/detector.onnx.
        out: A folder or s3://bucket/prefix. By default, the zoo's destination in zoosmith.toml.
        options: For this run, on top of those in zoosmith.toml.
        replace: Replace a result that was made with other options.
    """
    return optimize_zoo.fn(zoo, out, [glob.escape(model.strip())], options, replace)
