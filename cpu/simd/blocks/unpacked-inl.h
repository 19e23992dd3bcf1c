// Block weights decoded to a byte each, in L1. This form is the same for every format, so all
// formats share the kernels that read it, and Unpack is the only part that each has to
// itself.

#if defined(SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/prefetcher-inl.h"
#include "cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// The vectors of outputs in a strip, which is as wide as the int8 register tile.
inline constexpr size_t kStripVectors = kVectorRegisters == 32 ? 4 : 2;
HWY_INLINE size_t StripWidth() { return kStripVectors * hn::Lanes(DF()); }

// One K block of a strip. Each line of this has a word for every output:
//
//   64 lines of quads | up to 16 of scales, one for each run | as many of mins | the block scale
//
// Scales are as Group::Scale gives them.
struct UnpackedStrip {
  static constexpr size_t kScaleLine = kBlockK / 4;
  static constexpr size_t kMinLine = kScaleLine + kBlockK / 16;
  static constexpr size_t kBlockScaleLine = kMinLine + kBlockK / 16;
  static constexpr size_t kLines = kBlockScaleLine + 1;

  HWY_INLINE float* At(size_t line, size_t vector) const {
    return data + line * StripWidth() + vector * hn::Lanes(DF());
  }
  HWY_INLINE Words Quad(size_t quad, size_t vector) const {
    return hn::BitCast(DWords(), hn::Load(DF(), At(quad, vector)));
  }
  HWY_INLINE VF Scale(size_t run, size_t vector) const {
    return hn::Load(DF(), At(kScaleLine + run, vector));
  }
  HWY_INLINE VF Min(size_t run, size_t vector) const {
    return hn::Load(DF(), At(kMinLine + run, vector));
  }
  HWY_INLINE VF BlockScale(size_t vector) const {
    return hn::Load(DF(), At(kBlockScaleLine, vector));
  }

  float* data;
};

static_assert(UnpackedStrip::kLines * kBlockN * sizeof(float) <= sizeof(WeightBuffers::codes));

// The strips in a thread's buffers, from that vector of outputs on.
HWY_INLINE UnpackedStrip VectorOfStrips(const MatmulArgs& args, size_t vector) {
  const size_t strip = vector / kStripVectors;
  return {args.buffers->codes + strip * StripWidth() * UnpackedStrip::kLines +
          vector % kStripVectors * hn::Lanes(DF())};
}

// Each byte less `amount`, modulo 256.
HWY_INLINE Words BytesLess(Words codes, uint8_t amount) {
  return hn::BitCast(DWords(), hn::Sub(hn::BitCast(DBytes(), codes), hn::Set(DBytes(), amount)));
}

// Unpacks that many groups of a chunk into the first vector of `to`, with `subtract` taken from
// every code.
using Unpacker = void(const float* chunk, size_t groups, uint8_t subtract, UnpackedStrip to);

template <class F>
HWY_NOINLINE void Unpack(const float* HWY_RESTRICT words, size_t groups, uint8_t subtract,
                         UnpackedStrip to) {
  const DF d;
  const Chunk<F> chunk(words);
  hn::Store(chunk.BlockScale(), d, to.At(UnpackedStrip::kBlockScaleLine, 0));
  const auto unpack = [&](size_t group) SLUICE_LAMBDA {
    const Group<F> from(chunk, group);
    from.Decode([&](auto... codes) SLUICE_LAMBDA {
      size_t line = group * kGroupQuads;
      (hn::Store(hn::BitCast(d, BytesLess(codes, subtract)), d, to.At(line++, 0)), ...);
    });
    const auto store_run = [&](size_t part) SLUICE_LAMBDA {
      const size_t run = group * Group<F>::kRuns + part;
      hn::Store(from.Scale(part), d, to.At(UnpackedStrip::kScaleLine + run, 0));
      if (F::kHasMin) hn::Store(from.Min(part), d, to.At(UnpackedStrip::kMinLine + run, 0));
    };
    store_run(0);
    if constexpr (Group<F>::kRuns == 2) store_run(1);
  };
  ForEachGroup<F>(groups, unpack, AllGroups());
}

// A format, for the kernels that all formats share.
struct BlockSource {
  // Unpacks the K block at `input` of `vectors` vectors of outputs, from `output` on, into the
  // strips of VectorOfStrips. It takes a Step of the prefetcher for each.
  HWY_NOINLINE void UnpackStrips(const MatmulArgs& args, size_t output, size_t input,
                                 size_t vectors, int subtract, Prefetcher& ahead) const {
    for (size_t vector = 0; vector < vectors; ++vector) {
      ahead.Step();
      const ChunkReader chunks(shape, args, output + vector * hn::Lanes(DF()));
      unpack(chunks.Get(input, Address(args.buffers->transposed)),
             ChunkReader::GroupsFrom(args, input), static_cast<uint8_t>(subtract),
             VectorOfStrips(args, vector));
    }
  }

  ChunkShape shape;
  Unpacker* unpack;
  size_t run;  // inputs that share a scale
  int zero_point;
  bool has_min;
};

template <class F>
inline constexpr BlockSource kSourceOf{ShapeOf<F>(), Unpack<F>, F::kRun, F::kZeroPoint, F::kHasMin};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_UNPACKED_INL_H_
