// One point's float32 or float64 array, read and written as doubles.
#pragma once

#include "dualmode/kernel.h"
#include "simd/lanes.h"

namespace dualmode::simd::DM_BUILD {

// Whether all the points of a batch have the same array.
DM_INLINE bool is_shared(const dm_call *call, const dm_array &array) {
  for (int64_t axis = 0; axis < call->batch_rank; ++axis)
    if (call->batch_shape[axis] > 1 && array.batch_strides[axis]) return false;
  return true;
}

class VectorView {
 public:
  VectorView(const dm_call *call, const dm_array &array, int64_t point)
      : data_(dm_at(call, &array, point)), size_(array.size), single_(array.dtype == DM_FLOAT32) {}

  // False for a symbolic zero or an unwanted result.
  explicit operator bool() const { return data_; }

  // Calls use(pointer) with the array's own element type.
  template <class Use>
  DM_INLINE void with_type(Use use) const {
    if (single_)
      use(static_cast<float *>(data_));
    else
      use(static_cast<double *>(data_));
  }

  // A symbolic zero reads as zeros.
  double operator[](size_t i) const {
    if (!data_) return 0;
    return single_ ? static_cast<float *>(data_)[i] : static_cast<double *>(data_)[i];
  }

  // Calls take(i, element) for every element.
  template <class Take>
  DM_INLINE void read(Take take) const {
    const size_t size = size_;
    if (!data_)
      for (size_t i = 0; i < size; ++i) take(i, 0.0);
    else
      with_type([&](auto *data) {
        for (size_t i = 0; i < size; ++i) take(i, double(data[i]));
      });
  }

  // Sets every element to give(i), if the result is wanted.
  template <class Give>
  DM_INLINE void write(Give give) const {
    const size_t size = size_;
    if (data_)
      with_type([&](auto *data) {
        for (size_t i = 0; i < size; ++i) data[i] = give(i);
      });
  }

  void fill(double value) const {
    write([=](size_t) { return value; });
  }

  void set(size_t i, double value) const {
    with_type([&](auto *data) { data[i] = value; });
  }

 private:
  void *data_;
  size_t size_;
  bool single_;
};

}  // namespace dualmode::simd::DM_BUILD
