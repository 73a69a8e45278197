"""LLVM modules for the GPU. Each has one function, a plain map over thread numbers: no barrier, shuffle or atomic."""

from functools import cache
from typing import Any

from llvmlite import binding
from llvmlite import ir as llvm
from numba.core.compiler_lock import global_compiler_lock

from ..cpu.native import I32, I64, Int, builder, call_function, when, writing

ENTRY = "launch"
BLOCK_THREADS = 128
VECTOR_BYTES = 16  # the widest load. It must be aligned, so every array starts at a multiple of this
_GLOBAL_MEMORY = 1
_OLDEST_GPU = "sm_75"  # newer ones run its PTX too


def read_global(address: Int, kind: Any, alignment: int) -> Any:
    return builder().load(builder().inttoptr(address.value, kind.as_pointer(_GLOBAL_MEMORY)), align=alignment)


def write_global(address: Int, value: Any, alignment: int) -> None:
    builder().store(value, builder().inttoptr(address.value, value.type.as_pointer(_GLOBAL_MEMORY)), align=alignment)


def index_at(address: Int, position: Int | int) -> Int:
    return Int(builder().zext(read_global(address + position * 4, I32, 4), I64))


def thread_function() -> Any:
    """An empty function of a thread's number and a pointer to words, in a module of its own."""
    function = llvm.Function(llvm.Module(), llvm.FunctionType(llvm.VoidType(), [I64, I64.as_pointer()]), "thread")
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    return function


def with_entry(thread: Any, words: int) -> str:
    """The module, with the function that the driver launches. That takes the count of threads, and then the words."""
    entry = llvm.Function(thread.module, llvm.FunctionType(llvm.VoidType(), [I64] * (1 + words)), ENTRY)
    entry.calling_convention = "ptx_kernel"
    with writing(entry):
        table = builder().alloca(I64, words)
        for i, word in enumerate(entry.args[1:]):
            builder().store(word, builder().gep(table, [I64(i)]))
        block, within = (call_function(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32, []) for name in ("ctaid", "tid"))
        number = Int(builder().zext(block, I64)) * BLOCK_THREADS + Int(builder().zext(within, I64))
        with when(number < Int(entry.args[0])):
            builder().call(thread, [number.value, table])
        builder().ret_void()
    return str(thread.module)


def ptx_of(module: str) -> str:
    with global_compiler_lock:
        processor, parsed = _gpu_machine(), binding.parse_assembly(module)
        parsed.triple, parsed.data_layout = processor.triple, str(processor.target_data)
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        passes = binding.create_pass_builder(processor, options)
        passes.getModulePassManager().run(parsed, passes)
        return processor.emit_assembly(parsed)


@cache
def _gpu_machine() -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(_OLDEST_GPU, opt=2)
