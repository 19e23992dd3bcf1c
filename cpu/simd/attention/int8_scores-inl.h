// Scores of Q8_0 and Q4_0 keys at fast precision, by the layers' integer dot product. The keys take
// the part of the weights, and q is quantized as a layer's tokens are.

#if defined(SLUICE_CPU_SIMD_ATTENTION_INT8_SCORES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_INT8_SCORES_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_INT8_SCORES_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_INT8_SCORES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/vectors-inl.h"
#include "cpu/simd/blocks/dot-inl.h"
#include "cpu/simd/blocks/formats-inl.h"
#include "cpu/simd/register_tile-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

inline constexpr size_t kQuadsPerBlock = kInt8BlockValues / 4;

// One block of the queries of a panel: Int8Blocks, transposed so that each row is a lane.
struct Int8Panel {
  uint32_t quads[kQuadsPerBlock][kMaxPanelWidth];
  float scales[kMaxPanelWidth];
  uint32_t zero_point_corrections[kMaxPanelWidth];
};

// The functions for one format of keys. A key has `blocks` blocks.
struct Int8Scores {
  void (*quantize)(const float* q, size_t blocks, Int8Block* to);
  // `count` is a multiple of the panel width.
  void (*unpack)(VectorList keys, size_t count, size_t blocks, UnpackedKeys* to);
  // scores[row][kStripKeys], for q[row][block]
  void (*strip)(const Int8Block* q, size_t rows, const UnpackedKeys* keys, size_t blocks,
                float* scores);
  // scores[key][lane], for those keys of a tile
  void (*tile)(const Int8Panel* q, const UnpackedKeys* keys, KeyRange range, size_t blocks,
               float* scores);
};

template <class F>
class Int8ScoresOf {
  using Sum = typename Dot<F>::Sum;
  static constexpr size_t kBytes = BlockOf(F::kDtype).bytes;
  static constexpr size_t kWords = (kBytes - 2 * F::kHalves) / 4;
  static_assert(BlockOf(F::kDtype).values == kInt8BlockValues && F::kHalves == 1 &&
                kWords % 4 == 0);

  static void Quantize(const float* q, size_t blocks, Int8Block* to) {
    for (size_t block = 0; block < blocks; ++block) {
      const Tokens token{reinterpret_cast<std::byte*>(to + block), 0, 0, nullptr};
      Dot<F>::Encode(RowOfWords(q + block * kInt8BlockValues, kInt8BlockValues), token, 0);
    }
  }

  // Packs one vector of keys at a time, as a layer packs borrowed weights, and decodes that.
  static void Unpack(VectorList keys, size_t count, size_t blocks, UnpackedKeys* HWY_RESTRICT to) {
    const DF d;
    const size_t lanes = hn::Lanes(d);
    for (size_t first = 0; first < count; first += lanes) {
      const std::byte* row[kMaxLanes];
      for (size_t i = 0; i < lanes; ++i) row[i] = keys[first + i];
      for (size_t block = 0; block < blocks; ++block) {
        uint16_t halves[kMaxLanes];
        for (size_t i = 0; i < lanes; ++i) {
          std::memcpy(halves + i, row[i] + block * kBytes + F::kHalvesAt, 2);
        }
        HWY_ALIGN uint32_t words[kWords * kMaxPanelWidth];
        HWY_UNROLL(2)
        for (size_t word = 0; word < kWords; word += 4) {
          for (size_t i = 0; i < lanes; i += kTransposedRows) {
            Transpose<AnyWords>(row + i, block * kBytes + F::kWordsAt + 4 * word,
                                reinterpret_cast<float*>(words + word * PanelWidth() + i));
          }
        }
        const BlockView view{words, halves};
        HWY_UNROLL(8)
        for (size_t quad = 0; quad < kQuadsPerBlock; ++quad) {
          hn::StoreU(F::Quad(view, 0, quad), DWords(), to[block].quads[quad] + first);
        }
        hn::StoreU(F::Scale(view, 0), d, to[block].scales + first);
      }
    }
  }

  static HWY_INLINE void AddScaled(Sum sum, VF scale, bool first_block, float* scores) {
    const VF before = first_block ? hn::Zero(DF()) : hn::LoadU(DF(), scores);
    hn::StoreU(hn::MulAdd(Dot<F>::Finish(sum), scale, before), DF(), scores);
  }

  // One block. The tile's rows are heads, and its lanes keys.
  struct KeysInLanes {
    HWY_INLINE Sum Start(size_t row, size_t /*vector*/) const {
      return hn::BitCast(DBits(), hn::Set(DWords(), q[row * blocks].zero_point_correction[0]));
    }
    HWY_INLINE Words Left(size_t row, size_t quad) const {
      uint32_t values;
      std::memcpy(&values, q[row * blocks].values + 4 * quad, sizeof(values));
      return hn::Set(DWords(), values);
    }
    HWY_INLINE Words Right(size_t vector, size_t quad) const {
      return hn::LoadU(DWords(), keys->quads[quad] + Key(vector));
    }
    static HWY_INLINE Sum MulAdd(Words x, Words codes, Sum sum) {
      return Dot<F>::Add(sum, codes, x);
    }
    HWY_INLINE void Finish(size_t row, size_t vector, Sum sum) const {
      const VF scale = hn::Mul(hn::LoadU(DF(), keys->scales + Key(vector)),
                               hn::Set(DF(), q[row * blocks].scale));
      AddScaled(sum, scale, first_block, scores + row * kStripKeys + Key(vector));
    }
    HWY_INLINE size_t Key(size_t vector) const { return first_key + vector * hn::Lanes(DF()); }

    const Int8Block* q;
    size_t blocks;
    const UnpackedKeys* keys;
    size_t first_key;
    bool first_block;
    float* scores;
  };

  template <size_t kRows>
  static HWY_INLINE void StripRows(const Int8Block* q, const UnpackedKeys* keys, size_t blocks,
                                   float* scores) {
    for (size_t key = 0; key < kStripKeys; key += PanelWidth()) {
      for (size_t block = 0; block < blocks; ++block) {
        RegisterTile<kRows, 2>::Run(
            KeysInLanes{q + block, blocks, keys + block, key, block == 0, scores}, kQuadsPerBlock);
      }
    }
  }

  static void Strip(const Int8Block* q, size_t rows, const UnpackedKeys* keys, size_t blocks,
                    float* scores) {
    size_t row = 0;
    for (; row + kSharingHeads <= rows; row += kSharingHeads) {
      StripRows<kSharingHeads>(q + row * blocks, keys, blocks, scores + row * kStripKeys);
    }
    for (; row < rows; ++row)
      StripRows<1>(q + row * blocks, keys, blocks, scores + row * kStripKeys);
  }

  // One block. The tile's rows are keys, and its lanes the rows of a panel.
  struct QueriesInLanes {
    HWY_INLINE Sum Start(size_t /*key*/, size_t vector) const {
      return hn::BitCast(DBits(), hn::LoadU(DWords(), q->zero_point_corrections + Lane(vector)));
    }
    HWY_INLINE Words Left(size_t key, size_t quad) const {
      return hn::Set(DWords(), keys->quads[quad][first_key + key]);
    }
    HWY_INLINE Words Right(size_t vector, size_t quad) const {
      return hn::LoadU(DWords(), q->quads[quad] + Lane(vector));
    }
    static HWY_INLINE Sum MulAdd(Words codes, Words x, Sum sum) {
      return Dot<F>::Add(sum, codes, x);
    }
    HWY_INLINE void Finish(size_t key, size_t vector, Sum sum) const {
      const VF scale = hn::Mul(hn::Set(DF(), keys->scales[first_key + key]),
                               hn::LoadU(DF(), q->scales + Lane(vector)));
      AddScaled(sum, scale, first_block, scores + (first_key + key) * PanelWidth() + Lane(vector));
    }
    static HWY_INLINE size_t Lane(size_t vector) { return vector * hn::Lanes(DF()); }

    const Int8Panel* q;
    const UnpackedKeys* keys;
    size_t first_key;
    bool first_block;
    float* scores;
  };

  static void Tile(const Int8Panel* q, const UnpackedKeys* keys, KeyRange range, size_t blocks,
                   float* scores) {
    // Without a dot product instruction, each step needs registers of its own.
    constexpr size_t kKeys = kVectorRegisters == 32 ? 6 : 3;
    for (size_t key = range.begin; key < range.end; key += kKeys) {
      for (size_t block = 0; block < blocks; ++block) {
        RegisterTile<kKeys, 2>::Run(
            QueriesInLanes{q + block, keys + block, key, block == 0, scores}, kQuadsPerBlock);
      }
    }
  }

 public:
  static constexpr Int8Scores kFunctions = {Quantize, Unpack, Strip, Tile};
};

// Null if this call's scores are computed in f32.
HWY_INLINE const Int8Scores* Int8ScoresFor(const Attention& a) {
  if (a.precision != SLUICE_PRECISION_FAST || a.k.size == 0) return nullptr;
  if (a.k.dtype == SLUICE_Q8_0) return &Int8ScoresOf<ForTarget<formats::Q8_0>>::kFunctions;
  if (a.k.dtype == SLUICE_Q4_0) return &Int8ScoresOf<ForTarget<formats::Q4_0>>::kFunctions;
  return nullptr;
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_INT8_SCORES_INL_H_
