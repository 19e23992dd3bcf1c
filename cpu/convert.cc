// Every conversion passes through f32, a piece of a row at a time.

#include "cpu/convert.h"

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backend/quantizers.h"
#include "cpu/elementwise.h"
#include "cpu/rows/pieces.h"
#include "cpu/scalar_formats.h"

namespace sluice::cpu {
namespace {

template <class F>
struct BlockInMemory {
  using Format = F;

  template <class T>
  uint32_t Unsigned(size_t at, T element) const {
    std::memcpy(&element, bytes + at, sizeof(element));
    return element;
  }
  float Half(size_t at) const { return hwy::F32FromF16Mem(bytes + at); }

  const std::byte* bytes;
};

template <class F>
void Decode(const std::byte* from, size_t count, float* to) {
  constexpr BlockSize kBlock = BlockOf(F::kDtype);
  for (const float* end = to + count; to < end; from += kBlock.bytes) {
    const BlockInMemory<F> block{from};
    for (size_t run = 0; run < kBlock.values / F::kRun; ++run, to += F::kRun) {
      uint8_t codes[F::kRun];
      for (size_t quad = 0; quad < F::kRun / 4; ++quad) {
        const uint32_t four = F::Quad(block, run, quad);
        std::memcpy(codes + 4 * quad, &four, sizeof(four));
      }
      const float scale = scalar::host::ScaleOf(block, run);
      float min = 0;
      if constexpr (F::kHasMin) min = F::Min(block, run);
      for (size_t i = 0; i < F::kRun; ++i) to[i] = scale * (codes[i] - F::kZeroPoint) - min;
    }
  }
}

// E4M3's magnitude has an f16's subnormals, and its bits are 2^-8 of its value there.
void DecodeF8(const std::byte* from, size_t count, float* to) {
  static const auto values = [] {
    std::array<float, 256> all{};
    for (uint32_t i = 0; i < all.size(); ++i) {
      all[i] = i % 128 == 127 ? NAN : 256 * scalar::host::FromHalf(i / 128 << 15 | i % 128 << 7);
    }
    return all;
  }();
  std::transform(from, from + count, to,
                 [](std::byte b) { return values[std::to_integer<size_t>(b)]; });
}

template <class Quantizer>
void Quantize(const float* from, size_t count, uint16_t* to) {
  for (size_t i = 0; i < count; i += kQuantizedValues, to += 1 + Quantizer::kCodeWords) {
    const float scale = Quantizer::Quantize(from + i, to + 1);
    to[0] = hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(scale));
  }
}

// One row of at most kPieceCols.
void ConvertPiece(const Target& target, const Matrix& x, const Matrix& out) {
  if (x.dtype == SLUICE_F32 || out.dtype == SLUICE_F32) return ConvertRow(target, x, out);
  ConvertRow(target, RowOfWords(Floats(target, x).Read(), x.cols), out);
}

}  // namespace

void ConvertRow(const Target& target, const Matrix& x, const Matrix& out) {
  if (IsBlockFormat(x.dtype)) {
    scalar::host::WithFormat(x.dtype, [&](auto f) {
      Decode<decltype(f)>(x.data, x.cols, reinterpret_cast<float*>(out.data));
    });
  } else if (x.dtype == SLUICE_F8_E4M3) {
    DecodeF8(x.data, x.cols, reinterpret_cast<float*>(out.data));
  } else if (IsBlockFormat(out.dtype)) {
    WithQuantizer(out.dtype, [&](auto quantizer) {
      Quantize<decltype(quantizer)>(reinterpret_cast<const float*>(x.data), x.cols,
                                    reinterpret_cast<uint16_t*>(out.data));
    });
  } else if (x.dtype != SLUICE_F32) {
    WidenMap(target, x.dtype)(x, out);
  } else {
    NarrowMap(target, out.dtype)(x, out);
  }
}

void Convert(Queue& queue, const Matrix& x, const RowList& from, const Matrix& out,
             const RowList& to) {
  if (from.count + to.count == 0 && x.rows > 1 && x.Dense() && out.Dense()) {
    return Convert(queue, x.Flat(), from, out.Flat(), to);
  }
  const auto check = [=] {
    from.Check("rows", /*may_skip=*/false);
    to.Check("rows", /*may_skip=*/true);
  };
  const Pieces pieces(from.count != 0 ? out : x);
  queue.ForEach(pieces.count(), pieces.values(), check, [=, &target = queue.target](size_t i) {
    const size_t row = pieces.RowOf(i);
    if (to.count != 0 && to.rows[row] < 0) return;
    ConvertPiece(target, pieces.Of(x, i, from.count != 0 ? from.rows[row] : row),
                 pieces.Of(out, i, to.count != 0 ? to.rows[row] : row));
  });
}

}  // namespace sluice::cpu
