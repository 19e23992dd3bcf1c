#include "integrations/ggml/host/ops.h"

#include <string_view>

namespace sluice::ggml {

Op OpNamed(int32_t number) {
  const std::string_view found = ggml_op_name(number);
#define SLUICE_MATCH(enumerator, name) \
  if (found == #name) return Op::enumerator;
  SLUICE_GGML_OPS(SLUICE_MATCH)
#undef SLUICE_MATCH
  return Op::kOther;
}

}  // namespace sluice::ggml
