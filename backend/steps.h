// The checked arguments of the small steps between a transformer's layers. The pointers are as in
// sluice.h, and may be null.
#ifndef SLUICE_BACKEND_STEPS_H_
#define SLUICE_BACKEND_STEPS_H_

#include <cstddef>
#include <cstdint>

#include "backend/attention.h"
#include "backend/failure.h"
#include "backend/matrix.h"
#include "sluice/sluice.h"

namespace sluice {

struct Norm {
  bool centred;  // a layer norm
  double epsilon;
  const float* weight;
  const float* bias;
  Matrix x;
  Matrix residual;  // empty for none
  Matrix sum;       // likewise
  Matrix out;
};

// A row of a table for each token. A replay reads it anew.
struct RowList {
  // Fails if an entry is past the table's end, or is negative where it may not be.
  void Check(const char* name, bool may_skip) const {
    for (size_t i = 0; i < count; ++i) {
      if (rows[i] < 0 ? may_skip : static_cast<size_t>(rows[i]) < table_rows) continue;
      Fail(SLUICE_INVALID_ARGUMENT, "%s[%zu] is %d, but there are %zu rows", name, i, rows[i],
           table_rows);
    }
  }

  const int32_t* rows;
  size_t count;  // 0 if there is no list
  size_t table_rows;
};

inline constexpr size_t kMaxRopeSize = 4096;

struct Rope {
  bool halves;
  size_t first;
  Matrix angles;
  Heads x;
  Heads out;
  RowList slots;
};

// The defaults are filled in.
struct TopK {
  sluice_route_options options;
  Matrix logits;
  size_t per_token;
  int32_t* experts;
  float* weights;
};

}  // namespace sluice

#endif  // SLUICE_BACKEND_STEPS_H_
