// Block weights at full precision: they are unpacked to bytes, decoded to f32 exactly as GGUF
// defines them, and multiplied by f32 tokens. One row decodes them in registers. For more rows,
// each chunk is decoded once into L1, for the float microkernel.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/chunks-inl.h"
#include "cpu/simd/blocks/unpacked-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Decodes a weight by moving its byte to the top of a lane and converting that to f32. This gives
// 2^24 times the byte, so Scale includes 2^-24. That could underflow MXFP4's scale, so
// with kAnyScale the byte is moved back down instead. Every product here is exact in f32, so it
// does not matter whether the multiply-add is fused.
template <bool kAnyScale>
struct Decoder {
  static HWY_INLINE VF Scale(UnpackedStrip strip, size_t run, size_t vector) {
    const VF scale = hn::Mul(strip.BlockScale(vector), strip.Scale(run, vector));
    return kAnyScale ? strip.Scale(run, vector) : hn::Mul(scale, hn::Set(DF(), 0x1p-24f));
  }

  static HWY_INLINE VF Min(const BlockSource& source, UnpackedStrip strip, size_t run,
                           size_t vector) {
    return source.has_min ? strip.Min(run, vector) : hn::Zero(DF());
  }

  // Weight `index`, from 0 to 3, of a quad of signed bytes.
  static HWY_INLINE VF Weight(Words quad, size_t index, VF scale, VF min) {
    return hn::MulSub(kAnyScale ? SignedByte(quad, index) : TopByte(quad, index), scale, min);
  }

 private:
  // 2^24 * SignedByte(words, index). This is one operation cheaper than SignedByte.
  static HWY_INLINE VF TopByte(Words words, size_t index) {
    const DWords d;
    Words top = index == 0 ? hn::ShiftLeft<24>(words) : Moved(words, 8 * index, 24, 0xFF000000);
    if (HWY_TARGET != HWY_SSE2 && (index == 1 || index == 2)) {
      const uint32_t from = static_cast<uint32_t>(index) << 24 | 0x808080;
      top = hn::TableLookupBytesOr0(
          words,
          hn::Dup128VecFromValues(d, from, from + (4 << 24), from + (8 << 24), from + (12 << 24)));
    }
    return hn::ConvertTo(DF(), hn::BitCast(hn::RebindToSigned<DF>(), top));
  }
};

// sums += token * weights, for one token and kPanels panels. It sums in the same order as the float
// microkernel.
template <class Decode, size_t kPanels, class Indices = std::make_index_sequence<2 * kPanels>>
struct DecodingTile;

template <class Decode, size_t kPanels, size_t... kIndex>
struct DecodingTile<Decode, kPanels, std::index_sequence<kIndex...>> {
  static HWY_NOINLINE void Run(const BlockSource& source, const MatmulArgs& args, size_t output) {
    for (size_t input = 0; input < args.inputs; input += kBlockK) {
      Sum(source, args, output, input, ZeroFor<kIndex>()...);
    }
  }

 private:
  template <size_t>
  using Quad = Words;

  static HWY_INLINE void Sum(const BlockSource& source, const MatmulArgs& args, size_t output,
                             size_t input, Accumulator<kIndex>... sum) {
    const size_t runs = ChunkReader::GroupsFrom(args, input) * kInt8BlockValues / source.run;
    Prefetcher ahead = PrefetchNextRows(source.shape, args, output, input, kPanels * PanelWidth());
    ahead.Pace(2 * kPanels + runs * source.run / 4);
    source.UnpackStrips(args, output, input, 2 * kPanels, source.zero_point, ahead);
    UnpackedStrip strip[kPanels];
    for (size_t panel = 0; panel < kPanels; ++panel) strip[panel] = VectorOfStrips(args, 2 * panel);
    Prefetcher rest = ahead;  // a copy whose address is not taken stays in registers
    HWY_UNROLL(1)
    for (size_t run = 0; run < runs; ++run) {
      AddRun(strip, run * source.run / 4, (run + 1) * source.run / 4, args.tokens.FloatAt(0, input),
             rest, sum..., Decode::Scale(strip[kIndex / 2], run, kIndex % 2)...,
             Decode::Min(source, strip[kIndex / 2], run, kIndex % 2)...);
    }
    (AddTo(args.sums + output + kIndex * hn::Lanes(DF()), sum), ...);
  }

  static HWY_INLINE void AddRun(const UnpackedStrip* strip, size_t quad, size_t end, const float* x,
                                Prefetcher& ahead, Accumulator<kIndex>&... sum,
                                Accumulator<kIndex>... scale, Accumulator<kIndex>... min) {
    HWY_UNROLL(1)
    for (; quad < end; ++quad) {
      ahead.Step();
      AddQuad(x + 4 * quad, sum..., strip[kIndex / 2].Quad(quad, kIndex % 2)..., scale..., min...);
    }
  }

  static HWY_INLINE void AddQuad(const float* x, Accumulator<kIndex>&... sum, Quad<kIndex>... quad,
                                 Accumulator<kIndex>... scale, Accumulator<kIndex>... min) {
    HWY_UNROLL(4)
    for (size_t i = 0; i < 4; ++i) {
      const VF input = hn::Set(DF(), x[i]);
      ((sum = hn::MulAdd(input, Decode::Weight(quad, i, scale, min), sum)), ...);
    }
  }
};

template <class Decode>
class FullBlocks {
 public:
  static HWY_NOINLINE void Multiply(const BlockSource& source, const MatmulArgs& args) {
    if (args.rows > 1) return MultiplyManyRows(args, FullBlocks(source));
    // Take two panels at once: one is only two chains of multiply-adds, too few to hide their
    // latency.
    size_t output = 0;
    for (; output + PanelWidth() < args.outputs; output += 2 * PanelWidth()) {
      DecodingTile<Decode, 2>::Run(source, args, output);
    }
    if (output < args.outputs) DecodingTile<Decode, 1>::Run(source, args, output);
  }

  // For MultiplyManyRows.
  HWY_NOINLINE const float* BlockAsF32(const MatmulArgs& args, size_t output, size_t input,
                                       size_t block_k) const {
    const size_t groups = block_k / kInt8BlockValues;
    Prefetcher ahead = PrefetchNextK(source_.shape, args, output, input, PanelWidth());
    ahead.Pace(2 + groups);
    source_.UnpackStrips(args, output, input, 2, source_.zero_point, ahead);
    for (size_t group = 0; group < groups; ++group) {
      ahead.Step();
      DecodeGroup(VectorOfStrips(args, 0), group, args.buffers->unpacked);
    }
    return args.buffers->unpacked;
  }

  // Nothing: BlockAsF32 has prefetched the next weights already.
  static TilePrefetch PrefetchForTile(const MatmulArgs& args, size_t /*output*/, size_t /*input*/,
                                      size_t /*tile*/, size_t /*tiles*/) {
    return {Address(args.buffers), 0};
  }

 private:
  explicit FullBlocks(const BlockSource& source) : source_(source) {}

  HWY_INLINE void DecodeGroup(UnpackedStrip strip, size_t group, float* HWY_RESTRICT to) const {
    constexpr size_t kQuads = kGroupQuads / 2;
    HWY_UNROLL(1)
    for (size_t part = 0; part < 4; ++part) {
      const size_t half = 2 * group + part / 2, vector = part % 2;
      const size_t run = source_.run == kInt8BlockValues ? group : half;
      const VF scale = Decode::Scale(strip, run, vector);
      const VF min = Decode::Min(source_, strip, run, vector);
      for (size_t quad = half * kQuads; quad < (half + 1) * kQuads; ++quad) {
        const Words bytes = strip.Quad(quad, vector);
        for (size_t i = 0; i < 4; ++i) {
          hn::StoreU(Decode::Weight(bytes, i, scale, min), DF(),
                     to + (4 * quad + i) * PanelWidth() + vector * hn::Lanes(DF()));
        }
      }
    }
  }

  const BlockSource& source_;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FULL_INL_H_
