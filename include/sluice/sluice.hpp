// RAII over sluice.h, for C++17. Failures are thrown as sluice::Error; sluice.h has the contracts.
//
//   sluice::Context context;
//   const sluice::Weights up(context, sluice::View(w, outputs, inputs));
//   context.Linear(up, sluice::View(x, rows, inputs), sluice::View(y, rows, outputs));
#ifndef SLUICE_SLUICE_HPP_
#define SLUICE_SLUICE_HPP_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "sluice/sluice.h"

namespace sluice {
inline namespace hpp {  // keeps these symbols apart from those inside a static libsluice

class Error : public std::runtime_error {
 public:
  Error(sluice_status status, const char* message) : std::runtime_error(message), status_(status) {}
  sluice_status status() const noexcept { return status_; }

 private:
  sluice_status status_;
};

// Throws the last error unless `status` is SLUICE_OK.
inline void Check(sluice_status status) {
  if (status != SLUICE_OK) throw Error(status, sluice_last_error());
}

// The backends that run on this machine, best first.
inline std::vector<std::string> Backends() {
  std::vector<std::string> names(sluice_backend_count());
  for (size_t i = 0; i < names.size(); ++i) names[i] = sluice_backend_name(i);
  return names;
}

// A matrix in host memory, with its arguments in the order of sluice_matrix. Only one that is
// passed as `out` is written to.
inline sluice_matrix View(const void* data, int64_t rows, int64_t cols, int64_t row_bytes,
                          sluice_dtype dtype) {
  return {const_cast<void*>(data), rows, cols, row_bytes, dtype, SLUICE_HOST};
}
inline sluice_matrix View(const float* data, int64_t rows, int64_t cols, int64_t row_bytes = 0) {
  return View(data, rows, cols, row_bytes, SLUICE_F32);
}

// Vectors in host memory, as [token][head] unless the strides say otherwise.
inline sluice_heads HeadsView(const void* data, int64_t tokens, int64_t heads, int64_t size,
                              int64_t token_bytes, int64_t head_bytes, sluice_dtype dtype) {
  return {
      const_cast<void*>(data), tokens, heads, size, token_bytes, head_bytes, dtype, SLUICE_HOST};
}
inline sluice_heads HeadsView(const float* data, int64_t tokens, int64_t heads, int64_t size,
                              int64_t token_bytes = 0, int64_t head_bytes = 0) {
  return HeadsView(data, tokens, heads, size, token_bytes, head_bytes, SLUICE_F32);
}

// As in sluice_gate_options.
struct GateOptions {
  float limit = 0;
  float up_offset = 0;
};

// As in sluice_softmax_options.
struct SoftmaxOptions {
  float scale = 1;
  float softcap = 0;
  const int32_t* begin = nullptr;
  const int32_t* end = nullptr;
};

// As in sluice_attention_options.
struct AttentionOptions {
  float scale = 0;  // 0 for 1 / sqrt(q's size)
  float softcap = 0;
  bool causal = false;
  sluice_precision precision = SLUICE_PRECISION_FULL;
  const int32_t* begin = nullptr;
  const int32_t* end = nullptr;
  const sluice_matrix* mask = nullptr;
  const float* slopes = nullptr;
  const float* sinks = nullptr;
  const int32_t* keys = nullptr;
  int64_t key_count = 0;
};

// As in sluice_weights_options.
struct Arrangement {
  bool transposed = false;
  bool interleaved = false;
};

// As in sluice_norm_options.
struct NormOptions {
  double epsilon = 0;
  const float* weight = nullptr;
  const float* bias = nullptr;
  const sluice_matrix* residual = nullptr;
  const sluice_matrix* sum = nullptr;
};

// One of sluice.h's *_options, with its size set and all defaults.
template <class Options>
Options Defaults() {
  Options options{};
  options.size = sizeof(options);
  return options;
}

// One sequence of Context::AttentionGroup.
struct Sequence {
  sluice_heads q;
  sluice_heads k;
  sluice_heads v;
  sluice_heads out;
  AttentionOptions options = {};
};

// Movable and immutable. Context::Record makes one.
class Recording {
 public:
  const sluice_recording* get() const noexcept { return recording_.get(); }
  int64_t phases() const noexcept { return sluice_recording_phases(get()); }

 private:
  friend class Context;
  struct Destroy {
    void operator()(sluice_recording* recording) const { sluice_recording_destroy(recording); }
  };

  explicit Recording(sluice_recording* made) : recording_(made) {}

  std::unique_ptr<sluice_recording, Destroy> recording_;
};

class Stack;
class Weights;

// Movable. One thread uses it at a time.
class Context {
 public:
  explicit Context(const sluice_context_options& options) {
    sluice_context* created = nullptr;
    Check(sluice_context_create(&options, &created));
    context_.reset(created);
  }
  explicit Context(const std::string& backend = "", int32_t threads = 0, int32_t offload_mib = 0)
      : Context(Options(backend.c_str(), threads, offload_mib)) {}

  sluice_context* get() const noexcept { return context_.get(); }
  const char* backend() const noexcept { return sluice_context_backend(get()); }
  int32_t threads() const noexcept { return sluice_context_threads(get()); }
  // Null if there is none.
  const char* warning() const noexcept { return sluice_context_warning(get()); }

  void Reserve(int64_t rows, int64_t cols) { Check(sluice_context_reserve(get(), rows, cols)); }
  void ReserveAttention(int64_t heads, int64_t size) {
    Check(sluice_context_reserve_attention(get(), heads, size));
  }
  void SetStream(void* stream) { Check(sluice_context_set_stream(get(), stream)); }
  void ReleaseStream() { Check(sluice_context_release_stream(get())); }

  void Activate(sluice_activation f, const sluice_matrix& x, const sluice_matrix& out) {
    Check(sluice_activate(get(), f, &x, &out));
  }

  void Gate(sluice_activation f, const sluice_matrix& gate, const sluice_matrix& up,
            const sluice_matrix& out, GateOptions gating = {}) {
    const sluice_gate_options options = Options(gating);
    Check(sluice_gate(get(), f, &options, &gate, &up, &out));
  }

  void Softmax(const sluice_matrix& x, const sluice_matrix& out, SoftmaxOptions softmax = {}) {
    const sluice_softmax_options options{sizeof(options), softmax.scale, softmax.softcap,
                                         softmax.begin, softmax.end};
    Check(sluice_softmax(get(), &options, &x, &out));
  }

  void Convert(const sluice_matrix& x, const sluice_matrix& out) {
    Check(sluice_convert(get(), &x, &out));
  }

  void Attention(const sluice_heads& q, const sluice_heads& k, const sluice_heads& v,
                 const sluice_heads& out, const AttentionOptions& attention = {}) {
    const sluice_attention_options options = Options(attention);
    Check(sluice_attention(get(), &options, &q, &k, &v, &out));
  }

  void AttentionGroup(const std::vector<Sequence>& sequences) {
    std::vector<sluice_attention_options> options;
    std::vector<const sluice_attention_options*> pointers;
    std::vector<sluice_heads> q, k, v, out;
    options.reserve(sequences.size());
    for (const Sequence& sequence : sequences) {
      pointers.push_back(&options.emplace_back(Options(sequence.options)));
      q.push_back(sequence.q);
      k.push_back(sequence.k);
      v.push_back(sequence.v);
      out.push_back(sequence.out);
    }
    Check(sluice_attention_group(get(), static_cast<int32_t>(sequences.size()), pointers.data(),
                                 q.data(), k.data(), v.data(), out.data()));
  }

  void Gather(const sluice_matrix& table, const int32_t* rows, const sluice_matrix& out) {
    Check(sluice_gather(get(), &table, rows, &out));
  }
  void Scatter(const sluice_matrix& x, const int32_t* rows, const sluice_matrix& table) {
    Check(sluice_scatter(get(), &x, rows, &table));
  }

  void RmsNorm(const sluice_matrix& x, const sluice_matrix& out, const NormOptions& norm = {}) {
    const sluice_norm_options options = Options(norm);
    Check(sluice_rms_norm(get(), &options, &x, &out));
  }
  void LayerNorm(const sluice_matrix& x, const sluice_matrix& out, const NormOptions& norm = {}) {
    const sluice_norm_options options = Options(norm);
    Check(sluice_layer_norm(get(), &options, &x, &out));
  }

  void Add(const sluice_matrix& x, const sluice_matrix& y, const sluice_matrix& out) {
    Check(sluice_add(get(), &x, &y, &out));
  }
  void Scale(const sluice_matrix& x, const sluice_matrix& out, float factor, float softcap = 0) {
    Check(sluice_scale(get(), factor, softcap, &x, &out));
  }

  void RopeAngles(const int32_t* positions, const sluice_matrix& out,
                  const sluice_angle_options& options = Defaults<sluice_angle_options>()) {
    Check(sluice_rope_angles(get(), &options, positions, &out));
  }
  void Rope(const sluice_matrix& angles, const sluice_heads& x, const sluice_heads& out,
            const sluice_rope_options& options = Defaults<sluice_rope_options>()) {
    Check(sluice_rope(get(), &options, &angles, &x, &out));
  }

  void Route(const sluice_matrix& logits, int64_t per_token, int32_t* experts, float* weights,
             const sluice_route_options& options = Defaults<sluice_route_options>()) {
    Check(sluice_route(get(), &options, &logits, per_token, experts, weights));
  }

  void DeltaRule(const sluice_states& states, const sluice_heads& q, const sluice_heads& k,
                 const sluice_heads& v, const sluice_heads& g, const sluice_matrix& beta,
                 const sluice_heads& out,
                 const sluice_delta_options& options = Defaults<sluice_delta_options>()) {
    Check(sluice_delta_rule(get(), &options, &states, &q, &k, &v, &g, &beta, &out));
  }

  void SelectiveScan(const sluice_states& states, const sluice_heads& x, const sluice_matrix& dt,
                     const sluice_matrix& a, const sluice_heads& b, const sluice_heads& c,
                     const sluice_heads& out,
                     const sluice_scan_options& options = Defaults<sluice_scan_options>()) {
    Check(sluice_selective_scan(get(), &options, &states, &x, &dt, &a, &b, &c, &out));
  }

  void CausalConv(const sluice_states& states, const sluice_matrix& taps, const sluice_matrix& x,
                  const sluice_matrix& out,
                  const sluice_conv_options& options = Defaults<sluice_conv_options>()) {
    Check(sluice_causal_conv(get(), &options, &states, &taps, &x, &out));
  }

  void RunTasks(int32_t count, sluice_task task, void* data) {
    Check(sluice_run_tasks(get(), count, task, data));
  }

  // Records what calls() asks of this context. If that throws, the recording is dropped.
  template <class Calls>
  Recording Record(const Calls& calls) {
    Check(sluice_record_begin(get()));
    try {
      calls();
    } catch (...) {
      sluice_record_end(get(), nullptr);
      throw;
    }
    sluice_recording* made = nullptr;
    Check(sluice_record_end(get(), &made));
    return Recording(made);
  }
  void Replay(const Recording& recording) { Check(sluice_replay(get(), recording.get())); }

  void Linear(const Weights& weights, const sluice_matrix& x, const sluice_matrix& out);

  // `gate` is null for an ungated FFN.
  void Ffn(sluice_activation f, const Weights* gate, const Weights& up, const Weights& down,
           const sluice_matrix& x, const sluice_matrix& out, GateOptions gating = {});

  // outs[i] = linear(*weights[i], x). Neither form allocates.
  void LinearGroup(std::initializer_list<const Weights*> weights, const sluice_matrix& x,
                   std::initializer_list<sluice_matrix> outs);
  void LinearGroup(const Weights* const* weights, int32_t count, const sluice_matrix& x,
                   const sluice_matrix* outs);

  // Expert() makes the entries of `experts`.
  void Experts(sluice_activation f, const sluice_expert* experts, int32_t count,
               const sluice_routing& routing, const sluice_matrix& x, const sluice_matrix& out,
               GateOptions gating = {}) {
    const sluice_gate_options options = Options(gating);
    Check(sluice_experts(get(), f, &options, experts, count, &routing, &x, &out));
  }
  void Experts(sluice_activation f, const std::vector<sluice_expert>& experts,
               const sluice_routing& routing, const sluice_matrix& x, const sluice_matrix& out,
               GateOptions gating = {}) {
    Experts(f, experts.data(), static_cast<int32_t>(experts.size()), routing, x, out, gating);
  }

  // Expert i is matrix i of each stack. `gate` is null for ungated experts.
  void Experts(sluice_activation f, const Stack* gate, const Stack& up, const Stack& down,
               const sluice_routing& routing, const sluice_matrix& x, const sluice_matrix& out,
               GateOptions gating = {});

  // Experts that are each one linear layer.
  void Linear(const Stack& stack, const sluice_routing& routing, const sluice_matrix& x,
              const sluice_matrix& out);

  // A product for each head.
  void Linear(const Stack& stack, const sluice_heads& x, const sluice_heads& out);

 private:
  struct Destroy {
    void operator()(sluice_context* context) const { sluice_context_destroy(context); }
  };

  static sluice_context_options Options(const char* backend, int32_t threads, int32_t offload_mib) {
    sluice_context_options options{};
    options.size = sizeof(options);
    options.backend = backend;
    options.threads = threads;
    options.offload_mib = offload_mib;
    return options;
  }
  static sluice_attention_options Options(const AttentionOptions& attention) {
    const sluice_attention_options options{
        sizeof(options),     attention.scale, attention.softcap, attention.causal ? 1 : 0,
        attention.precision, attention.begin, attention.end,     attention.mask,
        attention.slopes,    attention.sinks, attention.keys,    attention.key_count};
    return options;
  }
  static sluice_norm_options Options(const NormOptions& norm) {
    return {
        sizeof(sluice_norm_options), norm.weight, norm.bias, norm.residual, norm.sum, norm.epsilon};
  }
  static sluice_gate_options Options(GateOptions gating) {
    return {sizeof(sluice_gate_options), gating.limit, gating.up_offset};
  }

  std::unique_ptr<sluice_context, Destroy> context_;
};

// Movable and immutable. It may outlive its context, and serve many at once.
class Weights {
 public:
  Weights(Context& context, const sluice_matrix& matrix, const float* bias = nullptr,
          sluice_storage storage = SLUICE_PACK, sluice_precision precision = SLUICE_PRECISION_FULL,
          Arrangement arrangement = {})
      : Weights(context, matrix,
                sluice_weights_options{sizeof(sluice_weights_options), bias, storage, precision,
                                       arrangement.transposed, arrangement.interleaved, nullptr}) {}
  // Only for that exact type, so that {} still means no bias.
  template <class Options,
            class = std::enable_if_t<std::is_same_v<Options, sluice_weights_options>>>
  Weights(Context& context, const sluice_matrix& matrix, const Options& options) {
    sluice_weights* created = nullptr;
    Check(sluice_weights_create(context.get(), &matrix, &options, &created));
    weights_.reset(created);
  }

  const sluice_weights* get() const noexcept { return weights_.get(); }
  const char* backend() const noexcept { return sluice_weights_backend(get()); }

  void Read(const sluice_matrix& out) const { Check(sluice_weights_read(get(), &out)); }

  // Some of the outputs, in the same storage. A null `bias` keeps this layer's.
  Weights Slice(int64_t first, int64_t outputs, const float* bias = nullptr) const {
    sluice_weights* created = nullptr;
    Check(sluice_weights_slice(get(), first, outputs, bias, &created));
    return Weights(created);
  }

 private:
  struct Destroy {
    void operator()(sluice_weights* weights) const { sluice_weights_destroy(weights); }
  };

  explicit Weights(sluice_weights* created) : weights_(created) {}

  std::unique_ptr<sluice_weights, Destroy> weights_;
};

// Movable and immutable, as Weights are.
class Stack {
 public:
  Stack(Context& context, const sluice_matrix& first, int32_t count, int64_t matrix_bytes = 0,
        const sluice_matrix* biases = nullptr, sluice_storage storage = SLUICE_PACK,
        sluice_precision precision = SLUICE_PRECISION_FULL, Arrangement arrangement = {}) {
    const sluice_stack_options options{
        sizeof(options),        biases, storage, precision, arrangement.transposed,
        arrangement.interleaved};
    sluice_stack* created = nullptr;
    Check(sluice_stack_create(context.get(), &first, count, matrix_bytes, &options, &created));
    stack_.reset(created);
  }

  const sluice_stack* get() const noexcept { return stack_.get(); }

  void Read(int32_t index, const sluice_matrix& out) const {
    Check(sluice_stack_read(get(), index, &out));
  }

 private:
  struct Destroy {
    void operator()(sluice_stack* stack) const { sluice_stack_destroy(stack); }
  };

  std::unique_ptr<sluice_stack, Destroy> stack_;
};

inline void Context::Linear(const Stack& stack, const sluice_heads& x, const sluice_heads& out) {
  Check(sluice_stack_linear(get(), stack.get(), &x, &out));
}

inline void Context::Linear(const Stack& stack, const sluice_routing& routing,
                            const sluice_matrix& x, const sluice_matrix& out) {
  Check(sluice_stack_experts(get(), SLUICE_RELU, nullptr, nullptr, nullptr, stack.get(), &routing,
                             &x, &out));
}

inline void Context::Experts(sluice_activation f, const Stack* gate, const Stack& up,
                             const Stack& down, const sluice_routing& routing,
                             const sluice_matrix& x, const sluice_matrix& out, GateOptions gating) {
  if (gate != nullptr && gate->get() == nullptr) {
    throw Error(SLUICE_INVALID_ARGUMENT, "sluice_stack_experts: gate has been moved from");
  }
  const sluice_gate_options options = Options(gating);
  Check(sluice_stack_experts(get(), f, &options, gate != nullptr ? gate->get() : nullptr, up.get(),
                             down.get(), &routing, &x, &out));
}

inline void Context::Linear(const Weights& weights, const sluice_matrix& x,
                            const sluice_matrix& out) {
  Check(sluice_linear(get(), weights.get(), &x, &out));
}

inline void Context::Ffn(sluice_activation f, const Weights* gate, const Weights& up,
                         const Weights& down, const sluice_matrix& x, const sluice_matrix& out,
                         GateOptions gating) {
  // The C interface would take that for an ungated FFN.
  if (gate != nullptr && gate->get() == nullptr) {
    throw Error(SLUICE_INVALID_ARGUMENT, "sluice_ffn: gate has been moved from");
  }
  const sluice_gate_options options = Options(gating);
  Check(sluice_ffn(get(), f, &options, gate != nullptr ? gate->get() : nullptr, up.get(),
                   down.get(), &x, &out));
}

inline void Context::LinearGroup(std::initializer_list<const Weights*> weights,
                                 const sluice_matrix& x,
                                 std::initializer_list<sluice_matrix> outs) {
  if (weights.size() != outs.size()) {
    throw Error(SLUICE_INVALID_ARGUMENT, "sluice_linear_group: weights and outs differ in length");
  }
  LinearGroup(weights.begin(), static_cast<int32_t>(weights.size()), x, outs.begin());
}

inline void Context::LinearGroup(const Weights* const* weights, int32_t count,
                                 const sluice_matrix& x, const sluice_matrix* outs) {
  constexpr int32_t kMaxCount = 64;  // the C function refuses more before it reads any
  const sluice_weights* handles[kMaxCount] = {};
  for (int32_t i = 0; weights != nullptr && i < count && i < kMaxCount; ++i) {
    if (weights[i] != nullptr) handles[i] = weights[i]->get();
  }
  Check(sluice_linear_group(get(), handles, count, &x, outs));
}

// An entry for Context::Experts, which does not own its weights. `gate` is null for an ungated FFN.
inline sluice_expert Expert(const Weights* gate, const Weights& up, const Weights& down) {
  if (gate != nullptr && gate->get() == nullptr) {
    throw Error(SLUICE_INVALID_ARGUMENT, "sluice_experts: gate has been moved from");
  }
  return {gate != nullptr ? gate->get() : nullptr, up.get(), down.get()};
}

}  // namespace hpp
}  // namespace sluice

#endif  // SLUICE_SLUICE_HPP_
