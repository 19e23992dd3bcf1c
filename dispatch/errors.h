// The boundary between the library's exceptions and the C interface's statuses.
#ifndef SLUICE_DISPATCH_ERRORS_H_
#define SLUICE_DISPATCH_ERRORS_H_

#include <new>

#include "backend/failure.h"
#include "sluice/sluice.h"

namespace sluice {

// Sets this thread's sluice_last_error, and returns `status`.
sluice_status Report(const char* function, sluice_status status, const char* message) noexcept;

// Runs the body of the entry point named `function`.
template <class Body>
sluice_status Guard(const char* function, const Body& body) noexcept {
  try {
    body();
    return SLUICE_OK;
  } catch (const Failure& failure) {
    return Report(function, failure.status, failure.message);
  } catch (const std::bad_alloc&) {
    return Report(function, SLUICE_OUT_OF_MEMORY, "out of memory");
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
