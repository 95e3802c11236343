"""`octile.jit`: compiles a function for each form of its arguments, and launches it."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from octile._jit import translator
from octile._jit.arguments import Form, Receiver, form_of
from octile._jit.dtypes import float32, int32, unwrap
from octile._jit.errors import CompilationError, NotInFrozenCache, OutOfResources, lacking
from octile._jit.ir import Builder, Parameter, building
from octile._jit.source import Source
from octile._native import device_of

Grid = Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

# Triton's options that Octile lacks, with the values that ask for nothing.
_LACKING = {
    "num_ctas": 1,
    "enable_fp_fusion": True,
    "launch_cooperative_grid": False,
    "extern_libs": None,
}
# Those that change no result. The last three are for AMD's cards.
_HINTS = "num_stages", "maxnreg", "launch_pdl", "matrix_instr_nonkdim", "waves_per_eu", "kpack"
_OPTIONS = frozenset(("num_warps", "debug", *_HINTS, *_LACKING))
_GRID_SLOTS = -3, -2, -1
# By a phrase in the native compiler's message.
_ERRORS = {"smaller tiles": OutOfResources, "the frozen cache": NotInFrozenCache}


class Launchable:
    """A kernel, or one that is wrapped in heuristics or tuning."""

    arg_names: list[str]

    def __getitem__(self, grid: Grid) -> Callable[..., "CompiledKernel"]:
        return functools.partial(self.run, grid=grid)

    def run(self, *arguments: Any, grid: Grid, warmup: bool = False, **named: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # which would trace the compiler itself
            return torch.compiler.disable(self.run)(*arguments, grid=grid, warmup=warmup, **named)
        launch = self.prepare(grid, arguments, named)
        if not warmup:
            launch()
        return launch.kernel

    def warmup(self, *arguments: Any, grid: Grid, **named: Any) -> Any:
        """Compiles the kernel for these arguments, and does not launch it."""
        return self.run(*arguments, grid=grid, warmup=True, **named)

    def prepare(self, grid: Grid, arguments: Sequence[Any], named: dict[str, Any]) -> "Launch":
        raise NotImplementedError

    def by_name(self, arguments: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arg_names, arguments, strict=False)) | named


class Launch(NamedTuple):
    kernel: "CompiledKernel"
    slots: list[Any]  # the tensors and numbers among the arguments, and then the grid

    def __call__(self) -> None:
        self.kernel.launch(self.slots)


def load(function: str, text: str, device: torch.device) -> int:
    """Gives tile IR to a function of python/native/kernels.cpp, and returns what that made."""
    encoded, result = ctypes.create_string_buffer(text.encode()), ctypes.c_int64()
    place = ctypes.addressof(encoded), len(encoded) - 1
    try:
        device_of(device).call(function, text=place, result=ctypes.addressof(result))
    except ValueError as error:
        kinds = (kind for phrase, kind in _ERRORS.items() if phrase in str(error))
        raise next(kinds, CompilationError)(str(error)) from None
    return result.value


class CompiledKernel:
    """`asm["ir"]` is its tile IR, which `octile compile` takes."""

    def __init__(
        self, function: "JITFunction", code: Builder, warps: int, device: torch.device
    ) -> None:
        text = code.finish(function.source.name, warps)
        self.asm = {"ir": text}
        self._run = functools.partial(function.run, num_warps=warps, debug=code.debug)
        self._warps = warps
        self.device = device
        self.parameters = code.parameters
        self.captures = code.captures
        self._native = device_of(device)
        self._module = load("load_kernel", text, device)

    def __getitem__(self, grid: Grid) -> Callable[..., "CompiledKernel"]:
        return functools.partial(self._run, grid=grid)

    @property
    def n_regs(self) -> int:
        return self._footprint[0]

    @property
    def metadata(self) -> SimpleNamespace:
        return SimpleNamespace(shared=self._footprint[1], num_warps=self._warps)

    def _init_handles(self) -> None:
        """Triton loads a kernel only now, and Octile has done so already."""

    @functools.cached_property
    def _footprint(self) -> list[int]:
        """Registers and shared bytes. On the CPU each is 1, since callers divide by them."""
        result = (ctypes.c_int * 2)(1, 1)
        self._native.call("footprint", module=self._module, result=ctypes.addressof(result))
        return list(result)

    def launch(self, slots: list[Any]) -> None:
        words: list[int] = []
        for parameter in self.parameters:
            value: Any = None if parameter.slot is None else slots[parameter.slot]
            if parameter.is_pointer:
                words += self._pointer_words(parameter, value)
            elif parameter.element is float32:
                words += struct.unpack("q", struct.pack("d", value))
            else:
                words.append(value if isinstance(value, int) else value.data_ptr())
        self._native.launch(self._module, words)

    def _pointer_words(self, parameter: Parameter, tensor: Any) -> tuple[int, int, int]:
        """The address, and how many elements the interpreter lets it reach back and ahead."""
        if tensor is None:
            return 0, 0, 2**60 // parameter.element.itemsize
        address = tensor.data_ptr()
        if not address and tensor.numel():
            raise ValueError(f"'{parameter.name}' has no memory of its own, as when it is sharded")
        if tensor.is_cuda or not address:
            return address, 0, 0
        size, before = parameter.element.itemsize, tensor.storage_offset() * tensor.element_size()
        return address, before // size, (tensor.untyped_storage().nbytes() - before) // size


class JITFunction(Launchable):
    def __init__(self, fn: Callable[..., Any], *, debug: bool = False) -> None:
        functools.update_wrapper(self, fn)
        self.fn = fn
        self.source = Source(fn)
        self._debug = debug
        parameters = self.source.signature.parameters
        self.arg_names = list(parameters)
        self._defaults = {n: p.default for n, p in parameters.items() if p.default is not p.empty}
        self.compiled: dict[Any, Any] = {}  # kernels, and what spliced.py makes

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """In another kernel, where it is inlined."""
        return translator.call(self.source, arguments, named)

    def prepare(self, grid: Grid, arguments: Sequence[Any], named: dict[str, Any]) -> Launch:
        values = self._bind(arguments, named)
        annotations = self.source.annotations
        slots: list[Any] = []
        forms = []
        for name in self.arg_names:
            try:
                forms.append(form_of(values[name], annotations.get(name), slots))
            except (TypeError, ValueError) as error:
                raise type(error)(f"{self.source.name}: '{name}': {error}") from None
        device = self._device_of(slots)
        warps = unwrap(named.get("num_warps")) or 4
        debug = bool(named.get("debug") or self._debug)

        key = device, warps, debug, *forms
        kernel = self.compiled.get(key)
        if kernel is None or not kernel.captures.are_current():
            kernel = self.compiled[key] = self._compile(forms, device, warps, debug)
        counts = [int(count) for count in (grid(values) if callable(grid) else grid)]
        if not 1 <= len(counts) <= 3:
            raise ValueError(f"{self.source.name}: a grid has 1 to 3 axes, not {len(counts)}")
        return Launch(kernel, slots + [*counts, 1, 1][:3])

    def _bind(self, arguments: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        """Signature.bind would take longer than the launch."""
        name, names = self.source.name, self.arg_names
        if len(arguments) > len(names):
            raise TypeError(f"{name} takes {len(names)} arguments, not {len(arguments)}")
        values = self._defaults | dict(zip(names, arguments, strict=False))
        for key, value in named.items():
            if key in names:
                if names.index(key) < len(arguments):
                    raise TypeError(f"{name} is given '{key}' twice")
                values[key] = value
            elif key not in _OPTIONS:
                raise TypeError(f"{name} has no parameter '{key}', and Octile no such option")
            elif key in _LACKING and value != _LACKING[key]:
                raise lacking(f"the option {key}={value}")
        if len(values) < len(names):
            raise TypeError(f"{name} is not given '{next(n for n in names if n not in values)}'")
        return values

    def _device_of(self, slots: list[Any]) -> torch.device:
        devices = {slot.device for slot in slots if isinstance(slot, torch.Tensor)}
        if len(devices) > 1:
            listed = " and ".join(sorted(map(str, devices)))
            raise ValueError(f"{self.source.name} is given tensors on {listed}")
        return devices.pop() if devices else default_device()

    def _compile(
        self, forms: list[Form], device: torch.device, warps: int, debug: bool
    ) -> CompiledKernel:
        source = self.source
        with building(Builder(debug=debug)) as code:
            code.locate(source.file, source.tree.lineno)
            receiver = Receiver()
            names = zip(self.arg_names, forms, strict=True)
            translator.inline(source, {name: receiver.receive(name, form) for name, form in names})
            counts = (
                code.parameter(f"grid.{axis}", slot, int32, pointer=False)
                for axis, slot in enumerate(_GRID_SLOTS)
            )
            grid = [code.compute(f"argument {count.name}", int32).name for count in counts]
            code.act(f"grid {', '.join(grid)}")
            return CompiledKernel(self, code, warps, device)


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    debug: bool | None = None,
    do_not_specialize: Any = None,
    do_not_specialize_on_alignment: Any = None,
    noinline: bool | None = None,
    launch_metadata: Any = None,
    repr: Any = None,
) -> Any:
    """Makes a kernel of a function, to be launched as `kernel[grid](...)` or called by another.

    `debug` turns its assertions on. The other options are Triton's, and change no result.
    """
    make = functools.partial(JITFunction, debug=bool(debug))
    return make if fn is None else make(fn)
