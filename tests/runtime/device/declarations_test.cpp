// Our declarations of NVIDIA's interfaces, against NVIDIA's headers where those are installed.
#include <gtest/gtest.h>

#include <string>
#include <type_traits>
#include <vector>

#include "bench/cublas_api.h"
#include "octile/runtime/device/cuda/api.h"
#include "octile/runtime/ranks/nccl_api.h"

#if __has_include(<cuda.h>) && __has_include(<cublasLt.h>)
#include <cublasLt.h>
#include <cuda.h>
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace octile {
namespace {

// How the calling convention sees a type. Handles are opaque, so pointers stop at complete types.
template <class T>
std::string abi_of() {
  if constexpr (std::is_pointer_v<T>) {
    using Target = std::remove_cv_t<std::remove_pointer_t<T>>;
    if constexpr (!std::is_void_v<Target> && requires { sizeof(Target); })
      return "*" + abi_of<Target>();
    return "*";
  } else {
    return (std::is_floating_point_v<T> ? "f" : (std::is_class_v<T> ? "s" : "i")) +
           std::to_string(sizeof(T));
  }
}

template <class Returned, class... Parameters>
std::string abi_of_function(Returned (*)(Parameters...)) {
  return (abi_of<Returned>() + ... + (" " + abi_of<Parameters>()));
}

#define OCTILE_TEXT(expanded) #expanded
#define OCTILE_SAME_CONSTANT(name, value, original) EXPECT_EQ(value, original) << #name;
#define OCTILE_SAME_FUNCTION(name, ...)                                  \
  EXPECT_EQ(abi_of_function(static_cast<int (*)(__VA_ARGS__)>(nullptr)), \
            abi_of_function(decltype(&::name){}))                        \
      << #name;

TEST(Declarations, MatchTheDriversHeader) {
  using namespace cuda;
  OCTILE_CUDA_CONSTANTS(OCTILE_SAME_CONSTANT)
#define OCTILE_SAME_SYMBOL(name, version, ...) \
  OCTILE_SAME_FUNCTION(name, __VA_ARGS__)      \
  symbols.emplace_back(#name #version, OCTILE_TEXT(name));
  std::vector<std::pair<std::string, std::string>> symbols;
  OCTILE_CUDA_FUNCTIONS(OCTILE_SAME_SYMBOL)
  for (const auto& [ours, current] : symbols) {
    // cuda.h renames each function to its current version. This one's is newer than CUDA 12.4.
    if (ours != "cuEventElapsedTime") EXPECT_EQ(ours, current);
  }

  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_GE(alignof(EncodedTensorMap), alignof(CUtensorMap));
}

TEST(Declarations, MatchCublasLtsHeader) {
  using namespace bench::cublas;
  // Its descriptors are complete types, which we only hold pointers to.
  using Operation = cublasLtMatmulDesc_t;
  using Layout = cublasLtMatrixLayout_t;
  using Preference = cublasLtMatmulPreference_t;
  OCTILE_CUBLAS_CONSTANTS(OCTILE_SAME_CONSTANT)
  OCTILE_CUBLAS_FUNCTIONS(OCTILE_SAME_FUNCTION)
  EXPECT_EQ(offsetof(Heuristic, status), offsetof(cublasLtMatmulHeuristicResult_t, state));
}

TEST(Declarations, MatchNcclsHeader) {
#if __has_include(<nccl.h>)
  using namespace nccl;
  OCTILE_NCCL_CONSTANTS(OCTILE_SAME_CONSTANT)
  OCTILE_NCCL_FUNCTIONS(OCTILE_SAME_FUNCTION)
  EXPECT_EQ(abi_of_function(Api().ncclGetErrorString),
            abi_of_function(decltype(&ncclGetErrorString){}));
#else
  GTEST_SKIP() << "NCCL's header is not installed";
#endif
}

}  // namespace
}  // namespace octile

#else

TEST(Declarations, MatchNvidiasHeaders) { GTEST_SKIP() << "the CUDA toolkit is not installed"; }

#endif
