"""The compiler: record a function's array operations, simplify them, schedule them and emit machine code."""
