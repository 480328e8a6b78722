#include "host/dense.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "host/run.h"

namespace dualmode {
namespace {

// Block (i, j) of the Hessian, where primal i moves and the result for primal j is wanted.
struct Block {
  int row, column;
  std::vector<int64_t> shape;
  std::unique_ptr<double[]> numbers;  // in the dtype of the row's primal
};

template <class Use>
void with_type(int32_t dtype, void *data, Use use) {
  if (dtype == DM_FLOAT32)
    use(static_cast<float *>(data));
  else
    use(static_cast<double *>(data));
}

void compute_blocks(Registered &entry, Frame &frame, int64_t point, std::vector<Block> &blocks) {
  const dm_call &call = frame.call;
  const size_t n = entry.kernel.n_primals;
  std::vector<int64_t> plan{int64_t(Rule::hessian), 0, call.n_options};
  for (int64_t i = 0; i < call.n_options; ++i) plan.push_back(call.options[i].integer);
  const size_t first_flag = plan.size(), first_result = first_flag + frame.first_result;
  plan.resize(first_flag + n, 1);  // of the operands, only the primals are given
  plan.resize(first_result + n * n, 0);

  std::vector<Buffer> buffers;
  for (const dm_array &x : std::span(call.primals, n))
    buffers.push_back({dm_at(&call, &x, point), x.shape, x.rank, x.dtype});
  for (Block &block : blocks) {
    plan[first_result + block.row * n + block.column] = 1;
    buffers.push_back({block.numbers.get(), block.shape.data(), int64_t(block.shape.size()),
                       call.primals[block.row].dtype});
  }
  run(entry, plan, buffers, nullptr);
}

constexpr int kSkippedAtOnce = 8;
constexpr double kZeros[kSkippedAtOnce] = {};

// Zeros of the tangent are skipped, so the columns of an identity cost one row each.
void add_product(const dm_call &call, const Block &block, int64_t point, double weight) {
  const dm_array &tangent = call.tangents[block.row], &result = call.results[block.column];
  const int64_t rows = tangent.size, columns = result.size;
  with_type(tangent.dtype, dm_at(&call, &tangent, point), [&]<class Real>(Real *moves) {
    with_type(result.dtype, dm_at(&call, &result, point), [&](auto *out) {
      const Real *row = reinterpret_cast<const Real *>(block.numbers.get());
      for (int64_t i = 0; i < rows; ++i) {
        while (i + kSkippedAtOnce < rows &&
               !std::memcmp(moves + i, kZeros, kSkippedAtOnce * sizeof(Real)))
          i += kSkippedAtOnce;
        if (const double scale = weight * moves[i]; moves[i] != 0)
          for (int64_t j = 0; j < columns; ++j) out[j] += scale * row[i * columns + j];
      }
    });
  });
}

}  // namespace

int64_t points_per_hessian(Frame &frame) {
  const dm_kernel &k = frame.kernel;
  const dm_call &call = frame.call;
  if (frame.rule != Rule::hvp || !k.hessian) return 0;
  int64_t sharing = 1;  // consecutive points that have the same primals
  for (int64_t axis = call.batch_rank - 1; axis >= 0; --axis) {
    auto varies = [&](const dm_array &x) { return x.batch_strides[axis] != 0; };
    if (std::any_of(call.primals, call.primals + k.n_primals, varies)) break;
    sharing *= call.batch_shape[axis];
  }
  int64_t moving = 0;  // elements that have a tangent or a wanted result
  for (int i = 0; i < k.n_primals; ++i) {
    if (call.primals[i].dtype >= DM_COMPLEX64 && frame.is_differentiable(i)) {
      if (!k.hvp) throw std::invalid_argument("complex primals need 'hvp', not just 'hessian'");
      return 0;
    }
    if (frame.is_given(call.tangents[i]) || frame.is_given(call.results[i]))
      moving += call.primals[i].size;
  }
  const bool beats_hvp = sharing >= 4 && 4 * sharing >= moving;
  return !k.hvp || beats_hvp ? sharing : 0;
}

void hvp_from_hessian(Registered &entry, Frame &frame, int64_t begin, int64_t end) {
  const dm_call &call = frame.call;
  const int n = entry.kernel.n_primals;
  std::vector<Block> blocks;
  for (int i = 0; i < n; ++i)
    for (int j = 0; j < n; ++j) {
      const dm_array &row = call.tangents[i], &column = call.results[j];
      if (!frame.is_given(row) || !frame.is_given(column)) continue;
      Block &block = blocks.emplace_back(Block{i, j, {row.shape, row.shape + row.rank}});
      block.shape.insert(block.shape.end(), column.shape, column.shape + column.rank);
      block.numbers.reset(new double[row.size * column.size + 1]);
    }

  const int64_t sharing = points_per_hessian(frame);
  for (int64_t point = begin; point < end; ++point) {
    if (point == begin || point % sharing == 0) compute_blocks(entry, frame, point, blocks);
    double weight = 0;
    if (void *cotangent = dm_at(&call, call.cotangents, point))
      with_type(call.cotangents->dtype, cotangent, [&](auto *c) { weight = *c; });
    for (const dm_array &result : std::span(call.results, n))
      if (frame.is_given(result))
        with_type(result.dtype, dm_at(&call, &result, point),
                  [&](auto *out) { std::fill_n(out, result.size, 0); });
    for (const Block &block : blocks) add_product(call, block, point, weight);
  }
}

}  // namespace dualmode
