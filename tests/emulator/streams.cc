// Streams, events, graphs and launches. Work runs as late as CUDA allows.

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tests/emulator/state.h"

struct CUgraph_st {
  bool invalidated = false;
  std::vector<std::function<void()>> work;
};

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
  void RunThrough(size_t count) {
    while (finished < count) {
      const std::function<void()> work = std::move(pending.front());
      pending.pop_front();
      ++finished;
      work();
    }
  }
  size_t Queued() const { return finished + pending.size(); }

  int device = sluice::emulator::current_device;
  std::deque<std::function<void()>> pending;
  size_t finished = 0;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  std::shared_ptr<CUstream_st> stream;
  size_t count;
};

namespace sluice::emulator {
namespace {

// By handle and device. The null handle is each device's own stream.
std::map<std::pair<cudaStream_t, int>, std::shared_ptr<CUstream_st>> streams;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
bool launch_failed = false;

// Null unless `handle` is a stream of the current device.
CUstream_st* Find(cudaStream_t handle) {
  const auto found = streams.find({handle, current_device});
  if (found != streams.end()) return found->second.get();
  if (handle != nullptr) return nullptr;
  return (streams[{handle, current_device}] = std::make_shared<CUstream_st>()).get();
}

cudaError_t Wait(CUstream_st* stream) {
  if (stream == nullptr) return Raise(cudaErrorInvalidResourceHandle);
  if (stream->capture != nullptr) {
    stream->capture->invalidated = true;
    return Raise(cudaErrorStreamCaptureUnsupported);
  }
  ++counts.waits;
  stream->RunThrough(stream->Queued());
  return std::exchange(launch_failed, false) ? Raise(cudaErrorLaunchFailure) : cudaSuccess;
}

}  // namespace

bool CaptureForbids() {
  return capture_mode != cudaStreamCaptureModeRelaxed &&
         std::any_of(streams.begin(), streams.end(),
                     [](const auto& entry) { return entry.second->capture != nullptr; });
}

void FinishDevice(int device) {
  ++counts.waits;
  for (const auto& [key, stream] : streams) {
    if (stream->device == device) stream->RunThrough(stream->Queued());
  }
}

cudaError_t Enqueue(cudaStream_t handle, const std::function<void()>& work) {
  const Lock lock;
  CUstream_st* stream = Find(handle);
  if (stream == nullptr) return Raise(cudaErrorInvalidResourceHandle);
  stream->capture != nullptr ? stream->capture->work.push_back(work)
                             : stream->pending.push_back(work);
  const auto busy = std::count_if(streams.begin(), streams.end(),
                                  [](const auto& entry) { return !entry.second->pending.empty(); });
  counts.most_busy_streams = std::max(counts.most_busy_streams, static_cast<int>(busy));
  return cudaSuccess;
}

cudaError_t Launch(unsigned blocks, unsigned threads, cudaStream_t stream,
                   const std::function<void()>& thread) {
  const Lock lock;
  if (const cudaError_t error = FindImage(); error != cudaSuccess) return error;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024 || threads % 32 != 0) {
    return Raise(cudaErrorInvalidConfiguration);
  }
  ++counts.launches;
  if (Due(settings.launches_until_failure)) return Enqueue(stream, [] { launch_failed = true; });
  if (settings.kernels_do_nothing) return cudaSuccess;
  return Enqueue(stream, [=] { RunGrid(blocks, threads, thread); });
}

}  // namespace sluice::emulator

using namespace sluice::emulator;  // NOLINT(google-build-using-namespace)

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const Lock lock;
  const auto created = std::make_shared<CUstream_st>();
  *stream = created.get();
  streams[{*stream, current_device}] = created;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock;
  stream->RunThrough(stream->Queued());
  streams.erase({stream, stream->device});
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock lock;
  return Wait(Find(stream));
}

cudaError_t cudaDeviceSynchronize() {
  const Lock lock;
  cudaError_t error = cudaSuccess;
  for (const auto& [key, stream] : streams) {
    if (stream->device == current_device) error = std::max(error, Wait(stream.get()));
  }
  return error;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  const Lock lock;
  CUstream_st* stream = Find(handle);
  if (stream == nullptr) return Raise(cudaErrorInvalidResourceHandle);
  *event = {stream->shared_from_this(), stream->Queued()};
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  const Lock lock;
  const CUstream_st* stream = Find(handle);
  if (stream != nullptr && (stream->capture != nullptr || event->stream->capture != nullptr)) {
    return Raise(cudaErrorStreamCaptureIsolation);
  }
  return Enqueue(handle, [awaited = *event] { awaited.stream->RunThrough(awaited.count); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id) {
  const Lock lock;
  const CUstream_st* stream = Find(handle);
  if (stream == nullptr) return Raise(cudaErrorInvalidResourceHandle);
  *status =
      stream->capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  *id = reinterpret_cast<uintptr_t>(stream->capture.get());
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Lock lock;
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock lock;
  std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
  if (captured->invalidated) return Raise(cudaErrorStreamCaptureUnsupported);
  *graph = captured.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *runnable = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  return Enqueue(stream, [graph = *runnable] {
    for (const std::function<void()>& work : graph.work) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
