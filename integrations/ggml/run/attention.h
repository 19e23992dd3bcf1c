// ggml's FLASH_ATTN_EXT as calls of sluice_attention.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_ATTENTION_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_ATTENTION_H_

#include <string>

#include "integrations/ggml/host/ggml.h"
#include "integrations/ggml/run/recorder.h"

namespace sluice::ggml {

// Indices into src.
enum AttentionOperand : uint8_t { kQ, kK, kV, kMask, kSinks, kKeys, kOperandCount };

// Indices into op_params. Sluice's f32 sums satisfy any precision, and the last is only a hint.
enum AttentionParameter : uint8_t {
  kScale,
  kMaxBias,
  kSoftcap,
  kAccumulatorPrecision,
  kMostVisibleKeys,
  kParameterCount
};

// Why Sluice must leave this operation to ggml, or an empty string. Reads no tensor's data.
std::string WhyDeclineAttention(const Tensor& op);

// Records an operation that was not declined.
void RecordAttention(Recorder& recorder, const Tensor& op);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_ATTENTION_H_
