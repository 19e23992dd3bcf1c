#include "integrations/ggml/messages.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "integrations/ggml/host/system.h"

namespace sluice::ggml {
namespace {

constexpr size_t kMostHeldBytes = 1 << 14;

void Print(const std::string& lines) {
  static std::mutex mutex;
  static std::string& held = *new std::string;  // the program may compute as it exits
  [[maybe_unused]] static const int at_exit = std::atexit(SayWhatIsHeld);
  const std::lock_guard<std::mutex> lock(mutex);
  if (held.size() < kMostHeldBytes) held += lines;
  if (held.empty() || IsSilenced()) return;
  std::fputs(held.c_str(), stderr);
  held.clear();
}

}  // namespace

void Say(const std::string& text) { Print("sluice: " + text + "\n"); }

void SayWhatIsHeld() { Print(""); }

}  // namespace sluice::ggml
