// The inputs at which tools/sweep finds each activation's worst errors, with and without FMA.
#ifndef SLUICE_TESTS_WORST_INPUTS_H_
#define SLUICE_TESTS_WORST_INPUTS_H_

namespace sluice::test {

inline constexpr float kWorstInputs[] = {0};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_WORST_INPUTS_H_
