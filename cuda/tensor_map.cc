#include "cuda/tensor_map.h"

#include "backend/failure.h"
#include "cuda/runtime.h"

namespace sluice::cuda {
namespace {

// The library does not link the driver, which may be absent.
decltype(&cuTensorMapEncodeTiled) FindEncoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 13000
  const cudaError_t error =
      cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault);
#else
  const cudaError_t error = cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault);
#endif
  Check(error, "look up a function of the driver");
  if (function == nullptr) Fail(SLUICE_DEVICE_ERROR, "the CUDA driver has no %s", kName);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap SwizzledBoxes(const Matrix& matrix, unsigned box_rows) {
  static const auto encode = FindEncoder();
  const cuuint64_t sizes[] = {matrix.cols, matrix.rows};
  const cuuint64_t strides[] = {matrix.stride};
  const cuuint32_t box[] = {64, box_rows};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix.data, sizes, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    Fail(SLUICE_DEVICE_ERROR,
         "cannot describe %zu x %zu tokens to TMA: CUDA's driver gave error %d", matrix.rows,
         matrix.cols, static_cast<int>(result));
  }
  return map;
}

}  // namespace sluice::cuda
