// The stream that a context's calls on CUDA memory go to, and the order among those calls.
#ifndef SLUICE_CUDA_CALLER_STREAM_H_
#define SLUICE_CUDA_CALLER_STREAM_H_

#include <cuda_runtime.h>

#include <optional>

namespace sluice::cuda {

// The device is current in all of these, the destructor included.
class CallerStream {
 public:
  CallerStream(int device, cudaStream_t stream) : device_(device), stream_(stream) {}
  CallerStream(const CallerStream&) = delete;
  CallerStream& operator=(const CallerStream&) = delete;
  // Waits for all that was marked.
  ~CallerStream();

  // After Release, this is the default stream.
  cudaStream_t Get();

  // As sluice_context_set_stream and sluice_context_release_stream.
  void Set(cudaStream_t next);
  void Release();

  // Marks how far the stream has been filled, so that this can be waited for even when the stream
  // no longer exists. Called after queuing anything that uses weights or scratch.
  void Mark();

  // Waits for the marks of every context on that device. Memory that they used is then safe to
  // free. cudaFree does not promise to wait, and cudaDeviceSynchronize would invalidate any graph
  // that the host is capturing, on any thread.
  static void AwaitAll(int device) noexcept;

 private:
  using CaptureId = unsigned long long;

  int device_;
  std::optional<cudaStream_t> stream_;  // none once released
  // Captured work runs when its graph is launched, so it has no order with other work.
  cudaEvent_t mark_ = nullptr;
  cudaEvent_t captured_mark_ = nullptr;
  CaptureId capture_ = 0;  // that captured_mark_ is part of
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_CALLER_STREAM_H_
