"""What the CPU that Numba compiles for can do, and the register blocking that suits it."""

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core.codegen import get_host_cpu_features

_flags = numba.config.CPU_FEATURES
_FEATURES = {
    flag[1:]
    for flag in (get_host_cpu_features() if _flags is None else _flags).split(",")
    if flag.startswith("+")
}

AVX512 = {"avx512f", "avx512bw", "avx512vl"} <= _FEATURES
AVX2 = {"avx2", "fma"} <= _FEATURES
INTEGER_PRODUCTS = "avx512vnni" in _FEATURES if AVX512 else AVX2 and "avxvnni" in _FEATURES
HALF_CONVERSION = bool({"f16c", "neon"} & _FEATURES)

# Elsewhere BLAS knows the CPU better than we do, so it multiplies the tiles.
REGISTER_BLOCKS = AVX512 or AVX2

VECTOR_BYTES = 64 if AVX512 else 32
# A block of sums, with its operands, fills the 32 or 16 vector registers.
BLOCK_ROWS = 8 if AVX512 else 4
BLOCK_VECTORS = 3

# Zen 5 has two vector adders that sit idle beside its two multiply-add units.
SPARE_ADDERS = AVX512 and (numba.config.CPU_NAME or get_host_cpu_name()) == "znver5"
PAIRED_VECTORS = 2
