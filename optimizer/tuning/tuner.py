"""Try each candidate on top of the best so far, and keep it only if it is really faster and still verifies."""

import hashlib
import json
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from zoosmith.optimizer.driver.pipeline import optimized
from zoosmith.optimizer.errors import ModelError, RuleError
from zoosmith.optimizer.files.drafts import draft_folder
from zoosmith.optimizer.files.writing import save
from zoosmith.optimizer.ir import Model
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.report.outcome import CandidateResult, Tuning
from zoosmith.optimizer.runtime import latency
from zoosmith.optimizer.runtime.subject import Decisions, Subject
from zoosmith.optimizer.tuning.candidates import CANDIDATES, Candidate, opsets_for, together
from zoosmith.optimizer.verify import accepted_feeds, verify
from zoosmith.optimizer.verify.running import Feed

_SECONDS_A_TRIAL = 1.0


class _Build(NamedTuple):
    options: Options
    model: Model
    fired: Counter[str]


class _Kept(NamedTuple):
    options: Options
    path: Path
    fired: Counter[str]
    operators: set[str]
    """Of this result and of those kept before it."""


def tune(
    subject: Subject, options: Options, decisions: Decisions, progress: Callable[[str], None] = lambda _: None
) -> Tuning:
    """Nothing else should be running on the machine."""
    try:
        with draft_folder(Path(tempfile.gettempdir())) as scratch:
            search = _Search(subject, options, scratch)
            if (tuning := decisions.read(key := search.key(), Tuning)) is None:
                decisions.write(key, tuning := search.run(progress))
            return tuning
    except RuleError as error:  # in the portable result, where it is for the repair loop to deal with
        failures = [CandidateResult(each.name, "failed", reason=str(error)) for each in CANDIDATES]
        return Tuning(options.opset, [], failures)
    except OSError as error:
        raise ModelError(f"cannot tune: {error}") from error


class _Search:
    def __init__(self, subject: Subject, options: Options, scratch: Path) -> None:
        self.deadline = time.monotonic() + options.seconds_for_exact_tuning
        self.subject = subject
        self.scratch = scratch
        self.where: dict[str, Any] = {
            "input_shapes": options.input_shapes,
            "equal_dims": options.equal_dims,
            "samples": subject.samples,
            "data_files": subject.data_files,
        }
        self.options = options
        self.opsets = [] if options.opset else opsets_for(options.runtime)
        portable = self._build(options)
        self.kept = [_Kept(options, self._write(portable), portable.fired, set(portable.model.operators))]
        try:
            self.feed = accepted_feeds(subject.path, subject.checks, **self.where)[0]
        except ModelError as error:
            raise ModelError(f"a model that cannot be run cannot be tuned: {error}") from error

    @cached_property
    def timed_feed(self) -> Feed:
        """Whether it is enlarged depends on the clock, so the key goes by the plain one."""
        return accepted_feeds(self.subject.path, self.subject.checks, **self.where, may_enlarge=True)[0]

    def key(self) -> str:
        """Of the portable result. Weights in a data file count too, as that is named by its content."""
        options, digest = self.options, xxhash.xxh3_128()
        with open(self.kept[0].path, "rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
        inputs = {name: _workload(data) for name, data in self.feed.items()}
        rules = sorted(options.skip), sorted(options.enable)
        asked = options.opset, rules, options.threads, options.seconds_for_exact_tuning, asdict(self.subject.checks)
        setting = latency.cpu_name(), options.runtime
        digest.update(json.dumps([inputs, asked, sorted(options.equal_dims), setting], sort_keys=True).encode())
        return digest.hexdigest()

    def run(self, progress: Callable[[str], None]) -> Tuning:
        trials = self._try_all(progress)
        progress("verifying what was kept")
        for index in reversed([index for index, trial in enumerate(trials) if trial.result == "kept"]):
            verdict = verify(self.subject.path, self.kept[-1].path, self.subject.checks, keeps_names=True, **self.where)
            if verdict.status == "verified":
                break
            trials[index] = replace(trials[index], result="failed", reason=verdict.reason)
            self.kept.pop()
        best = self.kept[-1].options
        return Tuning(best.opset, sorted(best.enable - self.options.enable), trials)

    def _try_all(self, progress: Callable[[str], None]) -> list[CandidateResult]:
        trials, longest = list[CandidateResult](), 0.0
        undecided = list[Candidate]()
        """Those whose gain was too small to be sure of, and those that there was no time for."""
        for candidate in CANDIDATES:
            if not candidate.may_apply(self.kept[-1].operators):
                continue
            started = time.monotonic()
            if started + 2 * longest > self.deadline:  # the last trial needs time too
                trials.append(CandidateResult(candidate.name, "out of time"))
                undecided.append(candidate)
                continue
            progress(f"trying {candidate.name}")
            if trial := self._try(candidate):
                trials.append(trial)
                if trial.result == "no faster" and (trial.speed_up or 0) > 1:
                    undecided.append(candidate)
            longest = max(longest, time.monotonic() - started)
        is_new = len(undecided) > 1 or any(trial.result == "out of time" for trial in trials)
        if is_new and time.monotonic() < self.deadline:
            progress("trying the undecided ones together")
            last = self._try(*undecided)
            trials = [trial for trial in (*trials, last) if trial and trial.result != "out of time"]
        return trials

    def _try(self, *candidates: Candidate) -> CandidateResult | None:
        """None if they have nothing to do in this model."""
        best, candidate = self.kept[-1], together(candidates)
        try:
            built = self._build_with(candidate, best.options)
        except (ModelError, RuleError) as error:
            return CandidateResult(candidate.name, "failed", reason=str(error))
        effective = [each for each in candidates if _has_effect(each, built.fired, best.fired)]
        if not effective:
            return None
        if len(effective) < len(candidates):  # the others must not raise the opset, or leave their helpers on
            del built
            return self._try(*effective)
        try:
            path = self._write(built)  # large weights are computed only now
            is_faster, speed_up = self._race(path, best.path)
        except Exception as error:  # the runtime's exceptions share no base class
            return CandidateResult(candidate.name, "failed", reason=str(error).partition("\n")[0])
        if is_faster:
            self.kept.append(_Kept(built.options, path, built.fired, best.operators | set(built.model.operators)))
        else:
            shutil.rmtree(path.parent)
        return CandidateResult(candidate.name, "kept" if is_faster else "no faster", round(speed_up, 4))

    def _race(self, challenger: Path, best: Path) -> tuple[bool, float]:
        libraries = [Path(library) for library in self.subject.checks.custom_op_libraries]
        trials, threads = [], self.options.threads
        for trial in latency.trials(challenger, best, self.timed_feed, threads, libraries, _SECONDS_A_TRIAL):
            trials.append(trial)
            if latency.slowdown([trial]) <= latency.TUNING_MARGIN.ratio:
                return False, latency.slowdown(trials)
        # One short trial has too few rounds for the rank test to see a gain of a few percent.
        pooled = [seconds for ours, _ in trials for seconds in ours], [seconds for _, old in trials for seconds in old]
        return latency.is_slower([pooled], margin=latency.TUNING_MARGIN), latency.slowdown(trials)

    def _build_with(self, candidate: Candidate, base: Options) -> _Build:
        options = replace(base, enable=base.enable.union(candidate.rules))
        while candidate.upgrades and self.opsets:
            try:
                return self._build(replace(options, opset=self.opsets[0]))
            except ModelError:  # the model is newer than that, or cannot get there
                del self.opsets[0]
        return self._build(options)

    def _build(self, options: Options) -> _Build:
        return _Build(options, *optimized(self.subject, options))

    def _write(self, built: _Build) -> Path:
        return save(built.model, Path(tempfile.mkdtemp(dir=self.scratch), "model.onnx")).model


def _workload(data: object) -> object:
    """An input's shape. A lone whole number is taken with its value, as it may choose a branch or count a loop."""
    if isinstance(data, list):
        return list(map(_workload, data))
    array = np.asarray(data)
    return array.shape, array.item() if array.size == 1 and array.dtype.kind in "biu" else None


def _has_effect(candidate: Candidate, fired: Counter[str], before: Counter[str]) -> bool:
    """A newer opset is of use only for the operators that it lets us fuse."""
    if candidate.rules:
        return candidate.rules[0] in fired.keys() - before.keys()
    return any(rule.startswith("fuse_") for rule in fired.keys() - before.keys())
