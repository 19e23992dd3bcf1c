// Block weights for a few rows, decoded in registers. Each lane has a row of weights, so nothing is
// summed across lanes, and each warp takes every so many strips.
//
// While a strip is on its way from memory, the warp puts the 256 inputs that go with it in shared
// memory, from where they are broadcast to all lanes. At fast precision it rounds them to int8
// there, which spares the call a kernel for that.

#include "cuda/kernels/stream.cuh"
#include "cuda/kernels/strip.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMostRows = 4;
constexpr unsigned kOwnInputs = kStripInputs / kWarp;

// One token's inputs for a strip, as they are.
template <class F>
struct FloatInputs {
  static constexpr unsigned kSpan = 32;

  SLUICE_DEVICE void Set(unsigned lane, const float (&own)[kOwnInputs]) {
    fours[2 * lane] = Rounded<F32, 4>(own);
    fours[2 * lane + 1] = Rounded<F32, 4>(own + 4);
  }

  // sums += the dot products of kSpan inputs from `first` on.
  template <int kRows>
  static SLUICE_DEVICE void Add(const Strip<F>& strip, const FloatInputs* x, unsigned first,
                                float (&sums)[kRows]) {
    // Short chains of sums keep the rounding error down, and four hide each other's latency.
    constexpr int kChains = 4 / kRows;
    float part[kRows][kChains] = {};
#pragma unroll
    for (unsigned k = first; k < first + kSpan; k += 4) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Chunk<F32, 4> four = x[r].fours[k / 4];
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
          part[r][i % kChains] = __fmaf_rn(strip[k + i], four[i], part[r][i % kChains]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kRows * kChains; ++i) sums[i / kChains] += part[i / kChains][i % kChains];
  }

  Chunk<F32, 4> fours[kStripInputs / 4];
};

// The same, with each 32 rounded to int8 under an f32 scale.
template <class F>
struct Int8Inputs {
  static constexpr unsigned kSpan = 64;
  static constexpr unsigned kGroup = 32;
  // dp4a takes signed bytes, so 8-bit codes lose their zero point first. Smaller ones keep it, and
  // their dot product starts from -kZeroPoint times the sum of the inputs.
  static constexpr uint32_t kFlip = F::kMaxCode > 127 ? 0x80808080 : 0;
  static constexpr int kZeroPoint = F::kZeroPoint - static_cast<int>(kFlip & 0xFF);

  struct alignas(8) Run {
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
    Run run;
    run.scale = largest <= FLT_MAX ? largest * (1.0f / 127) : NAN;
    run.correction = F::kHasMin ? __float_as_int(static_cast<float>(sum)) : -kZeroPoint * sum;
    runs[lane / kRunLanes] = run;
  }

  template <int kRows>
  static SLUICE_DEVICE void Add(const Strip<F>& strip, const Int8Inputs* x, unsigned first,
                                float (&sums)[kRows]) {
#pragma unroll
    for (unsigned run = first / F::kRun; run < (first + kSpan) / F::kRun; ++run) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Run inputs = x[r].runs[run];
        int exact = F::kHasMin ? 0 : inputs.correction;
#pragma unroll
        for (unsigned quad = 0; quad < Strip<F>::kQuads; quad += 4) {
          const Piece piece = x[r].quads[(run * Strip<F>::kQuads + quad) / 4];
#pragma unroll
          for (unsigned i = 0; i < 4; ++i) {
            exact = __dp4a(static_cast<int>(strip.Quad(run, quad + i) ^ kFlip),
                           static_cast<int>(piece.words[i]), exact);
          }
        }
        float dot = static_cast<float>(exact) * strip.Scale(run);
        if constexpr (F::kHasMin) {
          dot = __fmaf_rn(-strip.Min(run), __int_as_float(inputs.correction), dot);
        }
        // The inputs' scale comes last: it may be huge, and could overflow an intermediate product.
        sums[r] = __fmaf_rn(dot, inputs.scale, sums[r]);
      }
    }
  }

  Piece quads[kStripInputs / sizeof(Piece)];
  Run runs[Strip<F>::kRuns];
};

// As many warps as a multiprocessor has registers for, and as fit in 48 KiB of shared memory. That
// also tells the compiler how many registers it may use.
template <class F, class Inputs, int kRows>
constexpr unsigned MostWarps() {
  constexpr bool kLean = kRows == 1 && std::is_same_v<Inputs, Int8Inputs<F>>;
  constexpr size_t kRegisters = RoundUp(sizeof(Strip<F>) / 4 * 3 / 2 + (kLean ? 12 : 48), 8);
  return std::min(4 * (512 / kRegisters), (size_t{48} << 10) / (sizeof(Inputs) * kRows));
}
template <class F, class Inputs, int kRows>
constexpr unsigned kMostWarps = MostWarps<F, Inputs, kRows>();

template <class F, class Inputs, int kRows>
__global__ void __launch_bounds__(kMostWarps<F, Inputs, kRows>* kWarp, 1)
    StreamBlocks(const __grid_constant__ StreamJob job) {
  using Tile = StreamTile<kPanelRows, kRows>;
  constexpr size_t kWarpBytes = sizeof(Inputs) * kRows;
  static_assert(sizeof(typename Tile::Sums) <= kWarpBytes, "the sums replace the inputs");
  ptx::LetNextKernelStart();
  const Tile tile(job);
  const unsigned lane = threadIdx.x % kWarp;
  const unsigned warp = WarpIndex();
  auto* staged = reinterpret_cast<Inputs*>(tile.Shared(warp, kWarpBytes));

  const Matrix& x = job.x;
  const typename Strip<F>::Row row(tile.LayerOf(lane), tile.Output(lane));
  const auto strips = static_cast<unsigned>((x.cols + kStripInputs - 1) / kStripInputs);
  float sums[kRows] = {};
#pragma unroll 1
  for (unsigned index = warp; index < strips; index += blockDim.x / kWarp) {
    const Strip<F> strip(row, index);
    ptx::AwaitPreviousKernel();
#pragma unroll 1
    for (int r = 0; r < kRows; ++r) {
      float own[kOwnInputs];
      FetchAny(x, tile.Row(r), size_t{index} * kStripInputs + lane * kOwnInputs, own);
      staged[r].Set(lane, own);
    }
    __syncwarp();  // all are written
    // The test also cuts this into short stretches. In one long one, ptxas hoists so many loads
    // that it runs out of registers.
    const auto inputs =
        static_cast<unsigned>(Least(x.cols - size_t{index} * kStripInputs, kStripInputs));
#pragma unroll
    for (unsigned first = 0; first < kStripInputs; first += Inputs::kSpan) {
      if (first >= inputs) break;
      Inputs::Add(strip, staged, first, sums);
    }
    __syncwarp();  // all are read
  }
  ptx::AwaitPreviousKernel();

#pragma unroll
  for (int r = 0; r < kRows; ++r) tile.SumsOf(warp, kWarpBytes)[r][lane] = sums[r];
  tile.Finish(kWarpBytes);
}

template <class F, class Inputs, int kRows>
void QueueRows(const StreamJob& job, const Device& device, cudaStream_t stream) {
  StreamTile<kPanelRows, kRows>::Queue(
      StreamBlocks<F, Inputs, kRows>, job, DivCeil(job.x.cols, kStripInputs),
      kMostWarps<F, Inputs, kRows>, sizeof(Inputs) * kRows, device, stream);
}

template <class F, class Inputs>
void QueueRows(const StreamJob& job, const Device& device, cudaStream_t stream) {
  (job.out.rows == 1 ? QueueRows<F, Inputs, 1> : QueueRows<F, Inputs, kMostRows>)(job, device,
                                                                                  stream);
}

}  // namespace

void QueueStreamBlocks(const StreamJob& job, sluice_precision precision, const Device& device,
                       cudaStream_t stream) {
  scalar::WithGpuFormat(job.layers[0].matrix.dtype, [&](auto format) {
    using F = decltype(format);
    if (precision == SLUICE_PRECISION_FAST) return QueueRows<F, Int8Inputs<F>>(job, device, stream);
    QueueRows<F, FloatInputs<F>>(job, device, stream);
  });
}

}  // namespace sluice::cuda
