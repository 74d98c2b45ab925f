"""One model from file to file, in this process."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from zoosmith.optimizer.driver import lossy, pipeline
from zoosmith.optimizer.driver.publishing import Role, publish
from zoosmith.optimizer.errors import UNCOMPUTABLE_WEIGHT, ModelError
from zoosmith.optimizer.files.data_files import is_our_data_file
from zoosmith.optimizer.files.drafts import draft_folder, is_draft
from zoosmith.optimizer.files.permissions import inherit_permissions
from zoosmith.optimizer.files.reading import data_file_beside, load, load_again
from zoosmith.optimizer.files.skeleton import data_locations
from zoosmith.optimizer.files.writing import ModelFiles, save
from zoosmith.optimizer.ir import Model
from zoosmith.optimizer.options import Checks, Options
from zoosmith.optimizer.report.document import Report, build_report, describe
from zoosmith.optimizer.report.fidelity import Quantization
from zoosmith.optimizer.report.outcome import REPORT_SUFFIX, Outcome, PassStats, Tuning, Verdict
from zoosmith.optimizer.report.plans import Calibrations, Proposal
from zoosmith.optimizer.rewrite.passes import Pass

if TYPE_CHECKING:
    from zoosmith.optimizer.quantize import Quantizer


def optimize_file(
    source: Path,
    out: Path,
    options: Options,
    checks: Checks | None,
    progress: Callable[[str], None] = lambda _: None,
    tuning: Tuning | None = None,
    samples: Mapping[str, Path] | None = None,
    quantizer: "Quantizer | None" = None,
) -> tuple[Outcome, Report | None]:
    """Without `checks`, nothing is verified. If the outcome is not publishable, nothing is written or reported.

    `samples` say where the model's are, if not beside it. Options with a floor need a `quantizer`.
    """
    with _drafts_beside(out) as folder:
        executor = _LiveExecutor(source, folder / out.name, checks or Checks(), samples, progress, quantizer)
        if out.resolve() in executor.data_files.values():
            raise ModelError(f"{out} holds the model's weights, so the result cannot go there")
        source_bytes = sum(file.stat().st_size for file in {source, *executor.data_files.values()})
        outcome = lossy.optimize(executor, options, verify=checks is not None, tuning=tuning)
        if not outcome.is_publishable:
            return outcome, None
        drafts = executor.drafts
        assert drafts is not None
        report = build_report(
            describe(executor.model), outcome, options, source_bytes=source_bytes, result_bytes=drafts.size
        )
        superseded = _superseded_data_files(out, source, {draft.name for draft in drafts.paths})
        report = publish(out.name, drafts, report, folder, partial(_rename, out))
        for file in superseded:
            file.unlink(missing_ok=True)
        return outcome, report


class _DataFiles(dict[str, Path]):
    """Finds a model's data files as it is read, and remembers them."""

    def __init__(self, model: Path) -> None:
        self.model = model

    def __missing__(self, location: str) -> Path:
        return self.setdefault(location, data_file_beside(self.model, location))


class _LiveExecutor:
    def __init__(
        self,
        source: Path,
        draft: Path,
        checks: Checks,
        samples: Mapping[str, Path] | None,
        progress: Callable[[str], None],
        quantizer: "Quantizer | None",
    ) -> None:
        self._quantizer = quantizer
        self.source = source
        self.draft = draft
        self.checks = checks
        self.samples = samples
        self.progress = progress
        self.data_files = _DataFiles(source)
        self.drafts: ModelFiles | None = None
        self.progress("reading")
        self.model: Model = load(source, self.data_files)
        self._is_untouched = True

    def restart(self) -> None:
        if not self._is_untouched:
            del self.model
            self.model, self._is_untouched = load_again(self.source, self.data_files), True

    def run(self, pass_: Pass, options: Options) -> PassStats:
        self.progress(pass_.name)
        self._is_untouched = False
        return pipeline.run_pass(self.model, pass_, options)

    def write(self, *, keep_cached: bool = False) -> Verdict | None:
        self.progress("writing")
        for draft in self.drafts.paths if self.drafts else ():
            draft.unlink(missing_ok=True)
        try:
            self.drafts = save(self.model, self.draft, keep_cached=keep_cached)
        except UNCOMPUTABLE_WEIGHT as error:
            return Verdict("mismatch", f"the result cannot be written: {type(error).__name__}: {error}")
        return None

    def verify(self, options: Options) -> Verdict:
        if unwritable := self.write(keep_cached=True):
            return unwritable
        self.progress("verifying")
        from zoosmith.optimizer.verify import verify

        return verify(
            self.source,
            self.draft,
            self.checks,
            input_shapes=options.input_shapes,
            equal_dims=options.equal_dims,
            samples=self.samples,
            keeps_names=True,
        )

    def calibrate(self, options: Options, tuning: Tuning | None) -> Calibrations:
        return self.quantizer.calibrate(options, tuning)

    def search(self, options: Options, tuning: Tuning | None, calibrations: Calibrations) -> Proposal:
        return self.quantizer.search(options, tuning, calibrations)

    def quantize(self, options: Options, proposal: Proposal, attempt: int) -> PassStats:
        return self.run(self.quantizer.pass_for(options, proposal, attempt), options)

    def gate(self, options: Options, proposal: Proposal, attempt: int) -> Quantization:
        if unwritable := self.write(keep_cached=True):
            return Quantization(reason=unwritable.reason)
        return self.quantizer.gate(options, proposal, attempt, self.draft)

    @property
    def quantizer(self) -> "Quantizer":
        assert self._quantizer is not None
        return self._quantizer

    def reproduce(self, pass_: Pass, rule: str, options: Options) -> str:
        from zoosmith.optimizer.driver.reproducer import reproduce

        self.progress(f"cutting out what {rule} breaks")
        self._is_untouched = False
        return reproduce(self.model, pass_, rule, options)


@contextmanager
def _drafts_beside(out: Path) -> Iterator[Path]:
    """A folder in which the files have their final names, and from which a rename publishes them."""
    if os.path.exists(out) and not out.is_file():
        raise ModelError(f"cannot write {out}: it is a folder or a device, and not a file")
    try:
        with draft_folder(out.parent) as folder:
            yield folder
    except OSError as error:
        if error.filename and not is_draft(error.filename):
            raise ModelError(f"cannot read {error.filename}: {error.strerror}") from error
        if not os.path.isdir(out.parent):
            raise ModelError(f"cannot write {out}: there is no folder {out.parent}") from error
        raise ModelError(f"cannot write {out}: {error.strerror}") from error


def _rename(out: Path, role: Role, name: str, draft: Path) -> None:
    """The weights and the report tell as much as the model does, so neither is more open than that was."""
    replaced = sorted(_locations(out)) if role == "data" else [name]
    inherit_permissions(draft, [out, *(out.parent / each for each in replaced)])
    os.replace(draft, out.with_name(name))


def _superseded_data_files(out: Path, source: Path, new_names: set[str]) -> list[Path]:
    """Those of ours that the model at `out` uses, and neither its successor nor any model near it."""
    names = os.listdir(out.parent)
    ours = set(filter(is_our_data_file, names)) - new_names
    superseded = ours and ours & _locations(out)
    if superseded:
        neighbours = (name for name in names if ".onnx" in name.lower() and not name.endswith((".data", REPORT_SUFFIX)))
        for model in (source, *map(out.with_name, neighbours)):
            if model.resolve() != out.parent.resolve() / out.name and model != out:
                superseded -= {Path(location).name for location in _locations(model)}
    return [out.with_name(name) for name in superseded]


def _locations(model: Path) -> set[str]:
    with suppress(ModelError):
        return set(data_locations(model))
    return set()
