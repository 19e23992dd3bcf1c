// ggml's private header, and the fields and enumerators that only its newer versions have. Each
// helper is a template, so that it names one only where the headers declare it.
#ifndef SLUICE_INTEGRATIONS_GGML_VERSIONS_H_
#define SLUICE_INTEGRATIONS_GGML_VERSIONS_H_

#include <ggml.h>

#include <cstdint>
#include <type_traits>

namespace sluice::ggml {

// get(object) if that compiles, else `absent`.
template <class Result, class Object, class Get>
constexpr Result GetOr(Result absent, Object& object, Get get) {
  if constexpr (std::is_invocable_v<Get, Object&>) {
    return get(object);
  } else {
    return absent;
  }
}

#define SLUICE_FIELD_OR(object, field, absent) \
  ::sluice::ggml::GetOr(absent, object, [](auto& of) -> decltype(+of.field) { return of.field; })

// Defines `int constant`, which is the enumerator, or `absent`.
#define SLUICE_ENUMERATOR_OR(constant, type, enumerator, absent)                     \
  template <class Enum, class = void>                                                \
  inline constexpr int constant##In = absent;                                        \
  template <class Enum>                                                              \
  inline constexpr int constant##In<Enum, std::void_t<decltype(Enum::enumerator)>> = \
      Enum::enumerator;                                                              \
  inline constexpr int constant = constant##In<type>

// Without this flag, every node is computed.
SLUICE_ENUMERATOR_OR(kComputeFlag, ggml_tensor_flag, GGML_TENSOR_FLAG_COMPUTE, 0);
SLUICE_ENUMERATOR_OR(kClampedSwiglu, ggml_glu_op, GGML_GLU_OP_SWIGLU_CLAMP, -1);
// Without these, only f32 inputs satisfy a product that asks for any precision.
SLUICE_ENUMERATOR_OR(kQ8Precision, ggml_prec, GGML_PREC_Q8, INT32_MAX);
SLUICE_ENUMERATOR_OR(kBf16Precision, ggml_prec, GGML_PREC_BF16, INT32_MAX);

}  // namespace sluice::ggml

// A package's public headers may be older than this one, which comes from a source release.
#define GGML_TENSOR_FLAG_COMPUTE ::sluice::ggml::kComputeFlag
#include <ggml-impl.h>
#undef GGML_TENSOR_FLAG_COMPUTE

#endif  // SLUICE_INTEGRATIONS_GGML_VERSIONS_H_
