"""The LSTM cell, and the recurrence over a prefix tree.

`gates` [R, 4H] is always the input's term in the gates, with the biases. It is overwritten.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rlcap.models.layers import pad_rows
from rlcap.models.prefix_tree import PrefixTree
from rlcap.runtime.torch_internals import fused_lstm_cell

_aten = torch.ops.aten


def step_lstm(gates: Tensor, state: Tensor, weight: Tensor, out: Tensor) -> None:
    """One step from the hidden and cell states [2, R, H]. The new states go into `out`."""
    if gates.is_cuda:
        torch.stack(fused_lstm_cell(gates, state[0] @ weight.T, state[1]), out=out)
    else:
        _cpu_cell(gates, state, weight, out)


def _cpu_cell(gates: Tensor, state: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """Leaves the gates' activations in `gates`, and returns tanh of the new cell state."""
    gates += (pad_rows(state[0]) @ weight.T)[: len(gates)]
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
    torch.mul(forget_gate.sigmoid_(), state[1], out=out[1])
    out[1].addcmul_(input_gate.sigmoid_(), candidate.tanh_())
    tanh_cell = out[1].tanh()
    torch.mul(output_gate.sigmoid_(), tanh_cell, out=out[0])
    return tanh_cell


def run_lstm(gates: Tensor, first_state: Tensor, weight: Tensor, tree: PrefixTree) -> Tensor:
    """Each node's hidden state [Q, H]. The first level starts from `first_state` [2, roots, H]."""
    first_state, weight = first_state.to(gates.dtype), weight.to(gates.dtype)
    if not gates.is_cuda:
        return _TreeLSTM.apply(gates, first_state, weight, tree)
    (hidden, cell), outputs = first_state, []
    for level in gates.chunk(len(tree.levels)):  # on a GPU, the tree has no branches
        hidden, cell = fused_lstm_cell(level, hidden @ weight.T, cell)
        outputs.append(hidden)
    return torch.cat(outputs)


class _TreeLSTM(torch.autograd.Function):
    """The backward pass is written out, so that the weight's gradient is one matrix product.

    Autograd would compute one product for each level and add them up.
    """

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, first_state: Tensor, weight: Tensor, tree: PrefixTree
    ) -> Tensor:
        before, after = gates.new_zeros(2, 2, len(gates), weight.shape[1])  # states [2, Q, H]
        tanh_cell = torch.zeros_like(after[0])
        before[:, tree.levels[0]] = first_state
        for level in tree.levels:
            if level.start:
                for source, target in zip(after, before, strict=True):
                    torch.index_select(source, 0, tree.parents[level], out=target[level])
            tanh_cell[level] = _cpu_cell(gates[level], before[:, level], weight, after[:, level])
        ctx.tree = tree
        ctx.save_for_backward(gates, before, tanh_cell, weight)
        return after[0].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (gates, before, tanh_cell, weight), tree = ctx.saved_tensors, ctx.tree
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
        # The factors that depend on one node only are computed for all nodes at once.
        grad_gates = torch.empty_like(gates).unflatten(1, (4, -1))
        _aten.sigmoid_backward(candidate, input_gate, grad_input=grad_gates[:, 0])
        _aten.sigmoid_backward(before[1], forget_gate, grad_input=grad_gates[:, 1])
        _aten.tanh_backward(input_gate, candidate, grad_input=grad_gates[:, 2])
        _aten.sigmoid_backward(tanh_cell, output_gate, grad_input=grad_gates[:, 3])
        grad_gates[tree.levels[-1].stop :] = 0
        hidden_by_cell = _aten.tanh_backward(output_gate, tanh_cell)

        grad_state = torch.stack([grad_outputs, torch.zeros_like(grad_outputs)], dim=1)  # [Q, 2, H]
        for level in reversed(tree.levels):
            grad_level, (grad_hidden, grad_cell) = grad_gates[level], grad_state[level].unbind(1)
            grad_level[:, :3] *= grad_cell.addcmul_(grad_hidden, hidden_by_cell[level])[:, None]
            grad_level[:, 3] *= grad_hidden
            grad_hidden = (pad_rows(grad_level.flatten(1)) @ weight)[: len(grad_level)]
            grad_before = torch.stack([grad_hidden, grad_cell * forget_gate[level]], dim=1)
            if level.start:
                grad_state.index_add_(0, tree.parents[level], grad_before)
        grad_gates = grad_gates.flatten(1)
        return grad_gates, grad_before.transpose(0, 1), grad_gates.T @ before[0], None
