// ggml's operations, known by name: each release numbers them anew.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_OPS_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_OPS_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

// X(enumerator, ggml's name)
#define SLUICE_GGML_OPS(X)      \
  X(kAdd, ADD)                  \
  X(kAddId, ADD_ID)             \
  X(kArange, ARANGE)            \
  X(kArgsort, ARGSORT)          \
  X(kAttention, FLASH_ATTN_EXT) \
  X(kClamp, CLAMP)              \
  X(kConcat, CONCAT)            \
  X(kCont, CONT)                \
  X(kCpy, CPY)                  \
  X(kDeltaNet, GATED_DELTA_NET) \
  X(kDiv, DIV)                  \
  X(kDup, DUP)                  \
  X(kFill, FILL)                \
  X(kGetRows, GET_ROWS)         \
  X(kGlu, GLU)                  \
  X(kMul, MUL)                  \
  X(kMulMat, MUL_MAT)           \
  X(kMulMatId, MUL_MAT_ID)      \
  X(kNone, NONE)                \
  X(kNorm, NORM)                \
  X(kPermute, PERMUTE)          \
  X(kRepeat, REPEAT)            \
  X(kReshape, RESHAPE)          \
  X(kRmsNorm, RMS_NORM)         \
  X(kRope, ROPE)                \
  X(kScale, SCALE)              \
  X(kSetRows, SET_ROWS)         \
  X(kSoftMax, SOFT_MAX)         \
  X(kSqr, SQR)                  \
  X(kSsmConv, SSM_CONV)         \
  X(kSsmScan, SSM_SCAN)         \
  X(kSub, SUB)                  \
  X(kSumRows, SUM_ROWS)         \
  X(kTranspose, TRANSPOSE)      \
  X(kUnary, UNARY)              \
  X(kView, VIEW)

#define SLUICE_ENUMERATOR(enumerator, name) enumerator,
enum class Op : uint8_t { kUnseen, kOther, SLUICE_GGML_OPS(SLUICE_ENUMERATOR) };
#undef SLUICE_ENUMERATOR

// Asks ggml for the name. That is safe only for a number that a real node has, as ggml does not say
// where its table of names ends.
Op OpNamed(int32_t number);

inline Op OpOf(const Tensor& node) {
  static std::array<std::atomic<Op>, 256> seen;
  if (static_cast<size_t>(node.op) >= seen.size()) return OpNamed(node.op);
  Op op = seen[node.op].load(std::memory_order_relaxed);
  if (op == Op::kUnseen) seen[node.op].store(op = OpNamed(node.op), std::memory_order_relaxed);
  return op;
}

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_OPS_H_
