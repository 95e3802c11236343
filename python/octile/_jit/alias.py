"""Octile under Triton's name, for libraries that import that name themselves."""

import builtins
import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from octile import language
from octile._jit import arguments, arithmetic, benchmark, errors, kernel, tuning

_VERSION = "3.6.0"  # whose meaning Octile follows. Libraries choose their imports by it.
# Who keeps the real Triton, if there is one.
_LEFT_ALONE = "torch", "triton"


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members, __getattr__=errors.missing_from(name))
    return module


def _refusal(name: str) -> Callable[..., None]:
    def refuse(*arguments: Any, **named: Any) -> None:
        raise errors.lacking(name)

    return refuse


def _current_target() -> Any:
    if kernel.default_device().type == "cpu":
        return SimpleNamespace(backend="cpu", arch=0, warp_size=32)
    major, minor = torch.cuda.get_device_capability()
    return SimpleNamespace(backend="cuda", arch=10 * major + minor, warp_size=32)


def _device_properties(index: int | None) -> dict[str, int]:
    if kernel.default_device().type == "cpu":
        roomy = dict.fromkeys(("max_shared_mem", "max_num_regs"), 2**16)
        return {"multiprocessor_count": 1, "warpSize": 32, **roomy}
    gpu = torch.cuda.get_device_properties(index)
    return {
        "multiprocessor_count": gpu.multi_processor_count,
        "max_shared_mem": gpu.shared_memory_per_block_optin,
        "max_num_regs": gpu.regs_per_multiprocessor,
        "warpSize": gpu.warp_size,
    }


@functools.cache
def _triton() -> ModuleType:
    driver = _module(
        "triton.runtime.driver.active",
        get_active_torch_device=kernel.default_device,
        get_current_target=_current_target,
        get_benchmarker=lambda: benchmark.do_bench,
        utils=SimpleNamespace(get_device_properties=_device_properties),
    )
    tuners = {
        name: getattr(tuning, name)
        for name in ("Autotuner", "Config", "Heuristics", "autotune", "heuristics")
    }
    kernels = {"JITFunction": kernel.JITFunction, "KernelInterface": kernel.Launchable}
    compiled = {"CompiledKernel": kernel.CompiledKernel}
    # Libraries import these for a `perf_model`, which tuning never calls.
    peak_rates = {
        name: _refusal(f"triton.testing.{name}")
        for name in ("get_dram_gbps", "get_max_simd_tflops", "get_max_tensorcore_tflops", "nvsmi")
    }
    descriptors = _module(
        "triton.tools.tensor_descriptor", TensorDescriptor=arguments.TensorDescriptor
    )
    return _module(
        "triton",
        __version__=_VERSION,
        language=language,
        jit=kernel.jit,
        **kernels,
        autotune=tuning.autotune,
        heuristics=tuning.heuristics,
        Config=tuning.Config,
        cdiv=arithmetic.cdiv,
        next_power_of_2=arithmetic.next_power_of_2,
        CompilationError=errors.CompilationError,
        OutOfResources=errors.OutOfResources,
        constexpr_function=lambda function: function,  # a kernel may call any as it compiles
        set_allocator=lambda allocator: None,  # descriptors take no memory here
        tools=_module("triton.tools", tensor_descriptor=descriptors),
        compiler=_module(
            "triton.compiler",
            **compiled,
            CompilationError=errors.CompilationError,
            compiler=_module("triton.compiler.compiler", **compiled),
            errors=_module(
                "triton.compiler.errors",
                CompilationError=errors.CompilationError,
                CompileTimeAssertionFailure=errors.StaticAssertionFailure,
            ),
        ),
        testing=_module(
            "triton.testing",
            **peak_rates,
            Benchmark=benchmark.Benchmark,
            do_bench=benchmark.do_bench,
            perf_report=benchmark.perf_report,
        ),
        runtime=_module(
            "triton.runtime",
            **tuners,
            **kernels,
            OutOfResources=errors.OutOfResources,
            autotuner=_module("triton.runtime.autotuner", **tuners),
            driver=_module("triton.runtime.driver", active=driver),
            jit=_module("triton.runtime.jit", **kernels),
            errors=_module("triton.runtime.errors", OutOfResources=errors.OutOfResources),
        ),
    )


def _find(name: str) -> ModuleType:
    module: Any = _triton()
    for part in name.split(".")[1:]:
        module = getattr(module, part, None)
    if not isinstance(module, ModuleType):
        raise ModuleNotFoundError(f"Octile lacks the module '{name}'", name=name)
    return module


@contextlib.contextmanager
def as_triton() -> Iterator[None]:
    """Within this, importing `triton` gives Octile, except to PyTorch.

    `sys.modules` is not touched, so the real Triton can be in use beside it.
    """
    statement, function = builtins.__import__, importlib.import_module
    wrapper = torch.library.wrap_triton
    is_active = True  # since a library may keep either replacement

    def is_ours(name: str) -> bool:
        if not is_active or name.partition(".")[0] != "triton":
            return False
        frame: Any = sys._getframe(1)
        while frame.f_globals is globals():
            frame = frame.f_back
        return frame.f_globals.get("__name__", "").partition(".")[0] not in _LEFT_ALONE

    def import_statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level or not is_ours(name):
            return statement(name, globals, locals, fromlist, level)
        module = _find(name)
        return module if fromlist else _triton()

    def import_module(name: str, package: str | None = None) -> ModuleType:
        return _find(name) if is_ours(name) else function(name, package)

    def wrap_triton(triton_kernel: Any, /) -> Any:
        """PyTorch's would refuse Octile's kernels, which are launched as they are."""
        is_octile = isinstance(triton_kernel, kernel.Launchable)
        return triton_kernel if is_octile else wrapper(triton_kernel)

    vars(builtins)["__import__"], importlib.import_module = import_statement, import_module
    torch.library.wrap_triton = wrap_triton
    try:
        yield
    finally:
        is_active = False
        builtins.__import__, importlib.import_module = statement, function
        torch.library.wrap_triton = wrapper
