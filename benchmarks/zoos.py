"""The models that the benchmarks use. Each is built once, into a cache outside the repository."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "zoosmith-benchmarks")
BUILDERS = Path(__file__).with_name("builders")

Zoo = dict[str, str]
"""The builder of each model, by the model's name."""


def _built_by(builder: str, names: str) -> Zoo:
    return dict.fromkeys(names.split(), builder)


REFERENCE = {
    **_built_by("published", "magika minilm minilm-int8 piper-tts ppocr-cls ppocr-det ppocr-rec silero-vad"),
    **_built_by("exported", "bert-base distilgpt2 resnet50 swin-tiny vit-base whisper-encoder"),
}
VARIED = {
    **REFERENCE,
    **_built_by("decoders", "t5-merged"),
    **_built_by(
        "pipelines", "sklearn-boosting sklearn-categories sklearn-forest sklearn-mixed sklearn-svm sklearn-text"
    ),
}
TRAINED = _built_by("trained", "bert-ner distilgpt2 minilm resnet50 vit-base")
LARGE = _built_by("exported", "llama-2gb")
DECODER = _built_by("decoders", "smollm2")
SMALL = _built_by("published", "ppocr-cls")


def built(name: str, builder: str) -> Path:
    """The builders' libraries conflict, so uv gives each script the environment that its first lines ask for."""
    folder = CACHE / builder / name
    if not folder.exists():
        print(f"Building {folder}", file=sys.stderr)
        draft = CACHE / "drafts" / name
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        uv = [sys.executable, "-m", "uv", "run", "--quiet", "--python", sys.executable, "--script"]
        if subprocess.run([*uv, BUILDERS / f"{builder}.py", draft], stdout=sys.stderr).returncode:
            sys.exit(f"{name} could not be built.")
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)
    return folder / "model.onnx"
