"""`zoosmith.verify`: do two models compute the same thing?"""

from typing import TYPE_CHECKING, Any

from zoosmith.api.calls import StrPath, library_call
from zoosmith.api.configured import with_configuration
from zoosmith.api.models import as_file, path_of
from zoosmith.api.samples import sample_files, take_feeds
from zoosmith.optimizer.options import Checks, Options, Testing, frozen
from zoosmith.optimizer.report.outcome import Verdict
from zoosmith.tasks.zoo.given_options import check_keywords

if TYPE_CHECKING:
    from onnx import ModelProto


def verify(original: "ModelProto | StrPath", result: "ModelProto | StrPath", **options: Any) -> Verdict:
    """Compare two models on the original's samples, or else on generated inputs. A difference raises no error.

    The options go on top of those that zoosmith.toml has for the original. `samples` may also be a list of feeds.
    """
    with library_call():
        feeds = take_feeds(options)
        merged = with_configuration(check_keywords(options, "verify"), path_of(original))
        path_of(result)
        wanted, samples = frozen(Options, merged), feeds or frozen(Testing, merged).samples

        from zoosmith.optimizer.verify import verify as compare

        with as_file(original) as first, as_file(result) as second, sample_files(samples) as files:
            return compare(
                first,
                second,
                frozen(Checks, merged),
                input_shapes=wanted.input_shapes,
                equal_dims=wanted.equal_dims,
                samples=files,
            )
