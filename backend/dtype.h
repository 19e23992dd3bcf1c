// How many bytes each sluice_dtype takes.
#ifndef SLUICE_BACKEND_DTYPE_H_
#define SLUICE_BACKEND_DTYPE_H_

#include <cstddef>

#include "sluice/sluice.h"

// X(name, values in a block, bytes in a block) for each of GGUF's block formats that Sluice has.
#define SLUICE_BLOCK_FORMATS(X) \
  X(Q4_0, 32, 18)               \
  X(Q4_1, 32, 20)               \
  X(Q5_0, 32, 22)               \
  X(Q5_1, 32, 24)               \
  X(Q8_0, 32, 34)               \
  X(Q2_K, 256, 84)              \
  X(Q3_K, 256, 110)             \
  X(Q4_K, 256, 144)             \
  X(Q5_K, 256, 176)             \
  X(Q6_K, 256, 210)             \
  X(IQ2_XXS, 256, 66)           \
  X(IQ2_XS, 256, 74)            \
  X(IQ2_S, 256, 82)             \
  X(IQ3_XXS, 256, 98)           \
  X(IQ3_S, 256, 110)            \
  X(IQ4_NL, 32, 18)             \
  X(IQ4_XS, 256, 136)           \
  X(MXFP4, 32, 17)              \
  X(IQ1_S, 256, 50)             \
  X(IQ1_M, 256, 56)             \
  X(TQ1_0, 256, 54)             \
  X(TQ2_0, 256, 66)             \
  X(NVFP4, 64, 36)              \
  X(Q1_0, 128, 18)              \
  X(Q2_0, 64, 18)

// X(name) for those in which a KV cache may be. backend/blocks/caches.h includes them.
#define SLUICE_CACHE_FORMATS(X) X(Q8_0) X(Q5_1) X(Q5_0) X(Q4_1) X(Q4_0) X(IQ4_NL)

namespace sluice {

// The dtypes of activations. F8_E4M3 is not one: like a block format, it is only ever read.
constexpr bool IsFloat(sluice_dtype dtype) {
  return dtype == SLUICE_F32 || dtype == SLUICE_F16 || dtype == SLUICE_BF16;
}

// The size of a float.
constexpr size_t ElementBytes(sluice_dtype dtype) {
  return dtype == SLUICE_F32 ? 4 : dtype == SLUICE_F8_E4M3 ? 1 : 2;
}

struct BlockSize {
  size_t values;
  size_t bytes;
};

// Anything but a block format has blocks of one value.
constexpr BlockSize BlockOf(sluice_dtype dtype) {
#define SLUICE_MATCH(name, values, bytes) \
  if (dtype == SLUICE_##name) return {values, bytes};
  SLUICE_BLOCK_FORMATS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return {1, ElementBytes(dtype)};
}

constexpr bool IsBlockFormat(sluice_dtype dtype) { return BlockOf(dtype).values > 1; }

constexpr bool IsWeightDtype(sluice_dtype dtype) {
  return IsFloat(dtype) || dtype == SLUICE_F8_E4M3 || IsBlockFormat(dtype);
}

constexpr bool IsCacheDtype(sluice_dtype dtype) {
#define SLUICE_MATCH(name) || dtype == SLUICE_##name
  return IsFloat(dtype) || dtype == SLUICE_F8_E4M3 SLUICE_CACHE_FORMATS(SLUICE_MATCH);
#undef SLUICE_MATCH
}

// What sluice_convert, sluice_scatter and sluice_rope can write.
constexpr bool IsWritable(sluice_dtype dtype) {
  return IsFloat(dtype) || dtype == SLUICE_Q8_0 || dtype == SLUICE_Q4_0;
}

// What the address of every row must be a multiple of.
constexpr size_t AlignmentOf(sluice_dtype dtype) {
  if (IsFloat(dtype)) return ElementBytes(dtype);
  return BlockOf(dtype).bytes % 2 == 0 ? 2 : 1;
}

// `values` is a whole number of blocks.
constexpr size_t BytesOf(sluice_dtype dtype, size_t values) {
  if (IsFloat(dtype)) return values * ElementBytes(dtype);
  return values / BlockOf(dtype).values * BlockOf(dtype).bytes;
}

}  // namespace sluice

#endif  // SLUICE_BACKEND_DTYPE_H_
