// Every conversion passes through f32, a piece of a row at a time.

#include "cpu/convert.h"

#include <hwy/base.h>

#include <algorithm>
#include <cstring>

#include "backend/quantizers.h"
#include "cpu/elementwise.h"
#include "cpu/scalar_formats.h"

namespace sluice::cpu {
namespace {

// Whole blocks of every format, which stay in L1 as f32.
constexpr size_t kPieceCols = 2048;
// Enough work to repay claiming a task; a call that has only one stays on its thread.
constexpr size_t kTaskValues = size_t{1} << 15;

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

template <class Quantizer>
void Quantize(const float* from, size_t count, uint16_t* to) {
  for (size_t i = 0; i < count; i += kQuantizedValues, to += 1 + Quantizer::kCodeWords) {
    const float scale = Quantizer::Quantize(from + i, to + 1);
    to[0] = hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(scale));
  }
}

// One row of at most kPieceCols.
void ConvertPiece(const Target& target, const Matrix& x, const Matrix& out) {
  alignas(64) float staged[kPieceCols];
  const Matrix floats = x.dtype == SLUICE_F32     ? x
                        : out.dtype == SLUICE_F32 ? out
                                                  : RowOfWords(staged, x.cols);
  auto* values = reinterpret_cast<float*>(floats.data);

  if (IsBlockFormat(x.dtype)) {
    scalar::host::WithFormat(x.dtype, [&](auto f) { Decode<decltype(f)>(x.data, x.cols, values); });
  } else if (floats.data != x.data) {
    WidenMap(target, x.dtype)(x, floats);
  }

  if (IsBlockFormat(out.dtype)) {
    WithQuantizer(out.dtype, [&](auto quantizer) {
      Quantize<decltype(quantizer)>(values, x.cols, reinterpret_cast<uint16_t*>(out.data));
    });
  } else if (floats.data != out.data) {
    NarrowMap(target, out.dtype)(floats, out);
  }
}

}  // namespace

void Convert(const Target& target, const Team& team, const Matrix& x, const Matrix& out) {
  if (x.rows > 1 && x.Dense() && out.Dense()) return Convert(target, team, x.Flat(), out.Flat());
  const size_t across = DivCeil(x.cols, kPieceCols);
  const size_t pieces = x.rows * across;
  const size_t per_task = kTaskValues / std::min(x.cols, kPieceCols);
  team.If(pieces > per_task).Run([&](Worker& worker) {
    worker.Phase(DivCeil(pieces, per_task), [&](size_t task) {
      for (size_t i = task * per_task; i < std::min(pieces, (task + 1) * per_task); ++i) {
        const size_t col = i % across * kPieceCols;
        const auto piece = [&](const Matrix& m) {
          return m.Rows(i / across, 1).Cols(col, std::min(kPieceCols, m.cols - col));
        };
        ConvertPiece(target, piece(x), piece(out));
      }
    });
  });
}

}  // namespace sluice::cpu
