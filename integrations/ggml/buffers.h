// The ggml buffers that hold Sluice's share of a model.
//
// They are plain host memory, so that ggml can run on them whatever Sluice declines. A buffer over
// a mapped file packs its weights as they load, within the policy of memory.h.
#ifndef SLUICE_INTEGRATIONS_GGML_BUFFERS_H_
#define SLUICE_INTEGRATIONS_GGML_BUFFERS_H_

#include <ggml-backend.h>

#include <cstddef>

namespace sluice::ggml {

// ggml's get_buffer_type and buffer_from_host_ptr.
ggml_backend_buffer_type_t BufferType(ggml_backend_dev_t device);
ggml_backend_buffer_t BufferFromHostMemory(ggml_backend_dev_t device, void* data, size_t bytes,
                                           size_t largest_tensor);

bool IsSluiceBuffer(ggml_backend_buffer_t buffer);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_BUFFERS_H_
