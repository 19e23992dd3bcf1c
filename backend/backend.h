// What a backend gives the dispatcher. Arguments have passed every check by the time they get here,
// and outputs are not empty. A backend fails only for want of a resource or a feature.
#ifndef SLUICE_BACKEND_BACKEND_H_
#define SLUICE_BACKEND_BACKEND_H_

#include <cstddef>
#include <limits>
#include <memory>

#include "backend/attention.h"
#include "backend/failure.h"
#include "backend/matrix.h"
#include "backend/softmax.h"
#include "sluice/sluice.h"

namespace sluice {

// sluice_gate_options, with defaults that change no bit of `gate` or `up`.
struct Gating {
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = -0.0f;  // adding +0 would turn -0 into +0

  bool Plain() const { return limit == std::numeric_limits<float>::infinity() && up_offset == 0; }
};

inline constexpr int kOnCpu = -1;

// One layer's matrix and bias. Immutable, and independent of the Backend object that made it.
class Weights {
 public:
  Weights(const char* backend_name, int device_index, const Matrix& matrix,
          const sluice_weights_options& options)
      : backend(backend_name),
        device(device_index),
        transposed(options.transposed != 0),
        interleaved(options.interleaved != 0),
        outputs(transposed ? matrix.cols : matrix.rows),
        inputs(transposed ? matrix.rows : matrix.cols),
        dtype(matrix.dtype),
        borrowed(options.storage == SLUICE_BORROW ? matrix : Matrix{}),
        borrowed_bias(options.borrowed_bias != nullptr ? RowOfWords(options.borrowed_bias, outputs)
                                                       : Matrix{}) {}
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;
  virtual ~Weights() = default;

  // Writes the original matrix to host memory.
  virtual void Read(const Matrix& out) const = 0;

  // The width of the hidden vector, where this is an FFN's up.
  size_t hidden() const { return interleaved ? outputs / 2 : outputs; }

  const char* const backend;  // points into the backend list
  const int device;           // a CUDA device, or kOnCpu
  const bool transposed;      // the original matrix is [inputs, outputs]
  const bool interleaved;     // as an FFN's gate and up, its even outputs are gate's
  const size_t outputs;
  const size_t inputs;
  const sluice_dtype dtype;
  const Matrix borrowed;  // the caller's memory; empty if packed
  const Matrix borrowed_bias;
};

// An FFN, or with only `down`, a linear layer.
struct Ffn {
  static Ffn Linear(const Weights& weights) { return {{}, {}, nullptr, nullptr, &weights}; }

  sluice_activation f;
  Gating gating;
  const Weights* gate;  // null if ungated; the same as `up` if that is interleaved
  const Weights* up;
  const Weights* down;
};

// An instruction set or a device, with the threads and scratch memory of one context.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual const char* Name() const = 0;
  // As sluice_context_warning.
  virtual const char* Warning() const = 0;
  // As sluice_context_reserve.
  virtual void Reserve(size_t rows, size_t cols) = 0;

  virtual void Activate(sluice_activation f, const Matrix& x, const Matrix& out) = 0;
  virtual void Gate(sluice_activation f, const Gating& gating, const Matrix& gate, const Matrix& up,
                    const Matrix& out) = 0;
  virtual void RunSoftmax(const Softmax& softmax, const Matrix& x, const Matrix& out) = 0;
  virtual void Convert(const Matrix& x, const Matrix& out) = 0;

  // Null if this backend can make such weights. Otherwise it completes "backend NAME ...".
  virtual const char* WhyDecline(const Matrix& /*matrix*/,
                                 const sluice_weights_options& /*options*/) const {
    return nullptr;
  }
  // `matrix` was not declined, and may be empty.
  virtual std::unique_ptr<Weights> CreateWeights(const Matrix& matrix,
                                                 const sluice_weights_options& options) = 0;
  virtual void RunLayers(const Ffn& ffn, const Matrix& x, const Matrix& out) = 0;
};

}  // namespace sluice

#endif  // SLUICE_BACKEND_BACKEND_H_
