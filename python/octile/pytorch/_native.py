"""Calls into python/native, on PyTorch's current stream and with its allocator."""

import ctypes
import functools
import struct
import threading
import weakref
from array import array
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int64, c_size_t, c_void_p
from itertools import islice
from pathlib import Path
from typing import Any

import torch

_library = ctypes.CDLL(str(Path(__file__).parent.parent / "lib" / "liboctile_python.so"))
_Allocate = ctypes.CFUNCTYPE(c_void_p, c_size_t)
_Free = ctypes.CFUNCTYPE(None, c_void_p)
_Results = c_int64 * 128


def _declare(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((name, _library))


_open = _declare("octile_open", c_void_p, c_char_p, _Allocate, _Free)
_has_fp8 = _declare("octile_has_fp8", c_bool, c_void_p)
_call = _declare(
    "octile_call",
    c_void_p,
    *(c_void_p, c_void_p, c_bool),  # where
    *(c_char_p, c_char_p, c_void_p, c_size_t),  # what, on which arguments
    *(_Results, c_size_t),
)
_release = _declare("octile_release", None, c_void_p)
_failure = _declare("octile_failure", c_char_p, ctypes.POINTER(c_bool))

# In the order of octile::python::Tag and of octile::DType.
_NONE, _INTEGER, _REAL, _TENSOR, _INTEGERS, _TENSORS, _OBJECT = range(7)
_DTYPES = (
    *(torch.bool, torch.int32, torch.uint32, torch.int64),
    *(torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2),
)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}


class Object:
    """Owns something native."""

    def __init__(self, address: int) -> None:
        self.address = address
        # Releasing calls back into Python, which is too late once Python is shutting down.
        weakref.finalize(self, _release, address).atexit = False


class Device:
    """Octile's side of a torch.device."""

    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"Octile runs on cuda and cpu tensors, not on {device}")
        self._device = device
        self._blocks: dict[int, torch.UntypedStorage] = {}  # what native tensors lie in
        self._allocation = threading.local()
        self._callbacks = _Allocate(self._allocate), _Free(self._blocks.pop)
        # Native calls make their card the thread's current one, as this does and then undoes.
        with torch.cuda.device(-1 if device.index is None else device.index):
            self._host = _open(str(device).encode(), *self._callbacks)
        if not self._host:
            raise self._error()
        self.has_fp8: bool = _has_fp8(self._host)
        # For what kernels record and nothing reads.
        self.sink = torch.empty(2, dtype=torch.float32, device=device)

    def call(self, function: str, /, **arguments: Any) -> list[Any]:
        index = self._device.index
        stream, is_capturing = None, False
        if index is not None:
            if index != torch.cuda.current_device():
                with torch.cuda.device(index):
                    return self.call(function, **arguments)
            stream = torch._C._cuda_getCurrentRawStream(index)
            is_capturing = torch.cuda.is_current_stream_capturing()

        encoded: list[int] = []
        for name, value in arguments.items():
            self._encode(name, value, encoded)
        words, results = array("q", encoded), _Results()
        reply = _call(
            *(self._host, stream, is_capturing),
            *(function.encode(), " ".join(arguments).encode(), *words.buffer_info()),
            *(results, len(results)),
        )
        if not reply:
            raise self._error()
        try:
            unread = iter(results)
            return [self._decode(unread) for _ in range(next(unread))]
        finally:
            _release(reply)

    def _encode(self, name: str, value: Any, words: list[int]) -> None:
        if isinstance(value, int):
            words += _INTEGER, value
        elif value is None:
            words.append(_NONE)
        elif isinstance(value, tuple):
            words += _INTEGERS, len(value), *value
        elif isinstance(value, list):
            words += _TENSORS, len(value)
            for tensor in value:
                self._encode(name, tensor, words)
        elif isinstance(value, float):
            words += _REAL, *struct.unpack("q", struct.pack("d", value))
        elif isinstance(value, Object):
            words += _OBJECT, value.address
        else:
            self._encode_tensor(name, value, words)

    def _encode_tensor(self, name: str, tensor: torch.Tensor, words: list[int]) -> None:
        address, shape, code = tensor.data_ptr(), tensor.shape, _DTYPE_CODES.get(tensor.dtype)
        if tensor.device != self._device:
            raise ValueError(
                f"expected tensors on {self._device}, but '{name}' is on {tensor.device}"
            )
        if code is None:
            raise TypeError(f"Octile has no kernels for {tensor.dtype}, which '{name}' holds")
        if not address and tensor.numel():
            raise ValueError(f"'{name}' has no memory of its own, as when it is sharded")
        words += _TENSOR, address, code, len(shape), *shape, *tensor.stride()

    def _decode(self, words: Iterator[int]) -> Any:
        tag = next(words)
        if tag != _TENSOR:
            return Object(next(words)) if tag == _OBJECT else None
        address, code, rank = islice(words, 3)
        shape, strides = tuple(islice(words, rank)), tuple(islice(words, rank))
        tensor = torch.empty(0, dtype=_DTYPES[code], device=self._device)
        return tensor.set_(self._blocks[address], 0, shape, strides).contiguous()

    def _allocate(self, size: int) -> int | None:
        try:
            block = torch.UntypedStorage(size, device=self._device)
            address: int = block.data_ptr()
            self._blocks[address] = block
        except BaseException as error:  # ctypes would only print it
            self._allocation.error = error
            return None
        return address

    def _error(self) -> BaseException:
        is_bad_input = c_bool()
        message = _failure(is_bad_input).decode()
        cause: BaseException | None = vars(self._allocation).pop("error", None)
        return cause or (ValueError(message) if is_bad_input else RuntimeError(message))


@functools.cache
def device_of(device: torch.device) -> Device:
    return Device(device)


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor`, or a copy of it, whose rows are dense and lie on 16-byte boundaries."""
    *outer, last = tensor.stride()
    size = tensor.element_size()
    bits = tensor.data_ptr() | tensor.shape[-1] * size
    for stride in outer:
        bits |= stride * size or 1
    if bits % 16 == 0 and last == 1:
        return tensor
    return empty_aligned(tensor).copy_(tensor)


def empty_aligned(like: torch.Tensor) -> torch.Tensor:
    *outer, width = like.shape
    padding = -width % (16 // like.element_size())
    return like.new_empty((*outer, width + padding))[..., :width]


def rows_of(tensor: torch.Tensor) -> torch.Tensor:
    """[..., width] as the matrix that kernels take."""
    return aligned(tensor.reshape(-1, tensor.shape[-1]))
