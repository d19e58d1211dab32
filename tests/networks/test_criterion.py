"""Each task's loss on the loop's operations, against Keras's own and against autograd."""

import pytest
import torch
from torch.testing import assert_close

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
        (Multilabel([], list("abc")), [3], FLAGS, "sigmoid", None),
        (Regression([], [9.0] * 3, [2.0] * 3), [3], FLAGS.float(), None, "mape"),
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
    ("task", "width", "link"), [(TWO, 1, "sigmoid"), (TWO, 2, "softmax"), (THREE, 3, None)]
)
def test_a_closed_form_gradient_is_autograds(task, width, link):
    objective, raw = Objective(task, [], link, None, CPU), raw_outputs(width).requires_grad_()
    objective.training_losses(raw, CLASSES).sum().backward()
    assert_close(objective.gradient(raw.detach(), CLASSES), raw.grad)


@pytest.mark.parametrize(
    ("task", "link", "loss"),
    [(WEIGHTED, None, None), (THREE, "sigmoid", None), (THREE, None, "mse")],
)
def test_any_other_loss_is_left_to_autograd(task, link, loss):
    assert Objective(task, [], link, loss, CPU).gradient(raw_outputs(3), CLASSES) is None
