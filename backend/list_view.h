// A list whose elements are computed when they are asked for, so that passing it allocates nothing.
#ifndef SLUICE_BACKEND_LIST_VIEW_H_
#define SLUICE_BACKEND_LIST_VIEW_H_

#include <cstddef>

namespace sluice {

template <class T>
class ListView {
 public:
  // Element i is at(i). The view refers to `at`, which must outlive it.
  template <class At>
  ListView(size_t size, const At& at)
      : size_(size), at_(&at), call_([](const void* erased, size_t index) -> T {
          return (*static_cast<const At*>(erased))(index);
        }) {}

  size_t size() const { return size_; }
  T operator[](size_t index) const { return call_(at_, index); }

 private:
  size_t size_;
  const void* at_;
  T (*call_)(const void* at, size_t index);
};

}  // namespace sluice

#endif  // SLUICE_BACKEND_LIST_VIEW_H_
