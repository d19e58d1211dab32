"""Each task's loss on the loop's operations, against Keras's own."""

from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from hpcc_dl.errors import OptionError
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.criterion import Criterion
from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.multilabel import Multilabel
from hpcc_dl.tasks.reconstruction import Reconstruction
from hpcc_dl.tasks.regression import Regression

CPU = torch.device("cpu")
TWO, THREE = Binary([], list("ab"), [1.0] * 2), Multiclass([], list("abc"), [1.0] * 3)
WEIGHTED = Multiclass([], list("abc"), [1.0, 4.0, 0.5])
LABELS, NUMBERS = Multilabel([], list("abc")), Regression([], [9.0] * 3, [2.0] * 3)
CLASSES, FLAGS = torch.tensor([0, 1, 1, 0]), torch.eye(4, 3, dtype=torch.bool)


def raw_outputs(*shape):
    return torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("task", "shape", "targets", "link", "loss"),
    [
        (TWO, [1], CLASSES, "sigmoid", None),
        (TWO, [1], CLASSES, None, "hinge"),
        (THREE, [3], CLASSES, "sigmoid", None),
        (WEIGHTED, [3], CLASSES, "softmax", None),
        (WEIGHTED, [3], CLASSES, "softmax", "mse"),
        (LABELS, [3], FLAGS, "sigmoid", None),
        (NUMBERS, [3], FLAGS.float(), None, "mape"),
        (Reconstruction([], 3), [3, 1], FLAGS.float(), None, None),
    ],
)
def test_the_loops_operations_give_what_kerass_do(task, shape, targets, link, loss):
    import keras  # after the runtime has chosen its backend

    ours, raw = Objective(task, [], link, loss, CPU), raw_outputs(*shape)
    theirs = Criterion(task, keras.ops, link, loss, keras.losses.get, None)
    assert_close(ours.training_losses(raw, targets), theirs.training_losses(raw, targets))
    assert_close(ours.hits(raw, targets), theirs.hits(raw, targets))


@pytest.mark.parametrize(
    ("task", "width", "link", "loss", "in_keras"),
    [
        (TWO, 1, "sigmoid", None, "binary_crossentropy"),
        (TWO, 1, "sigmoid", "binary_crossentropy", "binary_crossentropy"),
        (TWO, 2, "softmax", None, "categorical_crossentropy"),
        (THREE, 3, "softmax", "sparse_categorical_crossentropy", "categorical_crossentropy"),
        (THREE, 3, "sigmoid", None, "categorical_crossentropy"),
        (THREE, 3, "softmax", "categorical_focal_crossentropy", "categorical_focal_crossentropy"),
        (LABELS, 3, "sigmoid", None, "binary_crossentropy"),
        (LABELS, 3, "sigmoid", "binary_focal_crossentropy", "binary_focal_crossentropy"),
    ],
)
def test_labels_are_smoothed_as_in_keras(task, width, link, loss, in_keras):
    import keras

    objective, raw = Objective(task, [], link, loss, CPU, smoothing=0.2), raw_outputs(width)
    targets = FLAGS if task is LABELS else CLASSES
    flags = FLAGS.float() if task is LABELS else torch.eye(task.width)[CLASSES, -width:]
    theirs = partial(keras.losses.get(in_keras), flags, keras.activations.get(link)(raw))
    assert_close(objective.training_losses(raw, targets), theirs(label_smoothing=0.2))
    assert_close(objective.losses(raw, targets), theirs(label_smoothing=0.2))


def test_a_smoothed_row_counts_by_the_weight_of_its_own_class():
    raw, weights = raw_outputs(3), torch.tensor(WEIGHTED.weights)
    each = cross_entropy(raw + weights.log(), CLASSES, reduction="none", label_smoothing=0.2)
    objective = Objective(WEIGHTED, [], "softmax", None, CPU, smoothing=0.2)
    assert_close(objective.training_losses(raw, CLASSES), each * weights[CLASSES])


@pytest.mark.parametrize(
    ("task", "loss", "own_loss", "reason"),
    [
        (NUMBERS, None, None, "a task with classes, received regression"),
        (Reconstruction([], 3), "binary_crossentropy", None, "received reconstruction"),
        (THREE, "hinge", None, "the loss is hinge"),
        (THREE, None, cross_entropy, "a loss of its own"),
    ],
)
def test_smoothing_is_refused_where_it_has_no_meaning(task, loss, own_loss, reason):
    with pytest.raises(OptionError, match=f"label smoothing: .*{reason}"):
        Objective(task, [], None, loss, CPU, own_loss, smoothing=0.1)


class Operations(TorchDispatchMode):
    """Names all that are not views."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view or "lift_fresh" in operation.name():
            self.names.append(operation.name())
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("task", "width", "targets", "smoothing", "most"),
    [
        (TWO, 1, CLASSES, 0, 11),
        (TWO, 2, CLASSES, 0, 7),
        (THREE, 3, CLASSES, 0, 6),
        (THREE, 3, CLASSES, 0.1, 9),
        (WEIGHTED, 3, CLASSES, 0.1, 14),
        (LABELS, 3, FLAGS, 0, 11),
        (LABELS, 3, FLAGS, 0.1, 11),
        (NUMBERS, 3, FLAGS.float(), 0, 7),
        (Reconstruction([], 3), 3, FLAGS.float(), 0, 7),
    ],
)
def test_a_loss_its_gradient_and_its_hits_are_a_few_operations_that_leave_the_host_alone(
    task, width, targets, smoothing, most
):
    objective = Objective(task, [], task.activation, None, CPU, smoothing=smoothing)
    raw, ones = raw_outputs(width).requires_grad_(), torch.ones(4)
    with Operations() as seen:
        torch.autograd.grad(objective.training_losses(raw, targets), raw, ones)
        objective.hits(raw.detach(), targets)
    assert not {"aten::lift_fresh", "aten::_local_scalar_dense"} & set(seen.names)
    assert len(seen.names) <= most


@pytest.mark.parametrize(
    ("task", "width"),
    [(THREE, 3), (WEIGHTED, 3), (Binary([], list("ab"), [1.0, 4.0], threshold=0.2), 1)],
)
def test_scaled_outputs_give_the_same_predictions(task, width):
    objective = Objective(task, [], None, None, CPU)
    raw = torch.randn(200, width, generator=torch.Generator().manual_seed(0))
    before, after = (objective.outputs(one).numpy() for one in (raw, objective.scaled(raw, 3)))
    assert (task.decide(before) == task.decide(after)).all()
