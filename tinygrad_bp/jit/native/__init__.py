"""The native back end: schedule a program as kernels, write them as LLVM IR, and run the machine code."""
