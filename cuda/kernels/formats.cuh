// The block formats as a CUDA thread decodes them: the descriptions in backend/blocks/, with the
// GPU's two ways to look codes up.
#ifndef SLUICE_CUDA_KERNELS_FORMATS_CUH_
#define SLUICE_CUDA_KERNELS_FORMATS_CUH_

#include <type_traits>

#include "backend/failure.h"
#include "backend/scalar_operations.h"
#include "cuda/kernels/access.cuh"
#include "cuda/kernels/ptx.cuh"

namespace sluice::scalar::device {

SLUICE_DEVICE Floats FromHalf(Words words) { return cuda::F16::Unpack(words, 0); }

// Entries kFirst to kFirst + 3 of a table of bytes.
template <class Table, size_t kFirst>
inline constexpr uint32_t kFourEntries =
    uint32_t{Table::At(kFirst)} | uint32_t{Table::At(kFirst + 1)} << 8 |
    uint32_t{Table::At(kFirst + 2)} << 16 | uint32_t{Table::At(kFirst + 3)} << 24;

// One permute looks four nibbles up among eight bytes. So this looks in both halves of the table,
// and chooses by the nibbles' top bits. All but the last permute serve both values of `which`.
template <class Table>
SLUICE_DEVICE Words LookUpNibbles(Words words, size_t which) {
  using cuda::ptx::Permute;
  const Words within_half = words & 0x77777777;
  const Words choice = (words >> 1 & 0x44444444) | 0x32103210;
  Words found[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const Words at = within_half >> 16 * i;
    found[i] =
        Permute(Permute(kFourEntries<Table, 0>, kFourEntries<Table, 4>, at),
                Permute(kFourEntries<Table, 8>, kFourEntries<Table, 12>, at), choice >> 16 * i);
  }
  return Permute(found[0], found[1], which == 0 ? 0x6420 : 0x7531);
}

template <class Grid, class Block>
SLUICE_DEVICE Words GridCodes(const Block& block, Words index, size_t quad, Words signs,
                              size_t first_sign) {
  return block.grid.codes().Signed(index, quad, signs, first_sign);
}

#define SLUICE_DECODER SLUICE_DEVICE
#include "backend/blocks/all.h"
#undef SLUICE_DECODER
#include "backend/blocks/with_format.h"

}  // namespace sluice::scalar::device

namespace sluice::cuda {

namespace formats = scalar::device;

template <class Codebook>
static __device__ const auto kPositiveCodes = scalar::PositiveCodes<Codebook>::Make();

// Format F's grid, in shared memory. Each lane looks up another entry, which costs a few bank
// conflicts there, but would touch up to 32 lines of L1. Every thread of a block constructs this,
// as at a barrier. For a format without a grid it is nothing.
template <class F, class = void>
struct SharedGrid {
  static constexpr size_t kBytes = 0;
};

template <class F>
class SharedGrid<F, std::void_t<typename F::Grid>> {
  using Codes = scalar::PositiveCodes<typename F::Grid>;

 public:
  static constexpr size_t kBytes = sizeof(Codes);

  SLUICE_DEVICE SharedGrid() {
    const auto* from = reinterpret_cast<const Piece*>(&kPositiveCodes<typename F::Grid>);
    for (unsigned i = threadIdx.x; i < kBytes / sizeof(Piece); i += blockDim.x) {
      reinterpret_cast<Piece*>(&codes())[i] = from[i];
    }
    __syncthreads();
  }

  static SLUICE_DEVICE Codes& codes() {
    __shared__ Codes shared;
    return shared;
  }
};

// A code as a float, less the zero point. Set into the low byte of 2^23, it needs no conversion
// instruction.
template <class F>
SLUICE_DEVICE float CentredCode(uint32_t quad, unsigned i) {
  return __uint_as_float(__byte_perm(quad, 0x4B000000, 0x7440 + i)) - (0x1p23f + F::kZeroPoint);
}

// The scale and the min that a run's weights share.
template <class F>
struct alignas(8) RunScale {
  // Weight `i` of that quad, to the bit as GGUF defines it.
  SLUICE_DEVICE float Exactly(uint32_t quad, unsigned i) const {
    if constexpr (F::kHasMin) return __fmaf_rn(CentredCode<F>(quad, i), scale, -min);
    return __fmul_rn(CentredCode<F>(quad, i), scale);
  }

  // The same in one operation less, for weights that are about to be rounded to 16 bits. The code
  // is set into the float 128, or if it needs a whole byte into 2^15. That bias is taken off with
  // the min, which is exact in formats without one, and else good to 2^-16 of the scale.
  SLUICE_DEVICE float Roughly(uint32_t quad, unsigned i) const {
    // The bias times MXFP4's scale may overflow.
    if constexpr (F::kDtype == SLUICE_MXFP4) return Exactly(quad, i);
    constexpr float kBias = F::kMaxCode < 128 ? 0x1p7f : 0x1p15f;
    const uint32_t selector = F::kMaxCode < 128 ? 0x7044 + i * 0x100 : 0x7404 + i * 0x10;
    const float biased = __uint_as_float(__byte_perm(quad, __float_as_uint(kBias), selector));
    return __fmaf_rn(biased, scale, __fmaf_rn(-(kBias + F::kZeroPoint), scale, -min));
  }

  float scale;
  float min;  // 0 in formats without one
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_FORMATS_CUH_
