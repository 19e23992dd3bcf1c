// What the tests of the library as a guest in another program's process share.
#ifndef SLUICE_TESTS_HOST_FIXTURE_H_
#define SLUICE_TESTS_HOST_FIXTURE_H_

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <thread>

#include "tests/layer_fixture.h"
#include "tests/support/system.h"

namespace sluice::test {

// How many threads call() starts and leaves running. Threads that end meanwhile hide none.
inline int ThreadsStartedBy(const std::function<void()>& call) {
  const std::set<uint64_t> before = ThreadsInProcess();
  call();
  int started = 0;
  for (const uint64_t thread : ThreadsInProcess()) started += before.count(thread) == 0;
  return started;
}

// While this exists, another thread is in the middle of a call on a default context. One page of
// that call's input is unreadable, and the handler of the fault waits for the destructor.
class PausedCall {
 public:
  explicit PausedCall(const std::string& backend) {
    paused_ = released_ = false;
    Protect(Page(), PageBytes(), false);
    thread_ = std::thread([this, backend] { Context(backend).Activate(SLUICE_TANH, x_, x_); });
    while (!paused_) std::this_thread::yield();
  }

  ~PausedCall() {
    Protect(Page(), PageBytes(), true);
    released_ = true;
    thread_.join();
  }

 private:
  static void Pause() {
    paused_ = true;
    while (!released_) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  void* Page() const {
    uint8_t* middle = x_.Row(x_.rows() / 2);
    return middle - reinterpret_cast<uintptr_t>(middle) % PageBytes();
  }

  static inline std::atomic<bool> paused_, released_;
  const Values x_{SLUICE_F32, 1024, 1024};
  const std::shared_ptr<void> handler_ = OnFault(Pause);
  std::thread thread_;
};

// A layer large enough to go to several threads.
class HostFixture : public OnEveryBackend {
 protected:
  Values Run(Context& on) const {
    Values out(SLUICE_F32, 64, 512);
    on.Linear(weights_, x_, out);
    return out;
  }

 private:
  const Values x_ = Values::Gaussian(random, SLUICE_F32, 64, 512);
  const Weights weights_ = Layer(random, SLUICE_F32, 512, 512).Load(context);
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_HOST_FIXTURE_H_
