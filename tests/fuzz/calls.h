// Turns any bytes into one call of the C interface, valid or subtly not, and judges the outcome.
// The property test feeds it seeded bytes, and tools/fuzz has libFuzzer do so.
#ifndef SLUICE_TESTS_FUZZ_CALLS_H_
#define SLUICE_TESTS_FUZZ_CALLS_H_

#include <cstddef>
#include <cstdint>

#include "sluice/sluice.h"

namespace sluice::test {

// Returns the call's status. Throws std::logic_error if the library broke a promise: that a valid
// call is accurate and writes only its output, and that any other is refused and writes nothing.
sluice_status MakeCall(const uint8_t* bytes, size_t size);

}  // namespace sluice::test

#endif  // SLUICE_TESTS_FUZZ_CALLS_H_
