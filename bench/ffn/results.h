// What a run of the FFN benchmark measured, and its tables and targets in Markdown.
#ifndef SLUICE_BENCH_FFN_RESULTS_H_
#define SLUICE_BENCH_FFN_RESULTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "sluice/sluice.h"

namespace sluice::bench {

enum Entrant {
  kPacked,    // Sluice, at fast precision unless the name says otherwise
  kBorrowed,  // from a mapped file
  kFull,
  kGgml,  // the fastest of repacked and the next two
  kGgmlPlain,
  kGgmlAmx,
  kOneDnn,
  kLimit,      // read bandwidth for one row, else the f32 FMA peak
  kInt8Limit,  // the peak of the int8 dot product, for block formats and more than one row
  kOneThread,  // kPacked on one thread
  kTenfold,    // kPacked on ten times the rows
  kEntrants
};

struct Result {
  sluice_dtype dtype;
  std::string shape;
  int64_t rows;
  // Medians, in 10^9 a second: bytes of weights for one row, else operations. 0 if it did not run.
  double rates[kEntrants] = {};
  double packing = 0;  // GB/s
};

void PrintHeader();
void PrintResult(const Result& result);
// A summary by format, and then the targets, each after a comment that names it.
void PrintSummary(const std::vector<Result>& results);

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_FFN_RESULTS_H_
