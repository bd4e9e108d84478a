"""Running a bundle's ONNX graphs."""

import math
from typing import Any

import numpy as np
import onnxruntime

from fraudgate.arrays import Floats, Matrix
from fraudgate.bundles.bundle import Bundle
from fraudgate.errors import BundleError, ModelError, SettingsError

LOG_ODDS_TOLERANCE = 5e-3
_ROWS_OCCLUDED_AT_ONCE = 32
_WORK_PER_CALL = 1_500_000
"""Bounds the rows of one run, and with them the memory that a network's layers take."""


class Graph:
    """A single-threaded ONNX session, so that it uses no CPU while idle and is safe to fork."""

    def __init__(self, content: bytes, *, work: float = 0.0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._rows_per_call = int(np.clip(_WORK_PER_CALL / (work + 1), 32, 4096))

    def run(self, output: str, matrix: Matrix) -> Any:
        step = self._rows_per_call
        if len(matrix) > step:
            return np.concatenate([self.run(output, matrix[at : at + step]) for at in range(0, len(matrix), step)])
        try:
            return self._session.run([output], {"features": matrix})[0]
        except Exception as error:
            raise ModelError(f"The model failed to score ({type(error).__name__}).") from error


class Model:
    """One named model of a bundle, checked against the bundle's known answers."""

    def __init__(self, bundle: Bundle, name: str, *, explaining: bool = True) -> None:
        manifest = bundle.manifest
        if name not in manifest.models:
            raise SettingsError(
                f'{bundle.origin} has no model "{name}". Set FRAUDGATE_SCORER to one of: {", ".join(manifest.models)}.'
            )
        self.name = name
        self._entry = entry = manifest.models[name]
        self.work = entry.work
        self._members = [Model(bundle, member, explaining=explaining) for member in entry.members]
        self._typical = np.array([[feature.typical for feature in manifest.features]], np.float32)
        self._graph = self._open(bundle, f"{name}.onnx")
        self._reasons = None
        if explaining and entry.base_score is not None:
            self._reasons = self._open(bundle, f"{name}.reasons.onnx")
        self._check_known_answers(bundle)

    def _open(self, bundle: Bundle, file: str) -> Graph:
        try:
            return Graph(bundle.files[file], work=self._entry.work)
        except Exception as error:
            raise BundleError(f"{bundle.origin}/{file} is not a model that can be run: {error}") from None

    def _check_known_answers(self, bundle: Bundle) -> None:
        expected = np.array(self._entry.known_log_odds)
        answers = self.log_odds(np.array(bundle.manifest.known_inputs, np.float32))
        if answers.shape != expected.shape or not np.all(np.abs(answers - expected) <= LOG_ODDS_TOLERANCE):
            raise BundleError(
                f"{bundle.origin}/{self.name}.onnx does not give the known answers in manifest.json with ONNX "
                f"Runtime {onnxruntime.__version__}. Install the version it was trained with, or train again."
            )

    def _run(self, output: str, matrix: Matrix) -> Floats:
        if self._members:
            matrix = np.stack([member.log_odds(matrix) for member in self._members], 1).astype(np.float32)
        answers: Floats = self._graph.run(output, matrix).astype(np.float64)
        # A dot product finds a NaN faster than a sum, but a long one wakes BLAS's threads, which then busy-wait.
        if not math.isfinite(answers.dot(answers) if len(answers) < 1000 else answers.sum()):
            raise ModelError(f"The {self.name} model gave an answer that is not a number.")
        return answers

    def probabilities(self, matrix: Matrix) -> Floats:
        return self._run("probability", matrix)

    def log_odds(self, matrix: Matrix) -> Floats:
        return self._run("log_odds", matrix)

    def raw_scores(self, matrix: Matrix) -> Floats:
        return self._run("score", matrix)

    def contributions(self, matrix: Matrix, probabilities: Floats) -> Floats:
        """How far each feature moved each row's log-odds of fraud, up or down."""
        if self._members:
            each = [member.contributions(matrix, member.probabilities(matrix)) for member in self._members]
            return np.asarray(np.mean(each, axis=0))
        if self._reasons is not None:
            raw = self._reasons.run("contributions", matrix).astype(np.float64)
            moved, base_log_odds = raw.sum(axis=1), self._entry.base_log_odds
        else:
            scores = self.raw_scores(matrix)
            raw = scores[:, None] - self._occluded(matrix)
            moved, base_log_odds = scores - self.raw_scores(self._typical), self.log_odds(self._typical)[0]
        # Calibration only rescales the raw score, so one factor per row converts its contributions to log-odds.
        stretch = (np.log(probabilities / (1 - probabilities)) - base_log_odds) / np.where(moved, moved, 1)
        return np.asarray(raw * np.where((np.abs(moved) > 1e-4) & (stretch > 0), stretch, 1.0)[:, None])

    def _occluded(self, matrix: Matrix) -> Floats:
        """Each row's raw score with each feature in turn at its typical value."""
        width, step = matrix.shape[1], _ROWS_OCCLUDED_AT_ONCE
        blocks = (matrix[at : at + step, None] for at in range(0, len(matrix), step))
        variants = (np.where(np.eye(width, dtype=np.bool_), self._typical, block) for block in blocks)
        return np.concatenate([self.raw_scores(each.reshape(-1, width)) for each in variants]).reshape(-1, width)
