// How code inside the library refuses a call. The C entry points turn a Failure into a status.
#ifndef SLUICE_BACKEND_FAILURE_H_
#define SLUICE_BACKEND_FAILURE_H_

#include <cstdarg>
#include <cstdio>

#include "sluice/sluice.h"

#ifdef __GNUC__
#define SLUICE_PRINTF_LIKE(format_index) \
  __attribute__((cold, format(printf, format_index, (format_index) + 1)))
#else
#define SLUICE_PRINTF_LIKE(format_index)
#endif

namespace sluice {

// Holds its text inline, so that running out of memory can be reported too.
struct Failure {
  sluice_status status;
  char message[400];
};

[[noreturn]] SLUICE_PRINTF_LIKE(2) inline void Fail(sluice_status status, const char* format, ...) {
  Failure failure{status, {}};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(failure.message, sizeof(failure.message), format, arguments);
  va_end(arguments);
  throw Failure(failure);
}

}  // namespace sluice

#endif  // SLUICE_BACKEND_FAILURE_H_
