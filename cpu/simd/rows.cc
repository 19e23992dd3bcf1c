// The kernels of cpu/contracts/rows.h.

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/rows.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "cpu/contracts/rows.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/remainders-inl.h"
#include "cpu/simd/shared_kernels.h"
#include "sluice/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

#if SLUICE_SHARES_KERNELS(HWY_AVX3_DL | HWY_AVX3_ZEN4, HWY_AVX3)

extern constexpr RowKernels kRows = N_AVX3::kRows;

#else

namespace {

void AddRows(const float* x, const float* y, float* out, size_t count) {
  ForEachVector(count, [&](size_t i, auto io) SLUICE_LAMBDA {
    io.Store(hn::Add(io.Load(x + i), io.Load(y + i)), out + i);
  });
}

void ScaleRow(const float* x, float factor, float cap, float* out, size_t count) {
  const DF d;
  ForEachVector(count, [&](size_t i, auto io) SLUICE_LAMBDA {
    VF z = hn::Mul(io.Load(x + i), hn::Set(d, factor));
    if (cap != 0) {
      z = hn::Mul(sluice::HWY_NAMESPACE::Tanh(d, hn::Div(z, hn::Set(d, cap))), hn::Set(d, cap));
    }
    io.Store(z, out + i);
  });
}

Moments MomentsOf(const float* x, float centre, size_t count) {
  const DF d;
  const size_t lanes = hn::Lanes(d);
  const VF from = hn::Set(d, centre);
  // Two chains of each, since a multiply-add takes several cycles.
  VF sum = hn::Zero(d), squares = sum, other_sum = sum, other_squares = sum;
  const auto add = [](VF v, VF& to_sum, VF& to_squares) SLUICE_LAMBDA {
    to_sum = hn::Add(to_sum, v);
    to_squares = hn::MulAdd(v, v, to_squares);
  };
  size_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    add(hn::Sub(hn::LoadU(d, x + i), from), sum, squares);
    add(hn::Sub(hn::LoadU(d, x + i + lanes), from), other_sum, other_squares);
  }
  for (; i < count; i += lanes) {
    add(hn::Sub(hn::LoadNOr(from, d, x + i, count - i), from), sum, squares);
  }
  return {hn::ReduceSum(d, hn::Add(sum, other_sum)),
          hn::ReduceSum(d, hn::Add(squares, other_squares))};
}

void Normalise(const float* x, const Normalising& given, float* out, size_t count) {
  const DF d;
  const Normalising how = given;
  ForEachVector(count, [&](size_t i, auto io) SLUICE_LAMBDA {
    VF v = hn::Sub(hn::Sub(io.Load(x + i), hn::Set(d, how.centre)), hn::Set(d, how.correction));
    v = hn::Mul(v, hn::Set(d, how.factor));
    if (how.weight != nullptr) v = hn::Mul(v, io.Load(how.weight + i));
    if (how.bias != nullptr) v = hn::Add(v, io.Load(how.bias + i));
    io.Store(v, out + i);
  });
}

HWY_INLINE void Rotate(VF& a, VF& b, VF cosine, VF sine) {
  const VF first = hn::NegMulAdd(b, sine, hn::Mul(a, cosine));
  b = hn::MulAdd(b, cosine, hn::Mul(a, sine));
  a = first;
}

void RotateHalves(const float* x, const float* cosines, const float* sines, float* out,
                  size_t pairs) {
  ForEachVector(pairs, [&](size_t i, auto io) SLUICE_LAMBDA {
    VF a = io.Load(x + i), b = io.Load(x + pairs + i);
    Rotate(a, b, io.Load(cosines + i), io.Load(sines + i));
    io.Store(a, out + i);
    io.Store(b, out + pairs + i);
  });
}

void RotateNeighbours(const float* x, const float* cosines, const float* sines, float* out,
                      size_t pairs) {
  const DF d;
  const auto rotate = [&](size_t i, auto io, const float* from, float* to) SLUICE_LAMBDA {
    VF a, b;
    hn::LoadInterleaved2(d, from, a, b);
    Rotate(a, b, io.Load(cosines + i), io.Load(sines + i));
    hn::StoreInterleaved2(a, b, d, to);
  };
  size_t i = 0;
  for (; i + hn::Lanes(d) <= pairs; i += hn::Lanes(d)) rotate(i, Whole(), x + 2 * i, out + 2 * i);
  if (i == pairs) return;
  float padded[2 * kMaxLanes] = {};
  std::memcpy(padded, x + 2 * i, 2 * (pairs - i) * sizeof(float));
  rotate(i, Part{pairs - i}, padded, padded);
  std::memcpy(out + 2 * i, padded, 2 * (pairs - i) * sizeof(float));
}

}  // namespace

extern constexpr RowKernels kRows = {AddRows,   ScaleRow,         MomentsOf,
                                     Normalise, RotateNeighbours, RotateHalves};

#endif

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
