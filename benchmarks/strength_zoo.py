"""Adds a merged decoder and scikit-learn pipelines, each with realistic samples, to a zoo for `strength.py`.

pip install 'optimum-onnx[onnxruntime]' scikit-learn skl2onnx pandas
python benchmarks/strength_zoo.py ZOO
"""

import pydoc_data.topics
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import compose, datasets, ensemble, linear_model, pipeline, preprocessing, svm
from sklearn.feature_extraction.text import TfidfVectorizer


def write(folder: Path, model: bytes | Path, *samples: dict[str, np.ndarray]) -> None:
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    shutil.move(model, folder / "model.onnx") if isinstance(model, Path) else (folder / "model.onnx").write_bytes(model)
    for number, arrays in enumerate(samples):
        np.savez(folder / "samples" / f"{number}.npz", **arrays)


def tables(zoo: Path) -> None:
    recipes = {
        "forest": (datasets.load_breast_cancer, [ensemble.RandomForestClassifier(30, random_state=0)]),
        "boosting": (datasets.load_diabetes, [preprocessing.StandardScaler(), ensemble.GradientBoostingRegressor()]),
        "svm": (datasets.load_wine, [preprocessing.StandardScaler(), svm.SVC()]),
    }
    for name, (load, steps) in recipes.items():
        x, y = load(return_X_y=True)
        rows = x.astype(np.float32)
        model = to_onnx(pipeline.make_pipeline(*steps).fit(rows, y), rows[:1])
        write(zoo / f"sklearn-{name}", model.SerializeToString(), {"X": rows})


def categories(zoo: Path) -> None:
    """Some of the wines' measurements are given by the name of their sixth of the range."""
    frame, y = datasets.load_wine(return_X_y=True, as_frame=True)
    frame, named = frame.iloc[:, :7].astype(np.float32), list(frame.columns[:3])
    for column in named:
        frame[column] = pandas.qcut(frame[column], 6, [f"{column} {n}" for n in range(6)]).astype(str).astype(object)
    for name, last in {
        "categories": linear_model.LogisticRegression(),
        "mixed": ensemble.ExtraTreesClassifier(10, random_state=0),
    }.items():
        columns = compose.make_column_transformer(
            (preprocessing.OneHotEncoder(), named), (preprocessing.StandardScaler(), list(frame.columns[3:]))
        )
        model = to_onnx(pipeline.make_pipeline(columns, last).fit(frame, y), frame[:1])
        arrays = {column: frame[[column]].to_numpy(str if column in named else np.float32) for column in frame}
        write(zoo / f"sklearn-{name}", model.SerializeToString(), arrays)


def text(zoo: Path) -> None:
    """Which page of Python's own help a paragraph is from."""
    pages = sorted(pydoc_data.topics.topics.values(), key=len)[-4:]
    labelled = [
        (" ".join(part.split()), n) for n, page in enumerate(pages) for part in page.split("\n\n") if part.isascii()
    ]
    paragraphs, y = zip(*labelled)
    steps = TfidfVectorizer(ngram_range=(1, 2), min_df=3), linear_model.LogisticRegression()
    fitted = pipeline.make_pipeline(*steps).fit(paragraphs, y)
    model = to_onnx(
        fitted, initial_types=[("text", StringTensorType([None, 1]))], options={id(steps[0]): {"locale": "C"}}
    )
    write(zoo / "sklearn-text", model.SerializeToString(), {"text": np.array(paragraphs)[:, None]})


def merged_decoder(zoo: Path) -> None:
    """T5 as it translates a sentence: the first step, and one with its cache."""
    from optimum.exporters.onnx import main_export
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        main_export("google-t5/t5-small", folder, task="text2text-generation-with-past")
        decoder = Path(folder, "decoder_model_merged.onnx")
        encode, decode = map(onnxruntime.InferenceSession, (Path(folder, "encoder_model.onnx"), decoder))
        sentence = "translate English to German: The old house at the end of the street has been empty for years."
        tokens = dict(AutoTokenizer.from_pretrained(folder)(sentence, return_tensors="np"))
        feed = {each.name: np.zeros((1, 8, 0, 64), np.float32) for each in decode.get_inputs() if "past" in each.name}
        feed |= {
            "encoder_attention_mask": tokens["attention_mask"],
            "encoder_hidden_states": encode.run(None, tokens)[0],
        }
        steps = [feed | {"input_ids": np.array([[0]]), "use_cache_branch": np.array([False])}]
        for step in range(8):
            logits, *present = decode.run(None, steps[-1])
            names = (each.name.replace("present", "past_key_values") for each in decode.get_outputs()[1:])
            cache = {name: data for name, data in zip(names, present) if not step or "decoder" in name}
            steps.append(steps[-1] | cache | {"input_ids": logits.argmax(-1), "use_cache_branch": np.array([True])})
        write(zoo / "t5-merged", decoder, steps[0], steps[-1])


if __name__ == "__main__":
    for build in (tables, categories, text, merged_decoder):
        build(Path(sys.argv[1]))
