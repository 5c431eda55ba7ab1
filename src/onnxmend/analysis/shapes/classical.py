"""The operators of `ai.onnx.ml`, where ONNX's inference says less than onnxruntime does, or differs."""

from __future__ import annotations

import math

from onnxmend.analysis.dims import Dim
from onnxmend.analysis.facts import Dims
from onnxmend.analysis.operation import Operation
from onnxmend.analysis.shapes.table import shape_of

_DOMAIN = "ai.onnx.ml"


def _rows(op: Operation) -> Dim:
    shape = op.fact().dims
    return shape[0] if len(shape) > 1 else 1


@shape_of("ArrayFeatureExtractor", _DOMAIN)
def array_feature_extractor(op: Operation) -> Dims:
    return *(op.fact().dims[:-1] or (1,)), math.prod(op.fact(1).dims)


@shape_of("FeatureVectorizer", _DOMAIN)
def feature_vectorizer(op: Operation) -> Dims:
    return _rows(op), sum(op.attr("inputdimensions"))


@shape_of("LinearRegressor SVMRegressor TreeEnsembleRegressor", _DOMAIN)
def regressor(op: Operation) -> Dims:
    return _rows(op), op.attr("targets") or op.attr("n_targets") or 1


@shape_of("LinearClassifier SVMClassifier TreeEnsembleClassifier", _DOMAIN)
def classifier(op: Operation) -> list[Dims | None]:
    labels = op.attr("classlabels_strings") or op.attr("classlabels_ints") or op.attr("classlabels_int64s")
    count = len(labels)
    if op.attr("vectors_per_class") and not op.attr("prob_a") and count > 2:
        count = math.comb(count, 2)
    return [(_rows(op),), (_rows(op), count)]
