// A context that Python's threads share, and that survives their forks and the interpreter's exit.
#ifndef SLUICE_INTEGRATIONS_PYTHON_SHARED_CONTEXT_H_
#define SLUICE_INTEGRATIONS_PYTHON_SHARED_CONTEXT_H_

#include <nanobind/nanobind.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

#include "sluice/sluice.hpp"

namespace sluice::python {

// A cudaStream_t, for a call that has CUDA memory.
using Stream = std::optional<uintptr_t>;

// Lets other Python threads run, for its lifetime.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Before Python 3.14, a daemon thread that asks for the GIL while the interpreter exits is ended
  // by unwinding, which aborts at the first noexcept frame. So it waits here for the process to
  // end.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

// Rises in each forked child. The GIL guards it.
inline int forks = 0;

// Python threads that share a context take turns.
class Context {
 public:
  Context(std::string backend, int32_t threads, int32_t offload_mib)
      : backend_(std::move(backend)), threads_(threads), offload_mib_(offload_mib) {}

  const sluice::Context& operator*() const { return shared_->context; }

  // Calls call(context) on that stream, without the GIL, and passes on any new warning.
  template <class Call>
  void Run(Stream stream, const Call& call) {
    if (std::exchange(forks_, forks) != forks) RecoverFromFork();
    Shared& shared = *shared_;
    std::string warning;
    {
      const WithoutGil released;
      const std::lock_guard<std::mutex> lock(shared.mutex);
      const OnStream on(shared.context, stream);
      call(shared.context);
      const char* text = shared.context.warning();
      if (std::exchange(shared.warned, text) != text && text != nullptr) warning = text;
    }
    if (!warning.empty() && PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", warning.c_str()) != 0) {
      throw nanobind::python_error();
    }
  }

 private:
  struct Shared {
    Shared(const std::string& backend, int32_t threads, int32_t offload_mib)
        : context(backend, threads, offload_mib) {}

    std::mutex mutex;
    sluice::Context context;
    const char* warned = nullptr;
  };

  // The caller may destroy its stream after any call, unless that is the default stream.
  struct OnStream {
    OnStream(sluice::Context& context, Stream stream)
        : borrower(stream.value_or(0) != 0 ? context.get() : nullptr) {
      if (stream) context.SetStream(reinterpret_cast<void*>(*stream));  // NOLINT(*-int-to-ptr)
    }
    OnStream(const OnStream&) = delete;
    OnStream& operator=(const OnStream&) = delete;
    ~OnStream() {
      if (borrower != nullptr) sluice_context_release_stream(borrower);
    }

    sluice_context* borrower;
  };

  std::unique_ptr<Shared> Create() const {
    return std::make_unique<Shared>(backend_, threads_, offload_mib_);
  }

  // A thread that was in a call at the fork does not exist here. It will never unlock the mutex,
  // and may have left the context half changed; so both are abandoned.
  void RecoverFromFork() {
    if (shared_->mutex.try_lock()) return shared_->mutex.unlock();
    std::unique_ptr<Shared> fresh = Create();
    std::ignore = std::exchange(shared_, std::move(fresh)).release();
  }

  std::string backend_;
  int32_t threads_;
  int32_t offload_mib_;
  int forks_ = forks;
  std::unique_ptr<Shared> shared_ = Create();
};

}  // namespace sluice::python

#endif  // SLUICE_INTEGRATIONS_PYTHON_SHARED_CONTEXT_H_
