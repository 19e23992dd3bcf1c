// What SLUICE_VERBOSE=1 prints at exit.
#ifndef SLUICE_INTEGRATIONS_GGML_REPORT_H_
#define SLUICE_INTEGRATIONS_GGML_REPORT_H_

#include <ggml.h>

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace sluice::ggml {

class Report {
 public:
  static Report& Get();
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  ~Report();

  // ggml asks about an operation many times, so they are counted by their first operand's name.
  void Decline(const ggml_tensor& op, const std::string& reason);

  const char* backend = nullptr;  // set once the backend is in use
  std::atomic<size_t> operations{0};
  std::atomic<size_t> fused{0};
  std::atomic<size_t> packed_bytes{0};

 private:
  Report();

  bool verbose_;
  std::mutex mutex_;
  std::map<std::string, std::set<std::string>> declined_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_REPORT_H_
