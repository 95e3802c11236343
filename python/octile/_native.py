"""Calls into python/native, on PyTorch's current stream and with its allocator."""

import atexit
import contextlib
import ctypes
import functools
import os
import struct
import threading
from array import array
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_char_p, c_int, c_int32, c_size_t, c_void_p
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

_library = ctypes.CDLL(str(Path(__file__).parent / "lib" / "liboctile_python.so"))


def _declare(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((name, _library))


_open = _declare("octile_open", c_void_p, c_char_p, c_void_p, c_bool, c_bool)
_finish = _declare("octile_finish", None, c_void_p)
_has_fp8 = _declare("octile_has_fp8", c_bool, c_void_p)
_emulates_fp8 = _declare("octile_emulates_fp8", c_bool, c_void_p)
_WHAT = (
    *(c_char_p, c_char_p, c_void_p, c_size_t),  # which function, on which arguments
    *(c_void_p, c_size_t),  # room for the results
)
_call = _declare("octile_call", c_bool, c_void_p, c_void_p, c_bool, *_WHAT)
_record = _declare("octile_record", c_bool, c_void_p, c_int, c_bool, *_WHAT)
_replay = _declare("octile_replay", c_bool, c_void_p)
_launch = _declare("octile_launch", c_bool, c_void_p)
_release = _declare("octile_release", None, c_void_p)
_failure = _declare("octile_failure", c_char_p, ctypes.POINTER(c_int))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_void_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
# Its twin for a single tensor does not free the handle.
_adopt_tensors = torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs
_is_deterministic = torch.are_deterministic_algorithms_enabled
# Every launch calls these, and looking one up costs as much as the call.
_is_jit_tracing = torch._C._is_tracing
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_count_function_modes = torch._C._len_torch_function_stack
_pack_request = struct.Struct("5q").pack

_NO_RESULTS = array("q", [0] * 512)
# Those on which compiling is slow, so that a new token count takes stand-ins for a while.
_COMPILING_DEVICES: tuple[str, ...] = ("cuda",)
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_Encoded = tuple[bytes, bytes, "array[int]"]  # a function, its arguments' names, and their values
_ERRORS = RuntimeError, ValueError, torch.OutOfMemoryError  # by their Cause

# In the order of octile::python::Tag and of octile::DType.
_NONE, _INTEGER, _REAL, _TENSOR, _INTEGERS, _TENSORS, _OBJECT = range(7)
DTYPES = (
    *(torch.bool, torch.int32, torch.uint32, torch.int64),
    *(torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2),
)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}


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


@dataclass(frozen=True)
class Placeholder:
    """Stands for a tensor in a call that is recorded."""

    address: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Device:
    """Octile's side of a torch.device."""

    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"Octile runs on cuda and cpu tensors, not on {device}")
        self._device, self._index = device, device.index if device.type == "cuda" else None
        self._host = self._open_host(deterministic=False)
        self.has_fp8: bool = _has_fp8(self._host)
        self.emulates_fp8: bool = _emulates_fp8(self._host)
        # For what kernels record and nothing reads.
        self.sink = torch.empty(2, dtype=torch.float32, device=device)

    def _open_host(self, deterministic: bool) -> int:
        device = self._device
        # Native calls make their card the thread's current one, as this does and then undoes.
        with torch.cuda.device(-1 if device.index is None else device.index):
            name, functions = str(device).encode(), ctypes.byref(_Torch.of(device))
            host: int = _open(name, functions, deterministic, device.type in _COMPILING_DEVICES)
        if not host:
            raise _error()
        atexit.register(_finish_in, os.getpid(), host)
        return host

    @functools.cached_property
    def _deterministic_host(self) -> int:
        """It picks kernels that add in a fixed order."""
        return self._open_host(deterministic=True)

    def _host_for(self, is_deterministic: bool) -> int:
        return self._deterministic_host if is_deterministic else self._host

    def call(self, function: str, /, **arguments: Any) -> list[Any]:
        return self.prepare(function, **arguments)()

    def prepare(self, function: str, /, **arguments: Any) -> Callable[[], list[Any]]:
        """A call that can be made many times, for as long as its tensors keep their memory."""
        refuse_tracing()
        return functools.partial(self._enter, _call, None, self._encoded(function, arguments))

    def record(
        self, function: str, buffers: int, arguments: dict[str, Any], is_deterministic: bool
    ) -> list[Any]:
        """See octile_record."""
        return self._enter(_record, buffers, self._encoded(function, arguments), is_deterministic)

    def replay(
        self, recording: Object, is_backward: bool, addresses: list[int], is_deterministic: bool
    ) -> None:
        host = self._host_for(is_deterministic)
        words = array("q", addresses).tobytes()
        self._submit(_replay, host, recording.address, is_backward, words)

    def launcher(self, module: int, size: int) -> Callable[[bytes], None]:
        """Takes `size` bytes of arguments. See octile_launch."""
        return functools.partial(self._submit, _launch, self._host, module, size // 8)

    def _submit(self, entry: Any, host: int, work: int, detail: int, words: bytes) -> None:
        index, stream, is_capturing = self._index, 0, False
        if index is not None:
            if index != torch._C._cuda_getDevice():
                with torch.cuda.device(index):
                    return self._submit(entry, host, work, detail, words)
            stream = torch._C._cuda_getCurrentRawStream(index)
            # It costs a call into the driver, and a lone launch is the same either way.
            is_capturing = entry is not _launch and torch._C._cuda_isCurrentStreamCapturing()
        if not entry(_pack_request(host, work, detail, stream, is_capturing) + words):
            raise _error()

    def _enter(
        self, entry: Any, buffers: int | None, what: _Encoded, is_deterministic: bool | None = None
    ) -> list[Any]:
        index, stream, is_capturing = self._index, None, False
        if index is not None:
            if index != torch._C._cuda_getDevice():
                with torch.cuda.device(index):
                    return self._enter(entry, buffers, what, is_deterministic)
            stream = torch._C._cuda_getCurrentRawStream(index)
            is_capturing = torch._C._cuda_isCurrentStreamCapturing()

        host = self._host_for(_is_deterministic() if is_deterministic is None else is_deterministic)
        (function, names, words), results = what, _NO_RESULTS[:]
        where = host, stream if buffers is None else buffers, is_capturing
        if not entry(*where, function, names, *words.buffer_info(), *results.buffer_info()):
            raise _error()
        unread = iter(results)
        return [_decode(unread) for _ in range(next(unread))]

    def _encoded(self, function: str, arguments: dict[str, Any]) -> _Encoded:
        words: list[int] = []
        for name, value in arguments.items():
            if isinstance(value, int):  # most are, and a call for each would cost too much
                words += _INTEGER, value
            else:
                self._encode(name, value, words)
        return function.encode(), " ".join(arguments).encode(), array("q", words)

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
        elif isinstance(value, Placeholder):
            words += _TENSOR, value.address, _code_of(name, value.dtype), len(value.shape)
            words += *value.shape, *value.strides
        else:
            self._encode_tensor(name, value, words)

    def _encode_tensor(self, name: str, tensor: torch.Tensor, words: list[int]) -> None:
        address, shape = tensor.data_ptr(), tensor.shape
        require_device(name, tensor.device, self._device)
        code = _code_of(name, tensor.dtype)
        if not address:
            require_empty(name, tensor)
        words += _TENSOR, address, code, len(shape), *shape, *tensor.stride()


def _finish_in(process: int, host: int) -> None:
    if os.getpid() == process:  # a fork has none of its parent's threads to wait for
        _finish(host)


def _code_of(name: str, dtype: torch.dtype) -> int:
    if (code := _DTYPE_CODES.get(dtype)) is None:
        raise TypeError(f"Octile has no kernels for {dtype}, which '{name}' holds")
    return code


def require_device(name: str, device: torch.device, expected: torch.device) -> None:
    if device != expected:
        raise ValueError(f"expected tensors on {expected}, but '{name}' is on {device}")


def require_empty(name: str, tensor: torch.Tensor) -> None:
    """Of a tensor that has no address."""
    if tensor.numel():
        raise ValueError(f"'{name}' has no memory of its own, as when it is sharded")


def is_traced() -> bool:
    """Whether something that sees only operators is watching."""
    return bool(
        is_dynamo_compiling()
        or _count_dispatch_modes()
        or (_count_function_modes() and _is_making_a_graph())
    )


def needs_dispatch(x: torch.Tensor) -> bool:
    """Whether work on `x` must be an operator's, since it is traced or may have no memory."""
    if is_traced() or type(x) not in _PLAIN_TYPES or x.is_meta:
        return True
    if _is_jit_tracing():
        refuse_tracing()
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError("Octile lacks torch.func's transforms, such as vmap and grad")
    return False


@contextlib.contextmanager
def outside_tracers() -> Iterator[None]:
    """For making state that outlasts a trace, and so must be real."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.inference_mode(False):
        yield


def refuse_tracing() -> None:
    """A tracer cannot see a native call, and would record its result as a constant."""
    has_modes = _count_dispatch_modes() or _count_function_modes()
    if _is_jit_tracing() or ((has_modes or is_dynamo_compiling()) and _is_making_a_graph()):
        raise NotImplementedError("Octile lacks tracing of this call, as by make_fx or torch.jit")


def _is_making_a_graph() -> bool:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # which is slow to import

    return get_proxy_mode() is not None


def _decode(words: Iterator[int]) -> Any:
    tag = next(words)
    if tag == _INTEGER:
        return next(words)
    if tag == _INTEGERS:
        return tuple(islice(words, next(words)))
    if tag != _TENSOR:
        return Object(next(words)) if tag == _OBJECT else None
    handle, offset, code, rank = islice(words, 4)
    shape, strides, dtype = tuple(islice(words, rank)), tuple(islice(words, rank)), DTYPES[code]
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
    with _opening, outside_tracers():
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
