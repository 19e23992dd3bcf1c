#include "dispatch/checks.h"

#include <cinttypes>
#include <cstdint>

#include "backend/activation_list.h"
#include "dispatch/errors.h"

namespace sluice {
namespace {

constexpr uint64_t kMaxBytes = PTRDIFF_MAX;

const char* MemoryName(sluice_memory memory) { return memory == SLUICE_HOST ? "host" : "CUDA"; }

// Whether a b + c <= kMaxBytes. Sizes of every day need no division.
bool Fits(uint64_t a, uint64_t b, uint64_t c) {
  if ((a | b | c) < uint64_t{1} << 31) return a * b + c <= kMaxBytes;
  return b <= kMaxBytes && c <= kMaxBytes && (b == 0 || a <= (kMaxBytes - c) / b);
}

}  // namespace

void CheckMemory(const char* name, sluice_memory memory) {
  if (memory != SLUICE_HOST && memory != SLUICE_CUDA) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has memory %d; expected SLUICE_HOST or SLUICE_CUDA", name,
         memory);
  }
}

void CheckAligned(const char* name, const void* data, sluice_dtype dtype) {
  if ((reinterpret_cast<uintptr_t>(data) & (AlignmentOf(dtype) - 1)) != 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s has data at %p, which is misaligned; %s needs a multiple of %zu", name, data,
         DtypeName(dtype), AlignmentOf(dtype));
  }
}

Argument CheckMatrix(const char* name, const sluice_matrix* matrix, Role role) {
  const sluice_matrix& m = Require(name, matrix);
  CheckDtype(name, m.dtype, role);
  CheckMemory(name, m.memory);
  if (m.rows < 0 || m.cols < 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s has %" PRId64 " rows and %" PRId64 " columns; neither may be negative", name, m.rows,
         m.cols);
  }
  const size_t element = AlignmentOf(m.dtype);
  const BlockSize block = BlockOf(m.dtype);
  uint64_t blocks = m.cols;
  if (block.values != 1) {
    if (blocks % block.values != 0) {
      Fail(SLUICE_INVALID_ARGUMENT, "%s has %" PRId64 " columns, but %s needs a multiple of %zu",
           name, m.cols, DtypeName(m.dtype), block.values);
    }
    blocks /= block.values;
  }
  if (!Fits(blocks, block.bytes, 0)) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has %" PRId64 " columns, whose size in bytes overflows", name,
         m.cols);
  }
  const auto dense = static_cast<int64_t>(blocks * block.bytes);
  const int64_t stride = m.row_bytes == 0 ? dense : m.row_bytes;
  if (stride < dense) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s has row_bytes %" PRId64 ", but a row of %" PRId64 " %s columns takes %" PRId64, name,
         stride, m.cols, DtypeName(m.dtype), dense);
  }
  if ((stride & (element - 1)) != 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s has row_bytes %" PRId64 ", which is misaligned; %s needs a multiple of %zu", name,
         stride, DtypeName(m.dtype), element);
  }

  const auto rows = static_cast<size_t>(m.rows);
  const auto cols = static_cast<size_t>(m.cols);
  if (rows == 0 || cols == 0) return {{nullptr, rows, cols, 0, m.dtype, m.memory}, name};

  const auto address = reinterpret_cast<uintptr_t>(m.data);
  if (!Fits(m.rows - 1, stride, dense) || (rows - 1) * stride + dense > UINTPTR_MAX - address) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s has %" PRId64 " rows of %" PRId64 " bytes, whose total size overflows", name, m.rows,
         stride);
  }
  if (m.data == nullptr) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has NULL data, but is %zu x %zu", name, rows, cols);
  }
  CheckAligned(name, m.data, m.dtype);
  auto* data = static_cast<std::byte*>(m.data);
  return {{data, rows, cols, static_cast<size_t>(stride), m.dtype, m.memory}, name};
}

void CheckSameShape(const Argument& in, const Argument& out) {
  if (in.rows != out.rows || in.cols != out.cols) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has shape %zu x %zu, but %s has shape %zu x %zu", in.name,
         in.rows, in.cols, out.name, out.rows, out.cols);
  }
}

void CheckSameMemory(const Argument& a, const Argument& b) {
  if (a.memory != b.memory) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is in %s memory, but %s is in %s memory", a.name,
         MemoryName(a.memory), b.name, MemoryName(b.memory));
  }
}

void CheckElementwise(const Argument& in, const Argument& out) {
  CheckSameShape(in, out);
  if (in.dtype != out.dtype) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has dtype %s, but %s has dtype %s", in.name,
         DtypeName(in.dtype), out.name, DtypeName(out.dtype));
  }
  CheckSameMemory(in, out);
  if (CrossesRows(in, out)) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s partly overlaps %s; it must be exactly %s, or share no element with it", out.name,
         in.name, in.name);
  }
}

void CheckConversion(const Argument& in, const Argument& out) {
  CheckSameMemory(in, out);
  const bool quantizes = IsFloat(in.dtype) && IsWritable(out.dtype);
  if (!IsFloat(out.dtype) && !quantizes) {
    Fail(SLUICE_UNSUPPORTED, "%s has dtype %s, but %s converts only to f32, f16, bf16%s", out.name,
         DtypeName(out.dtype), DtypeName(in.dtype), IsFloat(in.dtype) ? ", Q8_0, Q4_0" : "");
  }
  if (Overlap(in, out)) Fail(SLUICE_INVALID_ARGUMENT, "%s overlaps %s", out.name, in.name);
}

Argument CheckPerRow(const char* name, const int32_t* values, const Argument& out) {
  if (reinterpret_cast<uintptr_t>(values) % alignof(int32_t) != 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is at %p, which is misaligned for int32_t", name,
         static_cast<const void*>(values));
  }
  const Argument column{ColumnOfWords(out.Empty() ? nullptr : values, out.rows), name};
  if (Overlap(column, out)) Fail(SLUICE_INVALID_ARGUMENT, "out overlaps %s", name);
  return column;
}

void CheckUntouched(const char* name, const Weights& weights, const Matrix& out) {
  if (Overlap(weights.borrowed, out) || Overlap(weights.borrowed_bias, out)) {
    Fail(SLUICE_INVALID_ARGUMENT, "out overlaps the memory that %s borrows", name);
  }
}

void CheckNotNegative(const char* a_name, int64_t a, const char* b_name, int64_t b) {
  if (a < 0 || b < 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s is %" PRId64 " and %s is %" PRId64 "; neither may be negative", a_name, a, b_name, b);
  }
}

void CheckActivation(sluice_activation f) {
  if (f < 0 || f >= kActivationCount) {
    Fail(SLUICE_INVALID_ARGUMENT, "f is %d, which is not an activation; expected 0 to %d", f,
         kActivationCount - 1);
  }
}

}  // namespace sluice
