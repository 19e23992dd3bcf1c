// Streams, events, graphs and launches. Work runs as late as CUDA allows.

#include <algorithm>
#include <cfenv>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tests/emulator/state.h"

struct CUgraph_st {
  unsigned long long id;
  bool invalidated = false;
  std::vector<std::function<void()>> work;
};

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
  using Function = std::function<void()>;
  struct Work {
    std::function<void(const Function& previous)> run;
    bool is_kernel;
    bool starts_early;
  };

  void RunThrough(size_t count) {
    std::fenv_t hosts;  // a GPU has its own floating-point modes
    std::fegetenv(&hosts);
    std::fesetenv(FE_DFL_ENV);
    while (finished < count) {
      const Work work = Pop();
      if (work.is_kernel && finished < count && pending.front().starts_early) {
        Pop().run([&] { work.run(nullptr); });
      } else {
        work.run(nullptr);
      }
    }
    std::fesetenv(&hosts);
  }
  Work Pop() {
    Work work = std::move(pending.front());
    pending.pop_front();
    ++finished;
    return work;
  }
  size_t Queued() const { return finished + pending.size(); }

  int device = sluice::emulator::current_device;
  std::deque<Work> pending;
  size_t finished = 0;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  std::shared_ptr<CUstream_st> stream;
  size_t count;
  unsigned long long capture;  // that it was recorded in, or 0
};

namespace sluice::emulator {
namespace {

// By handle and device. The null handle is each device's own stream.
std::map<std::pair<cudaStream_t, int>, std::shared_ptr<CUstream_st>> streams;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
bool launch_failed = false;
// Kept, so that no later stream gets the same handle.
std::map<cudaStream_t, std::shared_ptr<CUstream_st>> destroyed;
// By kernel and device.
std::map<std::pair<const void*, int>, size_t> allowed_shared_bytes;

unsigned long long CaptureOf(const CUstream_st& stream) {
  return stream.capture != nullptr ? stream.capture->id : 0;
}

// Null unless `handle` is a stream of the current device.
CUstream_st* Find(cudaStream_t handle) {
  const auto found = streams.find({handle, current_device});
  if (found != streams.end()) return found->second.get();
  if (destroyed.count(handle) != 0) Misused("a stream was used after it was destroyed");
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

cudaError_t Add(cudaStream_t handle, const CUstream_st::Work& work) {
  const Lock lock;
  CUstream_st* stream = Find(handle);
  if (stream == nullptr) return Raise(cudaErrorInvalidResourceHandle);
  if (stream->capture != nullptr) {
    stream->capture->work.emplace_back([=] { work.run(nullptr); });
  } else {
    stream->pending.push_back(work);
  }
  const auto busy = std::count_if(streams.begin(), streams.end(),
                                  [](const auto& entry) { return !entry.second->pending.empty(); });
  counts.most_busy_streams = std::max(counts.most_busy_streams, static_cast<int>(busy));
  return cudaSuccess;
}

}  // namespace

bool CaptureForbids() {
  return capture_mode != cudaStreamCaptureModeRelaxed &&
         std::any_of(streams.begin(), streams.end(),
                     [](const auto& entry) { return entry.second->capture != nullptr; });
}

cudaError_t Enqueue(cudaStream_t handle, const std::function<void()>& work) {
  return Add(handle, {[=](const auto& /*previous*/) { work(); }, false, false});
}

cudaError_t AllowSharedBytes(Kernel kernel, int bytes) {
  const Lock lock;
  if (bytes > 227 << 10) return Raise(cudaErrorInvalidValue);
  allowed_shared_bytes[{kernel.address, current_device}] = bytes;
  return cudaSuccess;
}

cudaError_t Launch(Kernel kernel, const cudaLaunchConfig_t& config,
                   const std::function<void()>& thread) {
  const Lock lock;
  cudaFuncAttributes attributes;
  if (const cudaError_t error = FindImage(kernel, &attributes); error != cudaSuccess) return error;
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024 || threads % 32 != 0) {
    return Raise(cudaErrorInvalidConfiguration);
  }
  const size_t allowed = allowed_shared_bytes[{kernel.address, current_device}];
  const bool early =
      config.numAttrs != 0 && config.attrs->val.programmaticStreamSerializationAllowed;
  if (config.dynamicSmemBytes > std::max<size_t>(allowed, 48 << 10) ||
      (early && settings.architecture < 90)) {
    return Raise(cudaErrorInvalidValue);
  }
  ++counts.launches;
  if (Due(settings.launches_until_failure)) {
    return Enqueue(config.stream, [] { launch_failed = true; });
  }
  if (settings.kernels_do_nothing) return cudaSuccess;
  return Add(config.stream,
             {[=](const auto& previous) { RunGrid(config, thread, previous); }, true, early});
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
  destroyed[stream] = stream->shared_from_this();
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
  for (const auto& [key, stream] : destroyed) {
    if (stream->device == current_device) stream->RunThrough(stream->Queued());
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
  *event = {stream->shared_from_this(), stream->Queued(), CaptureOf(*stream)};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Lock lock;
  if (event->capture != 0 || CaptureForbids()) Misused("an event was awaited during its capture");
  ++counts.waits;
  if (event->stream != nullptr) event->stream->RunThrough(event->count);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  const Lock lock;
  const CUstream_st* stream = Find(handle);
  if (stream != nullptr && CaptureOf(*stream) != event->capture) {
    return Raise(cudaErrorStreamCaptureIsolation);
  }
  if (event->capture != 0) return cudaSuccess;  // a graph's work runs in the order of its capture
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
  *id = CaptureOf(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Lock lock;
  static unsigned long long captures = 0;
  stream->capture = std::make_unique<CUgraph_st>();
  stream->capture->id = ++captures;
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
