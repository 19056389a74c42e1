"""Sums by group that come out the same every time, on any device."""

from torch import Tensor


def sums_by(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """(count, ...) sums of (rows, ...) `values`. `groups` holds each row's group."""
    sums = values.new_zeros(count, *values.shape[1:])
    # index_add_ adds in a fixed order only on a CPU, and index_put_ only on a GPU.
    if values.is_cuda:
        return sums.index_put_((groups,), values, accumulate=True)
    return sums.index_add_(0, groups, values)
