"""Calls into python/native, on PyTorch's current stream and with its allocator."""

import ctypes
import struct
import threading
from array import array
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_int32, c_size_t, c_void_p
from itertools import islice
from pathlib import Path
from typing import Any

import torch

_library = ctypes.CDLL(str(Path(__file__).parent.parent / "lib" / "liboctile_python.so"))


def _declare(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((name, _library))


_open = _declare("octile_open", c_void_p, c_char_p, c_void_p)
_has_fp8 = _declare("octile_has_fp8", c_bool, c_void_p)
_call = _declare(
    "octile_call",
    c_size_t,
    *(c_void_p, c_void_p, c_bool),  # where
    *(c_char_p, c_char_p, c_void_p, c_size_t),  # what, on which arguments
    *(c_void_p, c_size_t),  # room for the results
)
_release = _declare("octile_release", None, c_void_p)
_failure = _declare("octile_failure", c_char_p, ctypes.POINTER(c_int))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_void_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
# Its twin for a single tensor does not free the handle.
_adopt_tensors = torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs

_NO_RESULTS = array("q", [0] * 128)
_ERRORS = RuntimeError, ValueError, torch.OutOfMemoryError  # by their Cause

# In the order of octile::python::Tag and of octile::DType.
_NONE, _INTEGER, _REAL, _TENSOR, _INTEGERS, _TENSORS, _OBJECT = range(7)
_DTYPES = (
    *(torch.bool, torch.int32, torch.uint32, torch.int64),
    *(torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2),
)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}


class _Torch(ctypes.Structure):
    """octile::python::Torch."""

    _fields_ = (("functions", c_void_p * 4), ("codes", c_int32 * 3))

    @classmethod
    def of(cls, device: torch.device) -> "_Torch":
        library = ctypes.CDLL(torch._C.__file__)
        names = "empty_strided", "get_data_ptr", "assign_tensors_out", "delete_tensor_object"
        functions = tuple(ctypes.cast(library[f"aoti_torch_{name}"], c_void_p) for name in names)
        kind = library[f"aoti_torch_device_type_{device.type}"]()
        return cls(functions, (library.aoti_torch_dtype_uint8(), kind, device.index or 0))


class Object:
    """Owns something native."""

    __slots__ = ("address",)
    _release = _release  # which must outlast the module's globals

    def __init__(self, address: int) -> None:
        self.address = address

    def __del__(self) -> None:
        self._release(self.address)


class Device:
    """Octile's side of a torch.device."""

    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"Octile runs on cuda and cpu tensors, not on {device}")
        self._device = device
        # Native calls make their card the thread's current one, as this does and then undoes.
        with torch.cuda.device(-1 if device.index is None else device.index):
            self._host = _open(str(device).encode(), ctypes.byref(_Torch.of(device)))
        if not self._host:
            raise _error()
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
            if isinstance(value, int):  # most are, and a call for each would cost too much
                encoded += _INTEGER, value
            else:
                self._encode(name, value, encoded)
        words, results = array("q", encoded), _NO_RESULTS[:]
        what = function.encode(), " ".join(arguments).encode(), *words.buffer_info()
        if not _call(self._host, stream, is_capturing, *what, *results.buffer_info()):
            raise _error()
        unread = iter(results)
        return [_decode(unread) for _ in range(next(unread))]

    def _encode(self, name: str, value: Any, words: list[int]) -> None:
        if value is None:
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


def _decode(words: Iterator[int]) -> Any:
    tag = next(words)
    if tag != _TENSOR:
        return Object(next(words)) if tag == _OBJECT else None
    handle, offset, code, rank = islice(words, 4)
    shape, strides, dtype = tuple(islice(words, rank)), tuple(islice(words, rank)), _DTYPES[code]
    tensor = _adopt_tensors([_capsule(handle, None, None)])[0].view(dtype)
    tensor.as_strided_(shape, strides, offset // dtype.itemsize)
    if offset:
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor.contiguous()


def _error() -> Exception:
    cause = c_int()
    message = _failure(cause).decode()
    return _ERRORS[cause.value](message)


_devices: dict[torch.device, Device] = {}
_opening = threading.Lock()  # a second Device would be dropped while kernels still use its sink


def device_of(device: torch.device) -> Device:
    if (known := _devices.get(device)) is not None:
        return known
    with _opening:
        if device not in _devices:
            _devices[device] = Device(device)
        return _devices[device]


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


def in_dtype(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """As Tensor.to, which is slow even when it has nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)
