"""Paddle's gradient clipping and weight decay, which work outside autograd.

Each array becomes the gradient of a parameter, and gets that gradient's new values.
"""

from collections.abc import Callable
from typing import Any

import paddle


def packed(array: Any) -> Any:
    return array.clone().contiguous()  # contiguous() alone would cut a view off from its base


def holding(gradient: Any) -> Any:
    zeros = paddle.nn.initializer.Constant()  # the default initializer refuses bfloat16
    parameter = paddle.create_parameter(gradient.shape, gradient.dtype, default_initializer=zeros)
    parameter.grad = packed(gradient)
    return parameter


def write_back(arrays: Any, gradients: Any) -> None:
    for array, gradient in zip(arrays, gradients, strict=True):
        array[...] = gradient


def clip_in(container: Callable[[Any], Any], arrays: Any, maxnorm: float) -> None:
    parameters = list(map(holding, arrays))
    paddle.nn.utils.clip_grad_norm_(container(parameters), maxnorm)
    write_back(arrays, [parameter.grad for parameter in parameters])


def clip_grad_norm_(arrays: Any, maxnorm: float) -> None:
    clip_in(list, arrays, maxnorm)


def clip_grad_norm_of_iterator_(arrays: Any, maxnorm: float) -> None:
    clip_in(iter, arrays, maxnorm)


def ClipGradByGlobalNorm_(arrays: Any, maxnorm: float) -> None:
    pairs = [(parameter, parameter.grad) for parameter in map(holding, arrays)]
    write_back(arrays, [new for _, new in paddle.nn.ClipGradByGlobalNorm(maxnorm)(pairs)])


def decay(param: Any, grad: Any, regularizer: Any) -> None:
    weight = holding(grad)
    weight.set_value(packed(param))
    optimizer = paddle.optimizer.SGD(parameters=[weight])
    ((_, grad[...]),) = optimizer.append_regularization_ops([(weight, weight.grad)], regularizer)


def L1Decay_(param: Any, grad: Any, factor: float) -> None:
    decay(param, grad, paddle.regularizer.L1Decay(factor))


def L2Decay_(param: Any, grad: Any, factor: float) -> None:
    decay(param, grad, paddle.regularizer.L2Decay(factor))
