// What the benchmarks share. They run on the default context's backend and threads, so
// SLUICE_BACKEND and OMP_NUM_THREADS choose those, for Sluice and for its yardsticks alike.
#ifndef SLUICE_BENCH_BENCH_H_
#define SLUICE_BENCH_BENCH_H_

#include <functional>
#include <map>
#include <string>

#include "sluice/sluice.hpp"

namespace sluice::bench {

Context& AllThreads();
Context& OneThread();

// The Highway target of that backend: its name, less any dot product extension.
std::string TargetUnderTest();
// Whether that target has this name, in any letter case.
bool IsUnderTest(const char* name);

// The counter that every benchmark has, and that targets compare: 10^9 `unit`s a second.
inline constexpr const char* kRate = "rate";
// An activation has one of these too: its worst error.
inline constexpr const char* kUlp = "ULP";
inline constexpr const char* kAbsolute = "absolute";

// Registers a benchmark in which each call of the function that `prepare` returns does `amount` of
// `unit`. `prepare` is not timed, and its result lives for one repetition.
void Add(const std::string& name, double amount, const char* unit,
         const std::function<std::function<void()>()>& prepare,
         const std::map<std::string, double>& other_counters = {});

void AddActivations();
void AddContest();
void AddTinyInputs();

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_BENCH_H_
