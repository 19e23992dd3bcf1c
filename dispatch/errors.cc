#include "dispatch/errors.h"

#include <cstdio>
#include <exception>
#include <new>

namespace sluice {
namespace {

thread_local char last_error[sizeof(Failure::message) + 64];

sluice_status Report(const char* function, sluice_status status, const char* message) {
  std::snprintf(last_error, sizeof(last_error), "%s: %s", function, message);
  return status;
}

}  // namespace

sluice_status ReportCurrentException(const char* function) {
  // The unwinding of a cancelled thread is not a C++ exception, so it has no exception_ptr.
  if (!std::current_exception()) throw;
  try {
    throw;
  } catch (const Failure& failure) {
    return Report(function, failure.status, failure.message);
  } catch (const std::bad_alloc&) {
    return Report(function, SLUICE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    // This and the next could come at any point, so they take the status of an undefined output.
    return Report(function, SLUICE_DEVICE_ERROR, error.what());
  } catch (...) {
    return Report(function, SLUICE_DEVICE_ERROR, "something threw what is not a std::exception");
  }
}

}  // namespace sluice

const char* sluice_last_error(void) { return sluice::last_error; }
