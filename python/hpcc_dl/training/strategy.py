"""What a strategy supplies: how workers combine their gradients, or their weights."""

from collections.abc import Callable, Iterator

from torch import Tensor

# Is told of a gradient, by its parameter's index, while the others are still being computed.
GradientHook = Callable[[int, Tensor], None]


class Strategy:
    """As it stands this combines nothing, for one worker. cluster/strategies/ has the others."""

    # Whether `combine_gradients` has work to do, which cuts a replayed step in two.
    exchanges_gradients = False
    # Whether the workers' gradients are added up, so that each is scaled by its share of the rows.
    sums_gradients = False
    # Lets a gradient set off for the other workers while the backward pass is still running.
    on_gradient: GradientHook | None = None
    # Makes up for what combining does to the size of a step.
    rate_factor = 1.0
    # Where workers go at their own pace, the rows in each one's batch. Otherwise they share one.
    own_batch_size: int | None = None

    def combine_gradients(self, gradients: list[Tensor] | None) -> list[Tensor] | None:
        """Turns this worker's gradients, if it had rows, into those that it is to apply, if any."""
        return gradients

    def synchronised_steps(self, span: range) -> Iterator[int]:
        """Yields the numbers of this worker's steps, and combines weights between them.

        Once it is exhausted, every worker holds the same weights.
        """
        return iter(span)
