// ggml's FLASH_ATTN_EXT as calls of sluice_attention.
#ifndef SLUICE_INTEGRATIONS_GGML_ATTENTION_H_
#define SLUICE_INTEGRATIONS_GGML_ATTENTION_H_

#include <ggml.h>

#include <string>

#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Why Sluice must leave this operation to ggml, or an empty string. Reads no tensor's data.
std::string WhyDeclineAttention(const ggml_tensor& op);

// Runs an operation that was not declined, and counts it in the Report. Throws Error if the library
// refuses.
void RunAttention(Context& context, const ggml_tensor& op);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_ATTENTION_H_
