// stream_blocks.cuh at fast precision, with dp4a. Inputs are rounded to int8 on their way to shared
// memory, which spares the call a kernel for that.

#include "cuda/kernels/stream_blocks.cuh"

namespace sluice::cuda {
namespace {

// One token's inputs for a strip, with each 32 rounded to int8 under an f32 scale.
template <class F>
struct Int8Inputs {
  static constexpr unsigned kStretch = 64;
  // Found by trial: with fewer, some architecture spills.
  static constexpr size_t SpareRegisters(int rows) {
    if (rows > 1) return SharedGrid<F>::kBytes > 0 || F::kDtype == SLUICE_TQ1_0 ? 72 : 56;
    return F::kDtype == SLUICE_Q3_K || F::kDtype == SLUICE_MXFP4 ? 20 : 12;
  }
  static constexpr unsigned kGroup = 32;
  // Q8_0 stores signed bytes, so taking its zero point off again costs nothing. Other codes keep
  // theirs, and their dot product starts from -kZeroPoint times the sum of the inputs.
  static constexpr bool kSigned = F::kDtype == SLUICE_Q8_0;
  static constexpr int kZeroPoint = kSigned ? 0 : F::kZeroPoint;

  struct alignas(8) RunOfInputs {
    float scale;
    int correction;  // where the dot product starts; with a min, the inputs' sum as a float's bits
  };

  SLUICE_DEVICE void Set(unsigned lane, const float (&own)[kOwnInputs]) {
    // As integers, magnitudes keep their order, and NaN is the greatest.
    uint32_t most = __float_as_uint(FLT_MIN);
#pragma unroll
    for (const float value : own) most = max(most, __float_as_uint(fabsf(value)));
    most = Across<kGroup / kOwnInputs>(most, [](uint32_t a, uint32_t b) { return max(a, b); });

    // 127 / largest could overflow, so a power of two first brings the largest into [2, 4).
    const float largest = __uint_as_float(most);
    const float power = __uint_as_float(0x7F800000 - (most & 0x7F800000));
    const float factor = device::detail::Div(127, largest * power);
    uint32_t rounded[kOwnInputs];  // adding 1.5 * 2^23 leaves the nearest integer in the low byte
#pragma unroll
    for (unsigned i = 0; i < kOwnInputs; ++i) {
      rounded[i] = __float_as_uint(__fmaf_rn(own[i] * power, factor, 0x1.8p23f));
    }
    int sum = 0;
#pragma unroll
    for (unsigned i = 0; i < 2; ++i) {
      const uint32_t* four = rounded + 4 * i;
      const uint32_t quad = __byte_perm(__byte_perm(four[0], four[1], 0x40),
                                        __byte_perm(four[2], four[3], 0x40), 0x5410);
      quads[lane / 2].words[lane % 2 * 2 + i] = quad;
      sum = __dp4a(static_cast<int>(quad), 0x01010101, sum);
    }

    constexpr unsigned kRunLanes = F::kRun / kOwnInputs;
    if constexpr (F::kHasMin || kZeroPoint != 0) {
      sum = Across<kRunLanes>(sum, [](int a, int b) { return a + b; });
    }
    if (lane % kRunLanes != 0) return;
    // An infinity has no int8, so like a NaN it makes the scale NaN.
    RunOfInputs run;
    run.scale = largest <= FLT_MAX ? largest * (1.0f / 127) : NAN;
    run.correction = F::kHasMin ? __float_as_int(static_cast<float>(sum)) : -kZeroPoint * sum;
    runs[lane / kRunLanes] = run;
  }

  template <int kRows>
  static SLUICE_DEVICE void Add(const Run<F>& run, unsigned index, const Int8Inputs* x,
                                float (&sums)[kRows]) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const RunOfInputs inputs = x[r].runs[index];
      int exact = F::kHasMin ? 0 : inputs.correction;
#pragma unroll
      for (unsigned quad = 0; quad < Run<F>::kQuads; quad += 4) {
        const Piece piece = x[r].quads[(index * Run<F>::kQuads + quad) / 4];
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
          const uint32_t codes = run.quads[quad + i];
          const auto four = static_cast<int>(piece.words[i]);
          exact = kSigned ? __dp4a(static_cast<int>(codes ^ 0x80808080), four, exact)
                          : ptx::DotUnsignedBySigned(codes, four, exact);
        }
      }
      float dot = static_cast<float>(exact) * run.scale;
      if constexpr (F::kHasMin) dot = __fmaf_rn(-run.min, __int_as_float(inputs.correction), dot);
      // The inputs' scale comes last: it may be huge, and could overflow an intermediate product.
      sums[r] = __fmaf_rn(dot, inputs.scale, sums[r]);
    }
  }

  Piece quads[kStripInputs / sizeof(Piece)];
  RunOfInputs runs[Strip<F>::kRuns];
};

}  // namespace

void QueueStreamBlocksFast(const StreamJob& job, const Device& device, cudaStream_t stream) {
  QueueStreamBlocks<Int8Inputs>(job, device, stream);
}

}  // namespace sluice::cuda
