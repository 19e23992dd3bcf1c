#include "cuda/weights.h"

#include <algorithm>

#include "backend/buffer.h"
#include "cuda/caller_stream.h"

namespace sluice::cuda {
namespace {

// Kernels cannot reach host memory, so rows on their way between it and panels stop in a buffer on
// the GPU. Calls move(rows of `host`, that buffer, their panels) for a few MiB at a time.
template <class Move>
void ThroughBuffer(const Matrix& host, const Matrix& panels, cudaStream_t stream,
                   const Move& move) {
  constexpr size_t kBufferBytes = size_t{16} << 20;
  const size_t height =
      std::min(host.rows, RoundUp(DivCeil(kBufferBytes, panels.stride), kPanelRows));
  const Memory memory = Allocate(Place::kDevice, height * panels.stride, "packing weights");
  try {
    for (size_t row = 0; row < host.rows; row += height) {
      Matrix buffer = panels.Rows(0, std::min(height, host.rows - row));
      buffer.data = memory.get();
      move(host.Rows(row, buffer.rows), buffer, panels.Row(row));
    }
  } catch (...) {
    cudaStreamSynchronize(stream);
    throw;
  }
  Check(cudaStreamSynchronize(stream), "finish a copy");
}

}  // namespace

GpuWeights::GpuWeights(const char* backend_name, int device_index, const Matrix& source,
                       const sluice_weights_options& options, cudaStream_t stream)
    : Weights(backend_name, device_index, source, options),
      layer_{source},
      precision_(options.precision) {
  if (options.bias != nullptr) {
    bias_ = Allocate(Place::kDevice, SaturatingMulAdd(outputs, sizeof(float)), "the bias");
    layer_.bias = reinterpret_cast<const float*>(bias_.get());
  }
  if (options.storage == SLUICE_PACK) {
    Matrix& packed = layer_.matrix = AlignedLike(source, dtype);
    layer_.in_panels = IsBlockFormat(dtype) && !source.Empty();
    if (layer_.in_panels) packed.stride = source.RowBytes();
    const size_t rows = layer_.in_panels ? RoundUp(outputs, kPanelRows) : outputs;
    copy_ = Allocate(Place::kDevice, SaturatingMulAdd(rows, packed.stride), "packed weights");
    packed.data = copy_.get();
    if (!layer_.in_panels) {
      QueueCopy(source, packed, stream);
    } else if (source.memory == SLUICE_CUDA) {
      QueuePack(source, packed.data, stream);
    } else {
      ThroughBuffer(source, packed, stream,
                    [&](const Matrix& host, const Matrix& buffer, std::byte* panels) {
                      QueueCopy(host, buffer, stream);
                      QueuePack(buffer, panels, stream);
                    });
    }
  }
  const size_t biases = bias_ != nullptr ? outputs : 0;
  CopyNow(RowOfWords(options.bias, biases), RowOfWords(bias_.get(), biases), stream);
}

GpuWeights::~GpuWeights() {
  const DeviceScope scope(device);
  CallerStream::AwaitAll(device);
  copy_.reset();
  bias_.reset();
}

void GpuWeights::Read(const Matrix& out) const {
  const DeviceScope scope(device);
  Check(scope.error(), "select the GPU");
  const cudaStream_t stream = cudaStreamPerThread;
  if (!layer_.in_panels) return CopyNow(layer_.matrix, out, stream);
  ThroughBuffer(out, layer_.matrix, stream,
                [&](const Matrix& host, const Matrix& buffer, std::byte* panels) {
                  QueueUnpack(panels, buffer, stream);
                  QueueCopy(buffer, host, stream);
                });
}

}  // namespace sluice::cuda
