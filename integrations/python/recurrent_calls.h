// The native side of sluice/_recurrent.py. Each array has a row for each token, with all its heads.
#ifndef SLUICE_INTEGRATIONS_PYTHON_RECURRENT_CALLS_H_
#define SLUICE_INTEGRATIONS_PYTHON_RECURRENT_CALLS_H_

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "integrations/python/shared_context.h"
#include "integrations/python/views.h"

namespace sluice::python {

// From a tuple of sluice_states' fields, in their order.
class States {
 public:
  explicit States(const nb::tuple& fields)
      : pool_(nb::cast<Output>(fields[0], false)),
        initial_(nb::cast<std::optional<Input>>(fields[1], false)),
        lists_{nb::cast<Columns>(fields[2], false), nb::cast<Columns>(fields[3], false),
               nb::cast<Columns>(fields[4], false)},
        views_{MatrixOf(pool_), initial_ ? MatrixOf(*initial_) : sluice_matrix{}},
        states_{&views_[0],
                initial_ ? &views_[1] : nullptr,
                DataOf(lists_[0]),
                DataOf(lists_[1]),
                DataOf(lists_[2]),
                nb::cast<int32_t>(fields[5]),
                nb::cast<int32_t>(fields[6]),
                nb::cast<int32_t>(fields[7])} {}
  States(const States&) = delete;
  States& operator=(const States&) = delete;
  ~States() = default;

  const sluice_states& get() const { return states_; }

 private:
  Output pool_;
  std::optional<Input> initial_;
  Columns lists_[3];
  sluice_matrix views_[2];
  sluice_states states_;
};

template <class Array>
sluice_heads SplitIntoHeads(const Array& array, int64_t heads) {
  const sluice_matrix m = MatrixOf(array);
  return {m.data,      m.rows, heads,   heads != 0 ? m.cols / heads : 0,
          m.row_bytes, 0,      m.dtype, m.memory};
}

inline void DeltaRule(Context& context, const nb::tuple& fields, float scale, bool normalise,
                      float epsilon, bool tiled, int64_t key_heads, const Input& q, const Input& k,
                      const Input& v, const Input& g, const Input& beta, const Output& out) {
  const States states(fields);
  const sluice_delta_options options{sizeof(options), scale, normalise ? 1 : 0, epsilon,
                                     tiled ? 1 : 0};
  const auto heads = static_cast<int64_t>(beta.shape(1));
  context.Run({}, [&](sluice::Context& c) {
    c.DeltaRule(states.get(), SplitIntoHeads(q, key_heads), SplitIntoHeads(k, key_heads),
                SplitIntoHeads(v, heads), SplitIntoHeads(g, heads), MatrixOf(beta),
                SplitIntoHeads(out, heads), options);
  });
}

inline void SelectiveScan(Context& context, const nb::tuple& fields,
                          const std::optional<Bias>& dt_bias, const std::optional<Bias>& skip,
                          int64_t groups, const Input& x, const Input& dt, const Input& a,
                          const Input& b, const Input& c, const Output& out) {
  const States states(fields);
  const sluice_scan_options options{sizeof(options), DataOf(dt_bias), DataOf(skip)};
  const auto heads = static_cast<int64_t>(dt.shape(1));
  context.Run({}, [&](sluice::Context& on) {
    on.SelectiveScan(states.get(), SplitIntoHeads(x, heads), MatrixOf(dt), MatrixOf(a),
                     SplitIntoHeads(b, groups), SplitIntoHeads(c, groups),
                     SplitIntoHeads(out, heads), options);
  });
}

inline void CausalConv(Context& context, const nb::tuple& fields, const std::optional<Bias>& bias,
                       bool silu, const Input& taps, const Input& x, const Output& out) {
  const States states(fields);
  const sluice_conv_options options{sizeof(options), DataOf(bias), silu ? 1 : 0};
  context.Run({}, [&](sluice::Context& c) {
    c.CausalConv(states.get(), MatrixOf(taps), MatrixOf(x), MatrixOf(out), options);
  });
}

inline void DefineRecurrences(nb::class_<Context>& context) {
  const auto array = [](const char* name) { return nb::arg(name).noconvert(); };
  using nb::arg;
  context
      .def("delta_rule", DeltaRule, arg("states"), arg("scale"), arg("normalise"), arg("epsilon"),
           arg("tiled"), arg("key_heads"), array("q"), array("k"), array("v"), array("g"),
           array("beta"), array("out"))
      .def("selective_scan", SelectiveScan, arg("states"), array("dt_bias").none(),
           array("skip").none(), arg("groups"), array("x"), array("dt"), array("a"), array("b"),
           array("c"), array("out"))
      .def("causal_conv", CausalConv, arg("states"), array("bias").none(), arg("silu"),
           array("taps"), array("x"), array("out"));
}

}  // namespace sluice::python

#endif  // SLUICE_INTEGRATIONS_PYTHON_RECURRENT_CALLS_H_
