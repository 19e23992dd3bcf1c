#include "dispatch/dtypes.h"

#include <iterator>

#include "backend/dtype.h"
#include "dispatch/checks.h"
#include "dispatch/errors.h"

namespace sluice {
namespace {

// By number. The gaps are types that GGUF has withdrawn.
constexpr const char* kGgufNames[] = {
    "f32",     "f16",   "Q4_0",   "Q4_1",  nullptr, nullptr,  "Q5_0",  "Q5_1",    "Q8_0",
    "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",  "Q6_K",   "Q8_K",  "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8",    "I16",     "I32",
    "I64",     "F64",   "IQ1_M",  "bf16",  nullptr, nullptr,  nullptr, "TQ1_0",   "TQ2_0",
    nullptr,   nullptr, nullptr,  "MXFP4", "NVFP4", "Q1_0",   "Q2_0",  "F8_E4M3"};

}  // namespace

const char* DtypeName(sluice_dtype dtype) {
  return static_cast<size_t>(dtype) < std::size(kGgufNames) ? kGgufNames[dtype] : nullptr;
}

void CheckDtype(const char* name, sluice_dtype dtype, Role role) {
  if (IsFloat(dtype) || (role == Role::kWeights && IsWeightDtype(dtype))) return;
  const char* dtype_name = DtypeName(dtype);
  if (dtype_name == nullptr) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has dtype %d, which is not a sluice_dtype", name, dtype);
  }
  if (role == Role::kCache) {
    if (IsCacheDtype(dtype)) return;
#define SLUICE_NAME(name) ", " #name
    Fail(SLUICE_UNSUPPORTED, "%s has dtype %s (%d), which is not supported; use f32, f16, bf16%s",
         name, dtype_name, dtype, SLUICE_CACHE_FORMATS(SLUICE_NAME) ", F8_E4M3");
#undef SLUICE_NAME
  }
  if (IsWeightDtype(dtype)) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s has dtype %s, which is for weights only; expected f32, f16 or bf16", name, dtype_name);
  }
#define SLUICE_NAME(name, values, bytes) ", " #name
  Fail(SLUICE_UNSUPPORTED, "%s has dtype %s (%d), which is not supported; use f32, f16, bf16%s",
       name, dtype_name, dtype,
       role == Role::kWeights ? SLUICE_BLOCK_FORMATS(SLUICE_NAME) ", F8_E4M3" : "");
#undef SLUICE_NAME
}

}  // namespace sluice

int64_t sluice_row_bytes(sluice_dtype dtype, int64_t cols) {
  const sluice_matrix row{nullptr, 0, cols, 0, dtype, SLUICE_HOST};
  const sluice_status status = sluice::Guard(
      __func__, [&] { sluice::CheckMatrix("the row", &row, sluice::Role::kWeights); });
  return status == SLUICE_OK ? static_cast<int64_t>(sluice::BytesOf(dtype, cols)) : -1;
}
