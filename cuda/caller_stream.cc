#include "cuda/caller_stream.h"

#include <map>
#include <mutex>

#include "cuda/runtime.h"

namespace sluice::cuda {
namespace {

// Every context's mark, and its device. Never destroyed, as weights may be while the host exits.
struct Marks {
  static Marks& Get() {
    static auto* const marks = new Marks;
    return *marks;
  }

  std::mutex mutex;
  std::map<cudaEvent_t, int> devices;
};

// The capture that `stream` is part of, or 0. None for the legacy stream while a blocking stream is
// being captured: it cannot be used at all then.
std::optional<unsigned long long> CaptureOf(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  const cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, &id);
  if (error == cudaErrorStreamCaptureImplicit) {
    cudaGetLastError();
    return std::nullopt;
  }
  Check(error, "query a stream");
  return status == cudaStreamCaptureStatusNone ? 0 : id;
}

cudaEvent_t CreateEvent() {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return event;
}

}  // namespace

CallerStream::~CallerStream() {
  if (captured_mark_ != nullptr) cudaEventDestroy(captured_mark_);
  if (mark_ == nullptr) return;
  cudaEventSynchronize(mark_);
  const std::lock_guard<std::mutex> lock(Marks::Get().mutex);
  Marks::Get().devices.erase(mark_);
  cudaEventDestroy(mark_);
}

cudaStream_t CallerStream::Get() {
  if (!stream_) Set(nullptr);
  return stream_.value_or(nullptr);
}

void CallerStream::Set(cudaStream_t next) {
  if (stream_ == next) return;
  try {
    Release();
  } catch (...) {
    stream_ = next;  // even if the old one is broken
    throw;
  }
  stream_ = next;
  const std::optional<CaptureId> capture = CaptureOf(next);
  cudaEvent_t before = capture == 0u ? mark_ : capture == capture_ ? captured_mark_ : nullptr;
  if (before == nullptr) return;
  Check(cudaStreamWaitEvent(next, before, 0), "order the new stream after the old");
}

void CallerStream::Release() {
  try {
    Mark();
  } catch (...) {
    stream_.reset();
    throw;
  }
  stream_.reset();
}

void CallerStream::Mark() {
  if (!stream_) return;
  const std::optional<CaptureId> capture = CaptureOf(*stream_);
  if (!capture) return;
  if (*capture != 0) {
    if (captured_mark_ == nullptr) captured_mark_ = CreateEvent();
    capture_ = *capture;
  } else if (mark_ == nullptr) {
    mark_ = CreateEvent();
    const std::lock_guard<std::mutex> lock(Marks::Get().mutex);
    Marks::Get().devices[mark_] = device_;
  }
  Check(cudaEventRecord(*capture != 0 ? captured_mark_ : mark_, *stream_), "mark a stream");
}

void CallerStream::AwaitAll(int device) noexcept {
  const std::lock_guard<std::mutex> lock(Marks::Get().mutex);
  for (const auto& [mark, its_device] : Marks::Get().devices) {
    if (its_device == device) cudaEventSynchronize(mark);
  }
}

}  // namespace sluice::cuda
