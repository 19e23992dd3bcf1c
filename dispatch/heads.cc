#include "dispatch/heads.h"

#include <algorithm>
#include <cinttypes>
#include <cstdint>

#include "backend/buffer.h"
#include "dispatch/errors.h"

namespace sluice {
namespace {

// From the first byte to just past the last, or SIZE_MAX. `h` is not empty.
size_t Extent(const Heads& h) {
  return SaturatingMulAdd(h.tokens - 1, h.token_bytes,
                          SaturatingMulAdd(h.heads - 1, h.head_bytes, h.VectorBytes()));
}

// All of its bytes, and any gaps between them, as one row.
Matrix Hull(const Heads& h) { return {h.data, 1, Extent(h) / 2, Extent(h), SLUICE_F16}; }

// Whether test(matrix) holds for any of some matrices that together are exactly `h`.
template <class Test>
bool AnySlice(const Heads& h, const Test& test) {
  const size_t vector = h.VectorBytes();
  const auto slice = [&](std::byte* data, size_t rows, size_t cols, size_t stride) {
    return test(Matrix{data, rows, cols, rows == 1 ? BytesOf(h.dtype, cols) : stride, h.dtype});
  };
  if (h.head_bytes == vector && h.token_bytes >= h.heads * vector) {
    return slice(h.data, h.tokens, h.heads * h.size, h.token_bytes);
  }
  if (h.tokens < h.heads) {
    for (size_t token = 0; token < h.tokens; ++token) {
      if (slice(h.Vector(token, 0), h.heads, h.size, h.head_bytes)) return true;
    }
  } else {
    for (size_t head = 0; head < h.heads; ++head) {
      if (slice(h.Vector(0, head), h.tokens, h.size, h.token_bytes)) return true;
    }
  }
  return false;
}

// `stride` is the field called `field`, and leads from each of `count` vectors to the next.
void CheckStride(const HeadsArgument& h, const char* field, int64_t stride, size_t count,
                 size_t vector_bytes) {
  if (stride < 0 || (stride != 0 && count > 1 && static_cast<size_t>(stride) < vector_bytes)) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has %s %" PRId64 ", but a vector of %zu %s values takes %zu",
         h.name, field, stride, h.size, DtypeName(h.dtype), vector_bytes);
  }
  if (stride % ElementBytes(h.dtype) != 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s has %s %" PRId64 ", which is misaligned; %s needs a multiple of %zu", h.name, field,
         stride, DtypeName(h.dtype), ElementBytes(h.dtype));
  }
}

}  // namespace

HeadsArgument CheckHeads(const char* name, const sluice_heads* heads, Role role) {
  const sluice_heads& given = Require(name, heads);
  CheckDtype(name, given.dtype, role);
  CheckMemory(name, given.memory);
  if (given.tokens < 0 || given.heads < 0 || given.size < 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s has %" PRId64 " tokens and %" PRId64 " heads of size %" PRId64
         "; none may be negative",
         name, given.tokens, given.heads, given.size);
  }
  HeadsArgument h{{nullptr, static_cast<size_t>(given.tokens), static_cast<size_t>(given.heads),
                   static_cast<size_t>(given.size), 0, 0, given.dtype, given.memory},
                  name};
  const BlockSize block = BlockOf(h.dtype);
  if (h.size % block.values != 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has size %zu, but %s needs a multiple of %zu", name, h.size,
         DtypeName(h.dtype), block.values);
  }
  const size_t vector_bytes = SaturatingMulAdd(h.size / block.values, block.bytes);
  if (vector_bytes > PTRDIFF_MAX) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has size %zu, which overflows in bytes", name, h.size);
  }
  CheckStride(h, "head_bytes", given.head_bytes, h.heads, vector_bytes);
  CheckStride(h, "token_bytes", given.token_bytes, h.tokens, vector_bytes);
  if (h.Empty()) return h;

  const size_t head_bytes = given.head_bytes != 0 ? given.head_bytes : vector_bytes;
  if (h.heads > 1) h.head_bytes = head_bytes;
  if (h.tokens > 1) {
    h.token_bytes =
        given.token_bytes != 0 ? given.token_bytes : SaturatingMulAdd(h.heads, head_bytes);
    if (h.token_bytes < vector_bytes)
      CheckStride(h, "head_bytes", given.head_bytes, 2, vector_bytes);
  }
  const auto address = reinterpret_cast<uintptr_t>(given.data);
  if (Extent(h) > PTRDIFF_MAX || Extent(h) > UINTPTR_MAX - address) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has %zu tokens and %zu heads, whose total size overflows",
         name, h.tokens, h.heads);
  }
  if (given.data == nullptr) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has NULL data, but is %zu x %zu x %zu", name, h.tokens,
         h.heads, h.size);
  }
  CheckAligned(name, given.data, h.dtype);
  h.data = static_cast<std::byte*>(given.data);
  return h;
}

void CheckWritable(const HeadsArgument& out) {
  if (out.Empty() || out.tokens == 1 || out.heads == 1) return;
  const size_t one_token = (out.heads - 1) * out.head_bytes + out.VectorBytes();
  const size_t one_head = (out.tokens - 1) * out.token_bytes + out.VectorBytes();
  if (out.token_bytes < one_token && out.head_bytes < one_head) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s overlaps itself: token_bytes is %zu and head_bytes is %zu, but a token spans %zu "
         "bytes and a head %zu",
         out.name, out.token_bytes, out.head_bytes, one_token, one_head);
  }
}

void CheckArray(const char* name, const void* values, size_t count, const Heads& out) {
  const auto address = reinterpret_cast<uintptr_t>(values);
  if (address % 4 != 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is at %p, which is misaligned for 32-bit values", name,
         values);
  }
  if (values == nullptr) return;
  if (count > std::min<size_t>(PTRDIFF_MAX, UINTPTR_MAX - address) / 4) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has %zu values, whose total size overflows", name, count);
  }
  if (Overlap(out, RowOfWords(values, count))) {
    Fail(SLUICE_INVALID_ARGUMENT, "out overlaps %s", name);
  }
}

bool Overlap(const Heads& a, const Matrix& b) {
  if (a.Empty() || !Overlap(Hull(a), b)) return false;
  return AnySlice(a, [&](const Matrix& slice) { return Overlap(slice, b); });
}

bool Overlap(const Heads& a, const Heads& b) {
  if (a.Empty() || b.Empty() || !Overlap(Hull(a), Hull(b))) return false;
  return AnySlice(b, [&](const Matrix& slice) { return Overlap(a, slice); });
}

}  // namespace sluice
