// Holds host/ggml.h to a release's own headers. It only has to compile. With PUBLIC_ONLY, it leaves
// out what needs the private ones, which packages do not install.

#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>
#ifndef PUBLIC_ONLY
#include <ggml-impl.h>
#endif

#include <cstddef>
#include <type_traits>

#include "integrations/ggml/host/ggml.h"

namespace ours = sluice::ggml;

// What a calling convention sees of a type.
template <class T, class = void>
struct Passed {
  using Type = T;
};
template <class T>
struct Passed<T*, std::enable_if_t<!std::is_function_v<T>>> {
  using Type = void*;
};
template <class T>
struct Passed<T, std::enable_if_t<std::is_enum_v<T>>> {
  using Type = std::make_signed_t<std::underlying_type_t<T>>;
};
template <>
struct Passed<ggml_init_params> {
  using Type = ours::ArenaOptions;
};
template <class Result, class... Parameters>
struct Passed<Result (*)(Parameters...)> {
  using Type = typename Passed<Result>::Type (*)(typename Passed<Parameters>::Type...);
};
template <class T, size_t kCount>
struct Passed<T[kCount]> {
  using Type = typename Passed<T>::Type[kCount];
};

template <class Ours, class Theirs>
constexpr bool kAlike = std::is_same_v<typename Passed<Ours>::Type, typename Passed<Theirs>::Type>;

#define FUNCTION(name, ...) static_assert(kAlike<decltype(ours::name), decltype(&::name)>);
SLUICE_GGML_FUNCTIONS(FUNCTION)

#define FIELD_AS(Ours, field, Theirs, their_field)                              \
  static_assert(offsetof(ours::Ours, field) == offsetof(Theirs, their_field) && \
                kAlike<decltype(ours::Ours::field), decltype(Theirs::their_field)>)
#define FIELD(Ours, Theirs, field) FIELD_AS(Ours, field, Theirs, field)

FIELD(Tensor, ggml_tensor, type);
FIELD(Tensor, ggml_tensor, buffer);
FIELD(Tensor, ggml_tensor, ne);
FIELD(Tensor, ggml_tensor, nb);
FIELD(Tensor, ggml_tensor, op);
FIELD(Tensor, ggml_tensor, op_params);
FIELD(Tensor, ggml_tensor, flags);
FIELD(Tensor, ggml_tensor, src);
FIELD(Tensor, ggml_tensor, view_src);
FIELD(Tensor, ggml_tensor, view_offs);
FIELD(Tensor, ggml_tensor, data);

FIELD(CpuPlan, ggml_cplan, n_threads);
FIELD(CpuPlan, ggml_cplan, threadpool);
FIELD(CpuPlan, ggml_cplan, abort_callback);
FIELD(CpuPlan, ggml_cplan, abort_callback_data);

FIELD(ArenaOptions, ggml_init_params, mem_size);
FIELD(ArenaOptions, ggml_init_params, mem_buffer);
FIELD(ArenaOptions, ggml_init_params, no_alloc);
static_assert(sizeof(ours::ArenaOptions) == sizeof(ggml_init_params));

FIELD(Feature, ggml_backend_feature, name);
static_assert(sizeof(ours::Feature) == sizeof(ggml_backend_feature));

static_assert(ours::kTypeI32 == GGML_TYPE_I32 && ours::kTypeI64 == GGML_TYPE_I64 &&
              ours::kAllThreads == GGML_N_TASKS_MAX);
static_assert(ours::kSuccess == GGML_STATUS_SUCCESS && ours::kAborted == GGML_STATUS_ABORTED &&
              ours::kFailed == GGML_STATUS_FAILED);

#ifndef PUBLIC_ONLY
FIELD(Graph, ggml_cgraph, size);
FIELD(Graph, ggml_cgraph, n_nodes);
FIELD(Graph, ggml_cgraph, n_leafs);
FIELD(Graph, ggml_cgraph, nodes);
FIELD(Graph, ggml_cgraph, use_counts);
FIELD_AS(Graph, hash_size, ggml_cgraph, visited_hash_set.size);
FIELD_AS(Graph, hash_used, ggml_cgraph, visited_hash_set.used);
FIELD_AS(Graph, hash_keys, ggml_cgraph, visited_hash_set.keys);
FIELD(Graph, ggml_cgraph, order);
FIELD(Graph, ggml_cgraph, uid);
FIELD(CpuPlan, ggml_cplan, use_ref);
#endif

// Only releases with ggml_prec_set_src have these, and can ask for them.
template <class Precision, class = void>
constexpr bool kSamePrecisions = true;
template <class Precision>
constexpr bool kSamePrecisions<Precision, std::void_t<decltype(Precision::GGML_PREC_Q8)>> =
    (ours::kPrecisionF32 == Precision::GGML_PREC_F32) &&
    (ours::kPrecisionBf16 == Precision::GGML_PREC_BF16) &&
    (ours::kPrecisionQ8 == Precision::GGML_PREC_Q8);
static_assert(kSamePrecisions<ggml_prec>);
