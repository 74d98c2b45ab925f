# /// script
# dependencies = ["pandas", "scikit-learn==1.9.1", "skl2onnx==1.20.0"]
# ///
"""Pipelines fitted to scikit-learn's own data sets and to Python's help, which are their samples too."""

import pydoc_data.topics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pandas
from feeds import Feed, save_feeds
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import base, compose, datasets, ensemble, linear_model, pipeline, svm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def numbers(load: Callable, *steps: base.BaseEstimator) -> tuple[onnx.ModelProto, Feed]:
    x, y = load(return_X_y=True)
    rows = x.astype(np.float32)
    return to_onnx(pipeline.make_pipeline(*steps).fit(rows, y), rows[:1]), {"X": rows}


def categories(classifier: base.BaseEstimator) -> tuple[onnx.ModelProto, Feed]:
    """Some of the wines' measurements are given by the name of their sixth of the range."""
    frame, y = datasets.load_wine(return_X_y=True, as_frame=True)
    frame, named = frame.iloc[:, :7].astype(np.float32), list(frame.columns[:3])
    for column in named:
        frame[column] = pandas.qcut(frame[column], 6, [f"{column} {n}" for n in range(6)]).astype(str).astype(object)
    columns = compose.make_column_transformer((OneHotEncoder(), named), (StandardScaler(), list(frame.columns[3:])))
    model = to_onnx(pipeline.make_pipeline(columns, classifier).fit(frame, y), frame[:1])
    return model, {column: frame[[column]].to_numpy(str if column in named else np.float32) for column in frame}


def text() -> tuple[onnx.ModelProto, Feed]:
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
    return model, {"text": np.array(paragraphs)[:, None]}


RECIPES = {
    "sklearn-boosting": partial(
        numbers, datasets.load_diabetes, StandardScaler(), ensemble.GradientBoostingRegressor(random_state=0)
    ),
    "sklearn-categories": partial(categories, linear_model.LogisticRegression()),
    "sklearn-forest": partial(
        numbers, datasets.load_breast_cancer, ensemble.RandomForestClassifier(30, random_state=0)
    ),
    "sklearn-mixed": partial(categories, ensemble.ExtraTreesClassifier(10, random_state=0)),
    "sklearn-svm": partial(numbers, datasets.load_wine, StandardScaler(), svm.SVC()),
    "sklearn-text": text,
}


def build(folder: Path) -> None:
    model, feed = RECIPES[folder.name]()
    save_feeds(folder / "samples", [feed])
    onnx.save(model, folder / "model.onnx")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
