// A stack of gated FFNs, as each library would run it. As in a real model, calls take turns on the
// layers, so that no weight is still in a cache. All layers hold the same values.
#ifndef SLUICE_BENCH_FFN_MODEL_H_
#define SLUICE_BENCH_FFN_MODEL_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "sluice/sluice.hpp"
#include "tests/support/values.h"

namespace sluice::bench {

struct Source {
  test::Values gate, up, down;
  size_t layers;
};

class Model {
 public:
  Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  // Each call of the result writes down(Silu(gate(x)) * up(x)) to `out`, with the next layer.
  virtual std::function<void()> Prepare(const test::Values& x, const test::Values& out) = 0;
};

std::unique_ptr<Model> SluiceModel(const Source& source, Context& context, sluice_storage storage,
                                   sluice_precision precision);

enum class GgmlLayout { kPlain, kRepacked, kAmx };

// These are null where the peer was not found, or lacks the format or that layout for it.
std::unique_ptr<Model> GgmlModel(const Source& source, GgmlLayout layout);
std::unique_ptr<Model> OneDnnModel(const Source& source);

// Its version and the CPU features that it was built for.
std::string DescribeGgml();

}  // namespace sluice::bench

#endif  // SLUICE_BENCH_FFN_MODEL_H_
