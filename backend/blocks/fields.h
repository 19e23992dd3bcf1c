// The typed fields of which a block is made. A format names each of its fields by deriving a type
// from one of these, and lists them in the order in which GGUF stores them.
#ifndef SLUICE_BACKEND_BLOCKS_FIELDS_H_
#define SLUICE_BACKEND_BLOCKS_FIELDS_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace sluice {

// kCount little-endian unsigned integers of type T.
template <class T, size_t kCount = 1>
struct UnsignedField {
  using Element = T;
  static constexpr size_t kBytes = kCount * sizeof(T);
};

// Bytes that are read four at a time.
template <size_t kCount>
using WordsField = UnsignedField<uint32_t, kCount>;

// One f16, which is read as a float.
struct F16Field : UnsignedField<uint16_t> {};

template <class... Field>
struct FieldList {
  static constexpr size_t kBytes = (Field::kBytes + ...);

  template <class Wanted>
  static constexpr size_t OffsetOf() {
    static_assert((std::is_same_v<Field, Wanted> + ...) == 1, "the block has no such field");
    size_t offset = 0;
    bool found = false;
    ((found = found || std::is_same_v<Field, Wanted>, offset += found ? 0 : Field::kBytes), ...);
    return offset;
  }
};

// The byte at which a field starts in a block of format F.
template <class F, class Field>
inline constexpr size_t kOffsetOf = F::Fields::template OffsetOf<Field>();

}  // namespace sluice

#endif  // SLUICE_BACKEND_BLOCKS_FIELDS_H_
