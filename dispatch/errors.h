// The boundary between the library's exceptions and the C interface's statuses.
#ifndef SLUICE_DISPATCH_ERRORS_H_
#define SLUICE_DISPATCH_ERRORS_H_

#include "backend/failure.h"
#include "sluice/sluice.h"

namespace sluice {

// For a catch block: returns the status for the exception being handled, and sets this thread's
// sluice_last_error. If the thread is being cancelled instead, it lets the unwinding go on.
sluice_status ReportCurrentException(const char* function);

// Runs the body of the entry point named `function`. No C++ exception leaves it. It is not noexcept
// because pthread_cancel and pthread_exit unwind the stack too, and abort if that is stopped.
template <class Body>
sluice_status Guard(const char* function, const Body& body) {
  try {
    body();
    return SLUICE_OK;
  } catch (...) {
    return ReportCurrentException(function);
  }
}

// Runs the checks of one entry of an array. A refusal's message starts by saying which.
template <class Checks>
void CheckEntry(const char* kind, size_t index, const Checks& checks) {
  try {
    checks();
  } catch (const Failure& failure) {
    Fail(failure.status, "%s %zu: %s", kind, index, failure.message);
  }
}

// `pointer`, which the caller knows as `name`, must not be NULL.
template <class T>
T& Require(const char* name, T* pointer) {
  if (pointer == nullptr) Fail(SLUICE_INVALID_ARGUMENT, "%s is NULL", name);
  return *pointer;
}

}  // namespace sluice

#endif  // SLUICE_DISPATCH_ERRORS_H_
