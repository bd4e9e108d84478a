"""The CNN in int8, against the Keras network that it is made from."""

import numpy as np
import onnx
import pytest

from fraudgate.bundles.runtime import Graph
from fraudgate.errors import ModelError
from fraudgate_training.detectors import cnn_int8
from fraudgate_training.detectors.cnn import CNN
from fraudgate_training.export.calibration import Calibration
from fraudgate_training.export.convert import export, export_reasons, served_form

AS_IT_IS = Calibration("identity", 0.0, np.empty(0), np.ones(1))


def rows_and_labels(seed, size):
    random = np.random.default_rng(seed)
    labels = (np.arange(size) % 4 == 0).astype(float)
    rows = random.normal(size=(size, 26)) + np.outer(labels, np.arange(26) % 5 == 2) * 2.5
    rows[random.random(size) < 0.1, 3] = np.nan
    return rows.astype(np.float32), labels


ROWS, LABELS = rows_and_labels(1, 200)
TYPICAL = np.zeros((1, 26), np.float32)


@pytest.fixture(scope="module")
def network():
    fitted = CNN(most_epochs=6, learning_rate=3e-4).fit(*rows_and_labels(0, 500), 0)
    # So short a fit leaves the biases near 0, where a mistake in folding them would not show.
    random = np.random.default_rng(0)
    weights = fitted.network.get_weights()
    fitted.network.set_weights([each + (each.ndim == 1) * random.normal(0, 0.1, each.shape) for each in weights])
    return fitted


@pytest.fixture(scope="module")
def content(network):
    return export("cnn", network.in_int8(), AS_IT_IS, ROWS)


def test_it_scores_as_keras_does_however_wild_the_input(network, content):
    for size in (0, 1, 10, 1e30):
        rows = ROWS * np.float32(size)
        rows[::2, 8:] = ROWS[::2, 8:]
        expected = network.scores(rows)
        assert np.abs(Graph(content).run("score", rows) - expected).max() < 0.05 * np.ptp(expected)


def test_a_wild_row_changes_no_other_in_its_batch(content):
    graph = Graph(content)
    alone = [graph.run("score", row[None])[0] for row in ROWS[:20]]
    np.testing.assert_allclose(graph.run("score", np.r_[ROWS[:20], ROWS[:1] * 1e6])[:20], alone, atol=1e-4)


def test_no_cpu_can_round_or_overflow_its_convolutions(content):
    graph = onnx.load_from_string(content).graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    filters, kernel = (
        constants[next(node for node in graph.node if node.op_type == kind).input[1]].astype(float)
        for kind in ("MatMul", "MatMulInteger")
    )
    # Rounding nine inputs can lengthen a patch by 1.5.
    largest_sum = np.linalg.norm(filters, axis=0).max() * (cnn_int8._NORM + 1.5)
    assert (filters == filters.round()).all()
    assert largest_sum < min(2**24, 255 * cnn_int8._STEP)
    assert 2 * 255 * np.abs(kernel).max() < 2**15


def test_an_export_that_differs_from_it_is_refused(network, monkeypatch):
    add = cnn_int8._add_convolution
    monkeypatch.setattr(cnn_int8, "_add_convolution", lambda *given: add(*given[:3], given[3].clip(-62, 62)))
    with pytest.raises(ModelError, match="differs from the trained model"):
        export("cnn", network.in_int8(), AS_IT_IS, ROWS)


def test_it_is_served_only_if_it_ranks_held_out_rows_as_well(network, content, monkeypatch):
    served = served_form("cnn", network, "identity", ROWS, LABELS)
    np.testing.assert_array_equal(served.scores, Graph(content).run("score", ROWS))
    assert served.fitted.learning_curves == network.learning_curves
    assert served.fitted.work() < network.work() / 2

    monkeypatch.setattr(cnn_int8, "_LARGEST_WEIGHT", 0.51)
    served = served_form("cnn", network, "identity", ROWS, LABELS)
    assert served.fitted is network
    assert "stays in float32" in served.notes[0]
    np.testing.assert_allclose(served.scores, network.scores(ROWS), atol=1e-3)


def test_an_input_that_alone_is_unusual_gets_the_whole_change_in_score(network, monkeypatch):
    monkeypatch.setattr(cnn_int8, "_adding_up", lambda graph, parts, total: parts)
    monkeypatch.setattr("fraudgate_training.export.convert.PARITY_TOLERANCE", 1e9)
    rows = np.diag(np.where(np.arange(26) == 3, np.nan, 6)).astype(np.float32)
    parts = Graph(export_reasons("cnn", network.in_int8(), rows, TYPICAL).graph).run("contributions", rows)
    changes = network.scores(rows) - network.scores(TYPICAL)
    np.testing.assert_allclose(parts, np.diag(changes), atol=0.04 * np.abs(changes).max())


def test_reasons_that_miss_the_score_by_more_than_rounding_are_refused(network, monkeypatch):
    export_reasons("cnn", network.in_int8(), ROWS, TYPICAL)
    monkeypatch.setattr(cnn_int8, "through_relu", lambda graph, slopes, values, typical: slopes)
    with pytest.raises(ModelError, match="do not add up"):
        export_reasons("cnn", network.in_int8(), ROWS, TYPICAL)
