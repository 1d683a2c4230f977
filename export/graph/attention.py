"""Taking out the attention masks that hide nothing.

`transformers` gives every layer one, and PyTorch then guards the softmax against rows that are hidden whole.
That is three idle passes over the largest tensor of each layer.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import pattern, rewrite


def drop_idle_masks(model: ir.Model) -> None:
    for target in (_guarded, _masked):
        rewrite(model, [pattern.RewriteRule(target, _unmasked, _hides_nothing)])


def _masked(op: Any, scores: Any, mask: Any) -> Any:
    return op.Softmax(scores + mask, axis=-1)


def _guarded(op: Any, scores: Any, mask: Any, zero: Any) -> Any:
    weights = _masked(op, scores, mask)
    return op.Where(op.IsNaN(weights), zero, weights)


def _unmasked(op: Any, scores: ir.Value, **_: ir.Value) -> Any:
    return op.Softmax(scores, axis=-1)


def _hides_nothing(_context: Any, mask: ir.Value, **_: ir.Value) -> bool:
    choice = _operands(mask, "Where")
    return bool(choice) and _is_always(choice[0], True) and _is_always(choice[1], 0)


def _is_always(value: ir.Value, number: float) -> bool:
    constant = (_operands(value, "Expand") or [value])[0].const_value
    return constant is not None and bool((constant.numpy() == number).all())


def _operands(value: ir.Value, operator: str) -> list[Any]:
    node = value.producer()
    return list(node.inputs) if node and node.op_type == operator else []
