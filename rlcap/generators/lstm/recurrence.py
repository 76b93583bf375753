"""The LSTM's cell, and its run over a tree of prefixes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rlcap.models.layers import pad_rows
from rlcap.models.prefix_tree import PrefixTree

_aten = torch.ops.aten


def step_lstm(gates: Tensor, state: Tensor, weight: Tensor, out: Tensor) -> None:
    """One step from the hidden and cell states [2, R, H] into `out`. It uses up `gates` [R, 4H]."""
    if gates.is_cuda:
        torch.stack(_fused_cell(gates, state[0], state[1], weight), out=out)
    else:
        _advance(gates, state, weight, out)


def _fused_cell(gates: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor) -> Any:
    """The kernel behind `nn.LSTMCell` on a GPU, given the input's share of the gates."""
    return _aten._thnn_fused_lstm_cell(gates, hidden @ weight.T, cell)[:2]


def _advance(gates: Tensor, state: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """Leaves `gates` holding their activations, and returns tanh of the new cell."""
    gates += (pad_rows(state[0]) @ weight.T)[: len(gates)]
    admit, keep, candidate, show = gates.chunk(4, dim=1)
    torch.mul(keep.sigmoid_(), state[1], out=out[1]).addcmul_(admit.sigmoid_(), candidate.tanh_())
    squashed = out[1].tanh()
    torch.mul(show.sigmoid_(), squashed, out=out[0])
    return squashed


def run_lstm(gates: Tensor, first: Tensor, weight: Tensor, tree: PrefixTree) -> Tensor:
    """Each node's output [Q, H]. It uses up `gates` [Q, 4H].

    `first` [2, roots, H] holds the states that the nodes of the first level start from.
    """
    first, weight = first.to(gates.dtype), weight.to(gates.dtype)
    if not gates.is_cuda:
        return _TreeLSTM.apply(gates, first, weight, tree)
    (hidden, cell), outputs = first, []
    for level in gates.chunk(len(tree.levels)):  # on a GPU, the tree has no branches
        hidden, cell = _fused_cell(level, hidden, cell, weight)
        outputs.append(hidden)
    return torch.cat(outputs)


class _TreeLSTM(torch.autograd.Function):
    """Autograd would add up the weight's gradient level by level. Here it is one product."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, first: Tensor, weight: Tensor, tree: PrefixTree) -> Tensor:
        before, after = gates.new_zeros(2, 2, len(gates), weight.shape[1])
        squashed = torch.zeros_like(after[0])
        before[:, tree.levels[0]] = first
        for level in tree.levels:
            if level.start:
                for source, target in zip(after, before, strict=True):
                    torch.index_select(source, 0, tree.parents[level], out=target[level])
            squashed[level] = _advance(gates[level], before[:, level], weight, after[:, level])
        ctx.tree = tree
        ctx.save_for_backward(gates, before, squashed, weight)
        return after[0].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (gates, before, squashed, weight), tree = ctx.saved_tensors, ctx.tree
        admit, keep, candidate, show = gates.chunk(4, dim=1)
        # What is local to a node is worked out for all at once, which leaves the loop little to do.
        of_gates = torch.empty_like(gates).unflatten(1, (4, -1))
        _aten.sigmoid_backward(candidate, admit, grad_input=of_gates[:, 0])
        _aten.sigmoid_backward(before[1], keep, grad_input=of_gates[:, 1])
        _aten.tanh_backward(admit, candidate, grad_input=of_gates[:, 2])
        _aten.sigmoid_backward(squashed, show, grad_input=of_gates[:, 3])
        of_gates[tree.levels[-1].stop :] = 0
        through = _aten.tanh_backward(show, squashed)

        of_state = torch.stack([of_outputs, torch.zeros_like(of_outputs)], dim=1)  # [Q, 2, H]
        for level in reversed(tree.levels):
            own, (of_hidden, of_cell) = of_gates[level], of_state[level].unbind(1)
            own[:, :3] *= of_cell.addcmul_(of_hidden, through[level])[:, None]
            own[:, 3] *= of_hidden
            of_hidden = (pad_rows(own.flatten(1)) @ weight)[: len(own)]
            of_before = torch.stack([of_hidden, of_cell * keep[level]], dim=1)
            if level.start:
                of_state.index_add_(0, tree.parents[level], of_before)
        of_gates = of_gates.flatten(1)
        return of_gates, of_before.transpose(0, 1), of_gates.T @ before[0], None
