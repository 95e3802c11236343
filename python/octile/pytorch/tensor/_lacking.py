"""No object is one of these: even a weight that Octile holds in FP8 passes for a plain one."""

from typing import Any, NoReturn


class _Lacking:
    def __new__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"Octile lacks {cls.__name__}")


class QuantizedTensor(_Lacking):
    pass


class MXFP8Tensor(QuantizedTensor):
    pass


class MXFP8Quantizer(_Lacking):
    pass
