#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The part of cuBLASLt that the benchmark uses. A test compares all of it with cublasLt.h.
namespace octile::bench::cublas {

using Status = int;
using Handle = struct OpaqueHandle*;
using Operation = struct OpaqueOperation*;
using Layout = struct OpaqueLayout*;
using Preference = struct OpaquePreference*;

// clang-format off
#define OCTILE_CUBLAS_CONSTANTS(X)                                 \
  X(kSuccess,          0,  CUBLAS_STATUS_SUCCESS)                  \
  X(kFloat32,          0,  CUDA_R_32F)                             \
  X(kFloat16,          2,  CUDA_R_16F)                             \
  X(kBfloat16,         14, CUDA_R_16BF)                            \
  X(kE4m3,             28, CUDA_R_8F_E4M3)                         \
  X(kE5m2,             29, CUDA_R_8F_E5M2)                         \
  X(kComputeFloat32,   68, CUBLAS_COMPUTE_32F)                     \
  X(kAsStored,         0,  CUBLAS_OP_N)                            \
  X(kTransposed,       1,  CUBLAS_OP_T)                            \
  X(kTransposeA,       3,  CUBLASLT_MATMUL_DESC_TRANSA)            \
  X(kTransposeB,       4,  CUBLASLT_MATMUL_DESC_TRANSB)            \
  X(kScaleOfA,         17, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER)   \
  X(kScaleOfB,         18, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)   \
  X(kFastAccumulation, 25, CUBLASLT_MATMUL_DESC_FAST_ACCUM)        \
  X(kScaleModeOfA,     31, CUBLASLT_MATMUL_DESC_A_SCALE_MODE)      \
  X(kScaleModeOfB,     32, CUBLASLT_MATMUL_DESC_B_SCALE_MODE)      \
  X(kRowScales,        4,  CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F)     \
  X(kBlockScales,      5,  CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F) \
  X(kWorkspaceLimit,   1,  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
// clang-format on

#define OCTILE_DEFINE(name, value, original) inline constexpr int name = value;
OCTILE_CUBLAS_CONSTANTS(OCTILE_DEFINE)
#undef OCTILE_DEFINE

struct Algorithm {
  std::array<std::uint64_t, 8> opaque;
};

struct Heuristic {
  Algorithm algorithm;
  std::size_t workspace_bytes;
  Status status;
  float waves;
  std::array<int, 4> reserved;
};

#define OCTILE_CUBLAS_FUNCTIONS(X)                                                                 \
  X(cublasLtCreate, Handle*)                                                                       \
  X(cublasLtDestroy, Handle)                                                                       \
  X(cublasLtMatmulDescCreate, Operation*, int, int)                                                \
  X(cublasLtMatmulDescDestroy, Operation)                                                          \
  X(cublasLtMatmulDescSetAttribute, Operation, int, const void*, std::size_t)                      \
  X(cublasLtMatrixLayoutCreate, Layout*, int, std::uint64_t, std::uint64_t, std::int64_t)          \
  X(cublasLtMatrixLayoutDestroy, Layout)                                                           \
  X(cublasLtMatmulPreferenceCreate, Preference*)                                                   \
  X(cublasLtMatmulPreferenceDestroy, Preference)                                                   \
  X(cublasLtMatmulPreferenceSetAttribute, Preference, int, const void*, std::size_t)               \
  X(cublasLtMatmulAlgoGetHeuristic, Handle, Operation, Layout, Layout, Layout, Layout, Preference, \
    int, Heuristic*, int*)                                                                         \
  X(cublasLtMatmul, Handle, Operation, const void*, const void*, Layout, const void*, Layout,      \
    const void*, const void*, Layout, void*, Layout, const Algorithm*, void*, std::size_t, void*)

struct Api {
#define OCTILE_DECLARE(name, ...) Status (*name)(__VA_ARGS__) = nullptr;
  OCTILE_CUBLAS_FUNCTIONS(OCTILE_DECLARE)
#undef OCTILE_DECLARE
};

}  // namespace octile::bench::cublas
