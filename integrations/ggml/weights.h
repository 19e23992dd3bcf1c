// The buffers that hold Sluice's share of a model.
//
// They are plain host memory, so that ggml can run on them whatever Sluice declines. Weights in a
// mapped file are packed as they load, and their pages released: the file still backs them if ggml
// ever looks. Any other weights are borrowed. Either way, one copy is resident.
#ifndef SLUICE_INTEGRATIONS_GGML_WEIGHTS_H_
#define SLUICE_INTEGRATIONS_GGML_WEIGHTS_H_

#include <ggml-backend.h>

#include <cstdint>
#include <optional>

#include "sluice/sluice.hpp"

namespace sluice::ggml {

// $SLUICE_BACKEND if that is a CPU's, else the best for this CPU. Throws if it is mistyped.
const char* CpuBackend();

bool HasFormat(ggml_type type);

ggml_backend_buffer_type_t BufferType(ggml_backend_dev_t device);
ggml_backend_buffer_t WrapMemory(ggml_backend_dev_t device, void* data, size_t bytes,
                                 size_t largest_tensor);
bool IsOurs(ggml_backend_buffer_t buffer);

// One matrix of a weight tensor, for the length of a call. `index` counts over its upper
// dimensions.
class Layer {
 public:
  Layer(Context& context, const ggml_tensor& tensor, int64_t index = 0);

  const Weights& operator*() const { return borrowed_ ? *borrowed_ : *packed_; }

 private:
  const Weights* packed_ = nullptr;
  std::optional<Weights> borrowed_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_WEIGHTS_H_
