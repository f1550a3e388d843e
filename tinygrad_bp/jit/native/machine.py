"""The CPU we generate code for, and llvmlite, which turns IR into machine code for it."""

import functools
import os
import weakref
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np


class Machine(NamedTuple):
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    threads: int

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // dtype.itemsize

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"


def host() -> Machine:
    """This CPU. TINYGRAD_BP_VECTOR_BITS narrows its vectors, and OMP_NUM_THREADS limits its threads."""
    return _host(os.environ.get("TINYGRAD_BP_VECTOR_BITS", "512"), os.environ.get("OMP_NUM_THREADS", ""))


@functools.cache
def _host(bits: str, threads: str) -> Machine:
    if bits not in ("128", "256", "512"):
        raise ValueError(f"TINYGRAD_BP_VECTOR_BITS is {bits!r}; set it to 128, 256 or 512, or unset it.")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    too_wide = {"128": ("avx", "fma", "f16c", "vaes", "vpclmul"), "256": ("avx512", "avx10"), "512": ()}[bits]
    for name in features:
        features[name] = features[name] and not name.startswith(too_wide)
    width = 64 if features.get("avx512bw") else 32 if features.get("avx") else 16
    registers = 32 if width == 64 or features.get("neon") else 16
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = min(int(threads) if threads.isdigit() and int(threads) else 8, cores)
    return Machine(llvm.get_host_cpu_name(), features.flatten(), width, registers, count)


class MachineCode:
    """A compiled module. Its code lives as long as this object."""

    def __init__(self, ir: str, machine: Machine, optimise: bool) -> None:
        context = llvm.create_context()  # its own, so that all its memory goes with it
        module = llvm.parse_assembly(ir, context)
        target = llvm.Target.from_triple(llvm.get_process_triple())
        generator = target.create_target_machine(machine.cpu, machine.features, opt=2, jit=True)
        module.triple, module.data_layout = target.triple, str(generator.target_data)
        if optimise:
            _forward_stores(module, generator)
        self.engine = llvm.create_mcjit_compiler(module, generator)
        self.engine.finalize_object()
        weakref.finalize(self, _close_in_order, self.engine, context).atexit = False

    def address(self, name: str) -> int:
        return self.engine.get_function_address(name)


def _close_in_order(engine: Any, context: Any) -> None:
    engine.close()
    context.close()


def _forward_stores(module: Any, generator: Any) -> None:
    """Keep a tiny program's temporaries in registers. Larger programs gain nothing from LLVM's middle end."""
    builder = llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options(speed_level=1))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, builder)


@functools.lru_cache(maxsize=128)
def compiled(ir: str, machine: Machine, optimise: bool = False) -> MachineCode:
    """Programs with the same text share their code, so a second model of one shape compiles nothing."""
    return MachineCode(ir, machine, optimise)
