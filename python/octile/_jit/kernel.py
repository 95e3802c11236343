"""`octile.jit`: compiles a function for each form of its arguments, and launches it."""

import ctypes
import functools
import hashlib
import operator
import struct
from array import array
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from octile._jit import translator
from octile._jit.arguments import Form, Receiver, Rule, add_forms
from octile._jit.control import stage_count
from octile._jit.dtypes import float32, int32, unwrap
from octile._jit.errors import CompilationError, NotInFrozenCache, OutOfResources, lacking
from octile._jit.ir import Builder, Parameter, building
from octile._jit.source import Source
from octile._native import device_of, refuse_tracing

Grid = Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

# Triton's options that Octile lacks, with the values that ask for nothing.
_LACKING = {
    "num_ctas": 1,
    "launch_cooperative_grid": False,
    "extern_libs": None,
}
# Those that change no result. The last three are for AMD's cards.
_HINTS = "maxnreg", "launch_pdl", "matrix_instr_nonkdim", "waves_per_eu", "kpack"
_OPTIONS = frozenset(("num_warps", "num_stages", "debug", "enable_fp_fusion", *_HINTS, *_LACKING))
_GRID_SLOTS = -3, -2, -1
# By a phrase in the native compiler's message.
_ERRORS = {"smaller tiles": OutOfResources, "the frozen cache": NotInFrozenCache}


class Launchable:
    """A kernel, or a wrapper around one. Libraries derive their own, which replace `run`."""

    arg_names: list[str]

    def __getitem__(self, grid: Grid) -> Callable[..., "CompiledKernel"]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def run(self, *arguments: Any, grid: Grid, warmup: bool = False, **named: Any) -> Any:
        if is_dynamo_compiling():  # which would trace the compiler itself
            return torch.compiler.disable(self.run)(*arguments, grid=grid, warmup=warmup, **named)
        if not warmup:
            refuse_tracing()
        return self._start(grid, arguments, named, warmup)

    def _start(
        self, grid: Grid, arguments: Sequence[Any], named: dict[str, Any], warmup: bool
    ) -> Any:
        launch = self.prepare(grid, arguments, named)
        if not warmup:
            launch.kernel.launch(launch.slots, launch.words)
        return launch.kernel

    def warmup(self, *arguments: Any, grid: Grid, **named: Any) -> Any:
        """Compiles the kernel for these arguments, and does not launch it."""
        return self.run(*arguments, grid=grid, warmup=True, **named)

    def prepare(self, grid: Grid, arguments: Sequence[Any], named: dict[str, Any]) -> "Launch":
        raise lacking(f"tuning around a {type(self).__name__}")

    def by_name(self, arguments: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arg_names, arguments, strict=False)) | named


@dataclass(slots=True)
class Launch:
    kernel: "CompiledKernel"
    slots: list[Any]  # the tensors and numbers among the arguments
    words: list[Any]  # the same with addresses for the tensors, and then the grid

    def __call__(self) -> None:
        self.kernel.launch(self.slots, self.words)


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
        self,
        function: "JITFunction",
        code: Builder,
        warps: int,
        stages: int | None,
        device: torch.device,
    ) -> None:
        text = code.finish(function.source.name, warps, stages)
        self.asm = {"ir": text}
        options: dict[str, Any] = {"num_warps": warps, "num_stages": stages, "debug": code.debug}
        options["enable_fp_fusion"] = code.fuses_products
        # One that is a parameter too comes with the arguments.
        options = {name: x for name, x in options.items() if name not in function.arg_names}
        self._run = functools.partial(function.run, **options)
        self._warps = warps
        self.device = device
        self.parameters = code.parameters
        self._captures = code.captures
        self._is_interpreted = device.type == "cpu"
        self._has_tensors = any(p.is_pointer and p.slot is not None for p in code.parameters)
        self._pick = operator.itemgetter(*(slot for p in code.parameters for slot in p.slots))
        self.may_go_stale = bool(code.captures) or not self._has_tensors
        layout = struct.Struct("".join(map(_format_of, code.parameters)))
        self._pack = layout.pack
        self._native = device_of(device)
        self._module = load("load_kernel", text, device)
        self._launch = self._native.launcher(self._module, layout.size)

    def __getitem__(self, grid: Grid) -> Callable[..., "CompiledKernel"]:
        return functools.partial(self._run, grid=grid)

    def is_current(self) -> bool:
        """Whether it still serves arguments of the forms that it was compiled for."""
        is_here = self._has_tensors or self.device == default_device()
        return is_here and self._captures.are_current()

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

    def launch(self, slots: list[Any], words: list[Any]) -> None:
        request = self._pack(*self._pick(words))
        if self._is_interpreted:
            request = self._with_reaches(slots, array("q", request))
        self._launch(request)

    def _with_reaches(self, slots: list[Any], request: "array[int]") -> bytes:
        """After each address: how many elements the interpreter lets it reach back and ahead."""
        at = 0
        for parameter in self.parameters:
            if parameter.is_pointer and not parameter.rank:
                tensor = None if parameter.slot is None else slots[parameter.slot]
                request[at + 1], request[at + 2] = _reach(parameter, tensor)
            at += struct.calcsize(_format_of(parameter)) // request.itemsize
        return request.tobytes()


def _format_of(parameter: Parameter) -> str:
    """Its words, for `struct`, as python/native/kernels.cpp reads them."""
    if parameter.rank:
        return "q" * len(parameter.slots)
    if parameter.is_pointer:
        return "24x" if parameter.slot is None else "q16x"
    return "d" if parameter.element is float32 else "q"


def _reach(parameter: Parameter, tensor: Any) -> tuple[int, int]:
    size = parameter.element.itemsize
    if tensor is None:
        return 0, 2**60 // size
    if not tensor.data_ptr():
        return 0, 0
    before = tensor.storage_offset() * tensor.element_size()
    return before // size, (tensor.untyped_storage().nbytes() - before) // size


class JITFunction(Launchable):
    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        debug: bool = False,
        do_not_specialize: Collection[int | str] | None = None,
        do_not_specialize_on_alignment: Collection[int | str] | None = None,
    ) -> None:
        functools.update_wrapper(self, fn)
        self.fn = fn
        self.__globals__ = fn.__globals__
        self.source = Source(fn)
        self._debug = debug
        self._unspecialized = do_not_specialize or (), do_not_specialize_on_alignment or ()
        self.signature = self.source.signature
        parameters = self.signature.parameters
        self.arg_names = list(parameters)
        self._defaults = {n: p.default for n, p in parameters.items() if p.default is not p.empty}
        # By the count of a call's positional arguments, and its keywords.
        self._styles: dict[tuple[Any, ...], tuple[list[str], list[str]]] = {}
        self.compiled: dict[Any, Any] = {}  # kernels, and what spliced.py makes

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """In another kernel, where it is inlined."""
        return translator.call(self.source, arguments, named)

    @property
    def src(self) -> str:
        return self.source.text

    @property
    def cache_key(self) -> str:
        """For a library's own caches. Octile's is keyed by the IR."""
        text = "".join(source.text for source in _with_callees(self.source, {}))
        return hashlib.sha256(text.encode()).hexdigest()

    @functools.cached_property
    def params(self) -> list[SimpleNamespace]:
        """The parameters, as Triton describes them."""
        pairs = zip(self.signature.parameters.values(), self._rules, strict=True)
        return [
            SimpleNamespace(
                num=place,
                name=parameter.name,
                default=parameter.default,
                has_default=parameter.default is not parameter.empty,
                is_constexpr=rule.annotation == "constexpr",
                do_not_specialize=not rule.sees_one,
            )
            for place, (parameter, rule) in enumerate(pairs)
        ]

    def prepare(self, grid: Grid, arguments: Sequence[Any], named: dict[str, Any]) -> Launch:
        style = len(arguments), *named
        if (binding := self._styles.get(style)) is None:
            binding = self._styles[style] = self._bind(len(arguments), named)
        keywords, options = binding
        for option in options:
            if named[option] != _LACKING[option]:
                raise lacking(f"the option {option}={named[option]}")
        values = [*arguments]
        for name in keywords:
            values.append(named[name] if name in named else self._defaults[name])

        forms: list[Form] = []
        slots: list[Any] = []
        words: list[Any] = []
        try:
            add_forms(values, self._rules, forms, slots, words)
        except (TypeError, ValueError) as error:
            name = self.arg_names[len(forms)]
            raise type(error)(f"{self.source.name}: '{name}': {error}") from None
        warps = unwrap(named["num_warps"]) or 4 if "num_warps" in named else 4
        debug = self._debug or ("debug" in named and bool(named["debug"]))
        fuses = named.get("enable_fp_fusion", True)

        stages = named.get("num_stages")
        key = warps, stages, debug, fuses, *forms
        kernel = self.compiled.get(key)
        if kernel is None or (kernel.may_go_stale and not kernel.is_current()):
            code = Builder(debug=debug, fuses_products=bool(fuses))
            kernel = self.compiled[key] = self._compile(
                code, forms, self._device_of(slots), warps, stage_count(stages)
            )
        if callable(grid):
            grid = grid(dict(zip(self.arg_names, values, strict=False)))
        if not 1 <= len(grid) <= 3:
            raise ValueError(f"{self.source.name}: a grid has 1 to 3 axes, not {len(grid)}")
        words += (int(grid[0]), 1, 1) if len(grid) == 1 else map(int, (*grid, 1)[:3])
        return Launch(kernel, slots, words)

    def _bind(self, count: int, named: dict[str, Any]) -> tuple[list[str], list[str]]:
        """The parameters that come by name or by default, and the options that need a check."""
        name, names = self.source.name, self.arg_names
        if count > len(names):
            raise TypeError(f"{name} takes {len(names)} arguments, not {count}")
        for key in named:
            if key in names[:count]:
                raise TypeError(f"{name} is given '{key}' twice")
            if key not in names and key not in _OPTIONS:
                raise TypeError(f"{name} has no parameter '{key}', and Octile no such option")
        for key in names[count:]:
            if key not in named and key not in self._defaults:
                raise TypeError(f"{name} is not given '{key}'")
        return names[count:], [key for key in named if key in _LACKING and key not in names]

    @functools.cached_property
    def _rules(self) -> list[Rule]:
        def rule(place: int, name: str) -> Rule:
            sees_any, sees_alignment = ({place, name}.isdisjoint(x) for x in self._unspecialized)
            return Rule(self.source.annotations.get(name), sees_any, sees_any and sees_alignment)

        return [rule(place, name) for place, name in enumerate(self.arg_names)]

    def _device_of(self, slots: list[Any]) -> torch.device:
        devices = {slot.device for slot in slots if isinstance(slot, torch.Tensor)}
        if len(devices) > 1:
            listed = " and ".join(sorted(map(str, devices)))
            raise ValueError(f"{self.source.name} is given tensors on {listed}")
        return devices.pop() if devices else default_device()

    def _compile(
        self, code: Builder, forms: list[Form], device: torch.device, warps: int, stages: int | None
    ) -> CompiledKernel:
        source = self.source
        with building(code):
            code.locate(source.file, source.tree.lineno)
            receiver = Receiver(source.name)
            names = zip(self.arg_names, forms, strict=True)
            translator.inline(source, {name: receiver.receive(name, form) for name, form in names})
            counts = (
                code.parameter(f"grid.{axis}", slot, int32, pointer=False)
                for axis, slot in enumerate(_GRID_SLOTS)
            )
            grid = [code.compute(f"argument {count.name}", int32).name for count in counts]
            code.act(f"grid {', '.join(grid)}")
            return CompiledKernel(self, code, warps, stages, device)


def _with_callees(source: Source, found: dict[Source, None]) -> dict[Source, None]:
    """Adds it to an ordered set, with every kernel that it names."""
    found[source] = None
    for value in source.outer_values():
        if isinstance(value, JITFunction) and value.source not in found:
            _with_callees(value.source, found)
    return found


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

    `debug` turns its assertions on. A kernel is compiled anew for whether each address and integer
    is a multiple of 16, and each integer 1, but for the parameters that `do_not_specialize` lists.
    The other options are Triton's, and change no result.
    """
    make = functools.partial(
        JITFunction,
        debug=bool(debug),
        do_not_specialize=do_not_specialize,
        do_not_specialize_on_alignment=do_not_specialize_on_alignment,
    )
    return make if fn is None else make(fn)
