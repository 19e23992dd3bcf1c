#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

#include "bench/ffn/model.h"

namespace sluice::bench {
namespace {

using test::Values;

// All layers in a file, mapped as llama.cpp maps a model.
std::shared_ptr<char> MapLayers(const Source& source) {
  std::FILE* file = std::tmpfile();
  if (file == nullptr) throw std::runtime_error("cannot make a temporary file");
  for (size_t layer = 0; layer < source.layers; ++layer) {
    for (const Values* matrix : {&source.gate, &source.up, &source.down}) {
      std::fwrite(matrix->Row(0), matrix->RowBytes(), matrix->rows(), file);
    }
  }
  return test::MapAndClose(file);
}

class OnSluice final : public Model {
 public:
  OnSluice(const Source& source, Context& context, sluice_storage storage,
           sluice_precision precision)
      : context_(context), file_(storage == SLUICE_BORROW ? MapLayers(source) : nullptr) {
    size_t offset = 0;
    for (size_t layer = 0; layer < source.layers; ++layer) {
      for (const Values* values : {&source.gate, &source.up, &source.down}) {
        sluice_matrix matrix = *values;
        if (file_ != nullptr) matrix.data = file_.get() + offset;
        offset += values->rows() * values->RowBytes();
        weights_.emplace_back(context, matrix, nullptr, storage, precision);
      }
    }
  }

  std::function<void()> Prepare(const Values& x, const Values& out) override {
    return [this, &x, &out] {
      context_.Ffn(SLUICE_SILU, &weights_[next_], weights_[next_ + 1], weights_[next_ + 2], x, out);
      next_ = (next_ + 3) % weights_.size();
    };
  }

 private:
  Context& context_;
  std::shared_ptr<char> file_;
  std::vector<Weights> weights_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<Model> SluiceModel(const Source& source, Context& context, sluice_storage storage,
                                   sluice_precision precision) {
  return std::make_unique<OnSluice>(source, context, storage, precision);
}

}  // namespace sluice::bench
