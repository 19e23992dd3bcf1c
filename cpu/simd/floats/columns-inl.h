// Floats in Layout::kColumns. Each input's weights already have an output in each lane, but those
// of consecutive inputs are far apart.

#if defined(SLUICE_CPU_SIMD_FLOATS_COLUMNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_FLOATS_COLUMNS_INL_H_
#undef SLUICE_CPU_SIMD_FLOATS_COLUMNS_INL_H_
#else
#define SLUICE_CPU_SIMD_FLOATS_COLUMNS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/register_tile-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class Type>
class FloatColumns {
 public:
  // A few tokens take a slab of inputs across all the call's outputs, so that memory is read in
  // long streams. A K block's chains of multiply-adds wait in L1 from one slab to the next.
  static void MultiplyFew(const MatmulArgs& args) {
    static_assert(kMaxWideRows * kBlockN * sizeof(float) <= sizeof(WeightBuffers::unpacked));
    const size_t floats = args.rows * RoundUp(args.outputs, kBlockN);
    float* chains = args.buffers->unpacked;
    for (size_t block = 0; block < args.inputs; block += kBlockK) {
      std::memset(chains, 0, floats * sizeof(float));
      const size_t end = HWY_MIN(block + kBlockK, args.inputs);
      for (size_t input = block; input < end; input += kSlab) {
        AddSlab(args, input, HWY_MIN(kSlab, end - input), chains);
      }
      for (size_t i = 0; i < floats; i += hn::Lanes(DF())) {
        AddTo(args.sums + i, hn::Load(DF(), chains + i));
      }
    }
  }

  static void MultiplyMany(const MatmulArgs& args) {
    MultiplyManyRows<FloatColumns, typename Type::Widened>(args);
  }

  // For MultiplyManyRows.
  static const float* BlockAsF32(const MatmulArgs& args, size_t output, size_t input,
                                 size_t block_k) {
    float* to = args.buffers->unpacked;
    for (size_t first = 0; first < block_k; first += kSlab) {
      Padded padded;
      const size_t inputs = HWY_MIN(kSlab, block_k - first);
      const Slab slab = SlabAt(args, output, input + first, inputs, padded);
      for (size_t k = 0; k < inputs; ++k, to += PanelWidth()) {
        slab.template PrefetchFrom<PrefetchToL2>(kBlockK * kPerElement * slab.stride, k);
        F32::StorePair(slab.Load(k, 0), slab.Load(k, 1), to);
      }
    }
    return args.buffers->unpacked;
  }

  // Nothing: BlockAsF32 has prefetched the next weights already.
  static TilePrefetch PrefetchForTile(const MatmulArgs& args, size_t /*output*/, size_t /*input*/,
                                      size_t /*tile*/, size_t /*tiles*/) {
    return {Address(args.buffers), 0};
  }

 private:
  using T = typename Type::T;
  static constexpr size_t kPerElement = Type::kInputsPerElement;
  static constexpr size_t kWeightBytes = sizeof(T) / kPerElement;
  static constexpr size_t kSlab = 16 / kPerElement;

  // Some inputs of one panel's outputs.
  struct Slab {
    HWY_INLINE VF Load(size_t k, size_t vector) const {
      const std::byte* from =
          data + k * kPerElement * stride + vector * hn::Lanes(DF()) * kWeightBytes;
      if constexpr (kPerElement == 1) {
        return Type::Load(DF(), reinterpret_cast<const T*>(from));
      } else {
        const hn::RebindToUnsigned<DF> d;
        const auto low =
            hn::LoadU(hn::Rebind<uint16_t, DF>(), reinterpret_cast<const uint16_t*>(from));
        return hn::Or(hn::BitCast(DF(), hn::PromoteTo(d, low)),
                      BF16::Load(DF(), reinterpret_cast<const uint16_t*>(from + stride)));
      }
    }

    // Fetches the lines that lie that many bytes after input k's.
    template <void (*kFetch)(uintptr_t)>
    HWY_INLINE void PrefetchFrom(uintptr_t distance, size_t k) const {
      for (size_t i = k * kPerElement; i < (k + 1) * kPerElement; ++i) {
        for (size_t at = 0; at < PanelWidth() * kWeightBytes; at += kCacheLine) {
          kFetch(Address(data) + i * stride + distance + at);
        }
      }
    }

    const std::byte* data;
    size_t stride;
  };

  using Padded = T[kSlab * 2 * kMaxLanes];

  // The last panel, if it is partial, is read from a copy.
  static HWY_INLINE Slab SlabAt(const MatmulArgs& args, size_t output, size_t input, size_t inputs,
                                Padded& padded) {
    const std::byte* data =
        args.weights + input * kPerElement * args.stride + output * kWeightBytes;
    if (HWY_LIKELY(output + PanelWidth() <= args.outputs)) return {data, args.stride};
    auto* copy = reinterpret_cast<std::byte*>(padded);
    const size_t pitch = PanelWidth() * kWeightBytes;
    std::memset(copy, 0, sizeof(Padded));
    for (size_t i = 0; i < inputs * kPerElement; ++i) {
      std::memcpy(copy + i * pitch, data + i * args.stride, (args.outputs - output) * kWeightBytes);
    }
    return {copy, pitch};
  }

  // For RegisterTile. It prefetches the same outputs of the next slab.
  struct Operands : Type {
    HWY_INLINE VF Left(size_t row, size_t k) const { return hn::Set(DF(), x[row * kBlockK + k]); }
    HWY_INLINE VF Right(size_t vector, size_t k) const { return slab.Load(k, vector); }
    HWY_INLINE void BeforeStep(size_t k) const { slab.template PrefetchFrom<Prefetch>(ahead, k); }
    HWY_INLINE VF Start(size_t row, size_t vector) const { return hn::Load(DF(), At(row, vector)); }
    HWY_INLINE void Finish(size_t row, size_t vector, VF sum) const {
      hn::Store(sum, DF(), At(row, vector));
    }
    HWY_INLINE float* At(size_t row, size_t vector) const {
      return chains + row * kBlockN + vector * hn::Lanes(DF());
    }

    Slab slab;
    uintptr_t ahead;
    const float* x;
    float* chains;
  };

  template <size_t kRows = kTileRows>
  static HWY_INLINE void AddSlab(const MatmulArgs& args, size_t input, size_t inputs, float* chains,
                                 size_t row = 0) {
    for (; args.rows - row >= kRows; row += kRows)
      AddTiles<kRows>(args, row, input, inputs, chains);
    if constexpr (kRows > 1) AddSlab<(kRows > 4 ? 4 : kRows / 2)>(args, input, inputs, chains, row);
  }

  template <size_t kRows>
  static HWY_NOINLINE void AddTiles(const MatmulArgs& args, size_t row, size_t input, size_t inputs,
                                    float* chains) {
    const bool last = input + inputs == args.inputs && args.next_weights != nullptr;
    const size_t slab_bytes = kPerElement * args.stride;
    const uintptr_t ahead =
        last ? Address(args.next_weights) - Address(args.weights) - input * slab_bytes
             : kSlab * slab_bytes;
    for (size_t output = 0; output < args.outputs; output += PanelWidth()) {
      Padded padded;
      const Operands operands{{},
                              SlabAt(args, output, input, inputs, padded),
                              ahead,
                              args.tokens.FloatAt(row, input),
                              chains + (args.SumsAt(row, output) - args.sums)};
      RegisterTile<kRows, 2>::Run(operands, inputs);
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_FLOATS_COLUMNS_INL_H_
