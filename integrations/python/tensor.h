// A PyTorch tensor in host memory, read through its Python attributes. Exporting one through DLPack
// costs more than a small layer does, and PyTorch's C++ interface would tie the module to one
// release of it.
#ifndef SLUICE_INTEGRATIONS_PYTHON_TENSOR_H_
#define SLUICE_INTEGRATIONS_PYTHON_TENSOR_H_

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sluice/sluice.hpp"

namespace sluice::python {

namespace nb = nanobind;

// Thrown where PyTorch should take the call, as for a nested tensor, which Sluice cannot read.
struct Unfit {};

// PyTorch's objects, and the names of a tensor's attributes. They are looked up once, and kept.
struct Torch {
  static const Torch& Get() {
    static const Torch* torch = nullptr;  // the GIL guards it
    if (torch == nullptr) torch = new Torch();
    return *torch;
  }

  nb::object module = nb::module_::import_("torch");
  nb::object float32 = module.attr("float32");
  nb::object float16 = module.attr("float16");
  nb::object bfloat16 = module.attr("bfloat16");
  nb::object uint8 = module.attr("uint8");
  nb::object strided = module.attr("strided");

  static nb::handle Name(const char* name) { return PyUnicode_InternFromString(name); }
  nb::handle data_ptr = Name("data_ptr");
  nb::handle dtype = Name("dtype");
  nb::handle is_contiguous = Name("is_contiguous");
  nb::handle is_cpu = Name("is_cpu");
  nb::handle is_neg = Name("is_neg");
  nb::handle is_nested = Name("is_nested");
  nb::handle layout = Name("layout");
  nb::handle new_empty = Name("new_empty");
  nb::handle shape = Name("shape");
  nb::handle stride = Name("stride");
};

// Keeps a tensor alive, and knows where its values are. It is made and destroyed with the GIL.
class Tensor {
 public:
  // `object` if it is contiguous and aligned, else a copy that is.
  static Tensor Dense(nb::handle object) {
    Tensor tensor(object);
    const bool dense = tensor.IsReadable() && tensor.Call(Torch::Get().is_contiguous).is(Py_True);
    if (dense) return tensor;
    return tensor.Copy();
  }

  // The same in f32, of rows x cols values.
  static Tensor Floats(nb::handle object, int64_t rows, int64_t cols) {
    Tensor tensor = Dense(object);
    const sluice_matrix matrix = tensor.Matrix();
    if (matrix.rows != rows || matrix.cols != cols) throw Unfit();
    if (tensor.dtype_ == SLUICE_F32) return tensor;
    return Tensor(tensor.object_.attr("float")());
  }

  // A [batch][head][token][size] tensor, copied unless its vectors are contiguous and apart.
  static Tensor Batch(nb::handle object) {
    Tensor tensor(object);
    if (tensor.rank() != 4) throw Unfit();
    const std::array<int64_t, 4> strides = tensor.Strides();
    const auto apart = [&](size_t i) {
      return tensor.Size(i) <= 1 || strides[i] >= tensor.Size(3);
    };
    const bool usable = tensor.IsReadable() && strides[3] == 1 && apart(1) && apart(2);
    if (usable) return tensor;
    return tensor.Copy();
  }

  // `object` itself, never a copy. If `blocks` names a block format, it holds their bytes.
  static Tensor InPlace(nb::handle object, size_t rank, sluice_dtype blocks) {
    Tensor tensor(object, blocks);
    if (tensor.rank() != rank || !tensor.IsReadable()) throw Unfit();
    return tensor;
  }

  // A new, dense tensor of that torch.dtype. PyTorch parses separate sizes faster than a tuple.
  Tensor Empty(const nb::tuple& shape, nb::handle dtype) const {
    const auto create = object_.attr(Torch::Get().new_empty);
    const sluice_dtype code = CodeOf(dtype);
    if (code == dtype_) return {create(*shape), shape, code};
    return {create(shape, nb::arg("dtype") = dtype), shape, code};
  }

  // The same, in this one's shape but for the last dimension.
  Tensor Empty(int64_t cols, nb::handle dtype) const {
    const size_t rank = shape_.size();
    if (rank == 0) throw Unfit();
    const auto shape = nb::steal<nb::tuple>(PyTuple_New(rank));
    if (!shape.is_valid()) throw nb::python_error();
    for (size_t i = 0; i < rank; ++i) {
      nb::object size = i + 1 < rank ? nb::object(shape_[i]) : nb::int_(cols);
      PyTuple_SetItem(shape.ptr(), i, size.release().ptr());
    }
    return Empty(shape, dtype);
  }

  const nb::object& object() const { return object_; }
  std::byte* data() const { return data_; }
  sluice_dtype dtype() const { return dtype_; }
  int64_t ElementBytes() const {
    return dtype_ == SLUICE_F32 ? 4 : dtype_ == SLUICE_F16 || dtype_ == SLUICE_BF16 ? 2 : 1;
  }
  bool HasShapeOf(const Tensor& other) const { return shape_.equal(other.shape_); }
  size_t rank() const { return shape_.size(); }
  int64_t Size(size_t dimension) const { return nb::cast<int64_t>(shape_[dimension]); }

  // In elements, for a tensor of up to four dimensions.
  std::array<int64_t, 4> Strides() const {
    const auto strides = nb::borrow<nb::tuple>(Call(Torch::Get().stride));
    std::array<int64_t, 4> result{};
    for (size_t i = 0; i < rank(); ++i) result[i] = nb::cast<int64_t>(strides[i]);
    return result;
  }

  // A dense tensor, with its leading dimensions as the rows.
  sluice_matrix Matrix() const {
    int64_t rows = 1;
    int64_t cols = 1;
    for (size_t i = 0; i < shape_.size(); ++i) rows *= std::exchange(cols, Size(i));
    return View(data_, rows, cols, 0, dtype_);
  }

 private:
  Tensor(nb::object object, nb::tuple shape, sluice_dtype dtype)
      : object_(std::move(object)), shape_(std::move(shape)), dtype_(dtype), data_(Address()) {}

  explicit Tensor(nb::handle object, sluice_dtype blocks = SLUICE_F32)
      : Tensor(Checked(nb::borrow(object), blocks)) {}

  static Tensor Checked(const nb::object& object, sluice_dtype blocks) {
    const Torch& torch = Torch::Get();
    if (!nb::getattr(object, torch.is_cpu).is(Py_True) ||
        nb::getattr(object, torch.is_nested).is(Py_True) ||
        !nb::getattr(object, torch.layout).is(torch.strided)) {
      throw Unfit();
    }
    const nb::object dtype = nb::getattr(object, torch.dtype);
    return {object, nb::borrow<nb::tuple>(nb::getattr(object, torch.shape)),
            blocks != SLUICE_F32 && dtype.is(torch.uint8) ? blocks : CodeOf(dtype)};
  }

  static sluice_dtype CodeOf(nb::handle dtype) {
    const Torch& torch = Torch::Get();
    if (dtype.is(torch.float32)) return SLUICE_F32;
    if (dtype.is(torch.float16)) return SLUICE_F16;
    if (dtype.is(torch.bfloat16)) return SLUICE_BF16;
    throw Unfit();
  }

  nb::object Call(nb::handle method) const { return object_.attr(method)(); }

  std::byte* Address() const {
    const auto address = nb::cast<uintptr_t>(Call(Torch::Get().data_ptr));
    return reinterpret_cast<std::byte*>(address);  // NOLINT(*-int-to-ptr)
  }

  // A subclass that only wraps other tensors has no address.
  bool IsReadable() const {
    const bool aligned = reinterpret_cast<uintptr_t>(data_) % ElementBytes() == 0;
    return data_ != nullptr && aligned && !Call(Torch::Get().is_neg).is(Py_True);
  }

  Tensor Copy() const {
    const nb::object empty = Torch::Get().module.attr("empty")(
        shape_, nb::arg("dtype") = object_.attr("dtype"), nb::arg("device") = "cpu");
    return Tensor(empty.attr("copy_")(object_));
  }

  nb::object object_;
  nb::tuple shape_;
  sluice_dtype dtype_;
  std::byte* data_;
};

}  // namespace sluice::python

#endif  // SLUICE_INTEGRATIONS_PYTHON_TENSOR_H_
