// Loads and stores of f32, f16 and bf16 as floats. Stores round to nearest even.
#ifndef SLUICE_CUDA_KERNELS_ACCESS_CUH_
#define SLUICE_CUDA_KERNELS_ACCESS_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/failure.h"
#include "backend/matrix.h"

#define SLUICE_DEVICE __device__ __forceinline__

namespace sluice::cuda {

template <class Pair>
SLUICE_DEVICE uint32_t BitsOf(Pair pair) {
  uint32_t bits;
  memcpy(&bits, &pair, sizeof(bits));
  return bits;
}

// Each type converts between floats and the elements of a 32-bit word.
struct F32 {
  using T = uint32_t;
  static constexpr int kPerWord = 1;
  static SLUICE_DEVICE float Unpack(uint32_t word, int /*index*/) { return __uint_as_float(word); }
  static SLUICE_DEVICE uint32_t Pack(float first, float /*second*/) {
    return __float_as_uint(first);
  }
};

struct F16 {
  using T = uint16_t;
  static constexpr int kPerWord = 2;
  static SLUICE_DEVICE float Unpack(uint32_t word, int index) {
    return __half2float(__ushort_as_half(static_cast<uint16_t>(word >> (16 * index))));
  }
  static SLUICE_DEVICE uint32_t Pack(float first, float second) {
    return BitsOf(__floats2half2_rn(first, second));
  }
};

struct BF16 {
  using T = uint16_t;
  static constexpr int kPerWord = 2;
  static SLUICE_DEVICE float Unpack(uint32_t word, int index) {
    return __uint_as_float(index == 0 ? word << 16 : word & 0xFFFF0000u);
  }
  static SLUICE_DEVICE uint32_t Pack(float first, float second) {
    return BitsOf(__floats2bfloat162_rn(first, second));
  }
};

// Clamps a finite value to +-largest, lest it be rounded up out of f32's range.
SLUICE_DEVICE float FiniteUpTo(float largest, float value) {
  const float size = fabsf(value);
  return size > largest && size <= FLT_MAX ? copysignf(largest, value) : value;
}

SLUICE_DEVICE float WithinBf16(float value) { return FiniteUpTo(0x1.fep127f, value); }

SLUICE_DEVICE size_t Least(size_t a, size_t b) { return a < b ? a : b; }

// The widest access: 128 bits, of anything.
struct alignas(16) Piece {
  uint32_t words[4];
};

// How many elements make a 128-bit access.
template <class Type>
constexpr int kLanes = 4 * Type::kPerWord;

// Calls visit(F32()), visit(F16()) or visit(BF16()), on the host.
template <class Visit>
void WithType(sluice_dtype dtype, const Visit& visit) {
  switch (dtype) {
    case SLUICE_F32:
      return visit(F32());
    case SLUICE_F16:
      return visit(F16());
    case SLUICE_BF16:
      return visit(BF16());
    default:
      Fail(SLUICE_UNSUPPORTED, "dtype %d is not a float", dtype);
  }
}

// The same in a kernel, where a wrong dtype fails the launch.
template <class Visit>
SLUICE_DEVICE void WithTypeOf(const Matrix& m, const Visit& visit) {
  if (m.dtype == SLUICE_F32) return visit(F32());
  if (m.dtype == SLUICE_F16) return visit(F16());
  if (m.dtype == SLUICE_BF16) return visit(BF16());
  __trap();
}

template <class Type>
SLUICE_DEVICE typename Type::T* At(const Matrix& m, size_t row, size_t col = 0) {
  return reinterpret_cast<typename Type::T*>(m.data + row * m.stride) + col;
}

template <class Type>
SLUICE_DEVICE float LoadOne(const typename Type::T* from) {
  return Type::Unpack(*from, 0);
}

template <class Type>
SLUICE_DEVICE void StoreOne(float value, typename Type::T* to) {
  *to = static_cast<typename Type::T>(Type::Pack(value, 0));
}

// One element, of a dtype known only at run time.
SLUICE_DEVICE float LoadAny(const Matrix& m, size_t row, size_t col) {
  float value = 0;
  WithTypeOf(m,
             [&](auto type) { value = LoadOne<decltype(type)>(At<decltype(type)>(m, row, col)); });
  return value;
}

SLUICE_DEVICE void StoreAny(float value, const Matrix& m, size_t row, size_t col) {
  WithTypeOf(m,
             [&](auto type) { StoreOne<decltype(type)>(value, At<decltype(type)>(m, row, col)); });
}

// kCount elements, which move in accesses of up to 128 bits.
template <class Type, int kCount>
struct alignas(kCount < kLanes<Type> ? 8 : 16) Chunk {
  static SLUICE_DEVICE bool Aligned(const typename Type::T* at) {
    return reinterpret_cast<uintptr_t>(at) % alignof(Chunk) == 0;
  }
  static SLUICE_DEVICE Chunk Load(const typename Type::T* aligned) {
    return *reinterpret_cast<const Chunk*>(aligned);
  }
  static SLUICE_DEVICE Chunk Of(const Piece& piece) {
    static_assert(sizeof(Chunk) == sizeof(Piece));
    return {{piece.words[0], piece.words[1], piece.words[2], piece.words[3]}};
  }
  // Stores the first `count` elements, in one access if it can.
  SLUICE_DEVICE void Put(typename Type::T* to, size_t count = kCount) const {
    if (count >= kCount && Aligned(to)) {
      *reinterpret_cast<Chunk*>(to) = *this;
      return;
    }
#pragma unroll
    for (unsigned i = 0; i < kCount; ++i) {
      if (i < count) to[i] = words[i / Type::kPerWord] >> (i % Type::kPerWord * 16);
    }
  }
  SLUICE_DEVICE float operator[](int i) const {
    return Type::Unpack(words[i / Type::kPerWord], i % Type::kPerWord);
  }

  uint32_t words[kCount / Type::kPerWord];
};

// The first `count` elements come from memory, in one access if they can. The rest are `padding`.
// Nothing here uses what it loads, so a second Fetch starts without waiting for the first.
template <class Type, int kCount>
SLUICE_DEVICE Chunk<Type, kCount> Fetch(const typename Type::T* from, size_t count,
                                        float padding = 0) {
  if (count >= kCount && Chunk<Type, kCount>::Aligned(from)) return Chunk<Type, kCount>::Load(from);
  const auto padding_bits = static_cast<typename Type::T>(Type::Pack(padding, padding));
  Chunk<Type, kCount> chunk{};
#pragma unroll
  for (unsigned i = 0; i < kCount; ++i) {
    const uint32_t bits = i < count ? from[i] : padding_bits;
    chunk.words[i / Type::kPerWord] |= bits << (i % Type::kPerWord * 16);
  }
  return chunk;
}

// Fetches from column `col` on, of a dtype known only at run time. Past the row's end are zeros.
template <int kCount>
SLUICE_DEVICE void FetchAny(const Matrix& m, size_t row, size_t col, float (&values)[kCount]) {
  WithTypeOf(m, [&](auto type) {
    using Type = decltype(type);
    const auto chunk = Fetch<Type, kCount>(At<Type>(m, row, col), col < m.cols ? m.cols - col : 0);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = chunk[i];
  });
}

template <class Type, int kCount>
SLUICE_DEVICE Chunk<Type, kCount> Rounded(const float* values) {
  Chunk<Type, kCount> chunk;
#pragma unroll
  for (int i = 0; i < kCount; i += Type::kPerWord) {
    chunk.words[i / Type::kPerWord] = Type::Pack(values[i], values[i + Type::kPerWord - 1]);
  }
  return chunk;
}

template <class Type, int kCount>
SLUICE_DEVICE void Store(const float (&values)[kCount], size_t count, typename Type::T* to) {
  Rounded<Type, kCount>(values).Put(to, count);
}

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_ACCESS_CUH_
