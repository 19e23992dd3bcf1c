#include "dispatch/errors.h"

#include <cstdio>

namespace sluice {
namespace {

thread_local char last_error[sizeof(Failure::message) + 64];

}  // namespace

sluice_status Report(const char* function, sluice_status status, const char* message) noexcept {
  std::snprintf(last_error, sizeof(last_error), "%s: %s", function, message);
  return status;
}

}  // namespace sluice

const char* sluice_last_error(void) { return sluice::last_error; }
