// A small host for the sanitizers. It runs every rule of the header's test kernels, and each array
// and piece of scratch is an allocation of its own, so that a step past its end shows.
#include <cstdlib>
#include <iostream>
#include <list>
#include <random>

#include "../support/authored.cpp"
#include "functions.cpp"
#include "models.cpp"

DM_KERNEL(wave, "(n),(),(),()->(n),(),()", .nondiff = {3});
DM_KERNEL(swirl, "(n)->(n)");

namespace {

using Shape = std::vector<int64_t>;
std::mt19937 generator;
int outcomes[3];

struct Host {
  std::vector<std::unique_ptr<void, decltype(&free)>> pieces;
  std::list<Shape> shapes;
  int64_t pieces_left = INT64_MAX;

  void *allocate(size_t bytes) {
    void *piece = nullptr;
    if (posix_memalign(&piece, 64, bytes)) abort();
    return pieces.emplace_back(piece, free).get();
  }

  dm_array array(const Shape &lengths, int32_t dtype) {
    int64_t size = 1;
    for (const int64_t length : lengths) size *= length;
    dm_array made{
        nullptr, shapes.emplace_back(lengths).data(), nullptr, size, int32_t(lengths.size()),
        dtype};
    const int64_t count = dm::detail::count_reals(made);
    made.data = allocate(count * (dm::detail::is_wide(dtype) ? 8 : 4));
    for (int64_t i = 0; i < count; ++i) {
      const double x = std::uniform_real_distribution(-0.05, 0.3)(generator);
      if (dtype == DM_INT32)
        static_cast<int32_t *>(made.data)[i] = "pow(a, b)"[i];
      else if (dm::detail::is_wide(dtype))
        static_cast<double *>(made.data)[i] = x;
      else
        static_cast<float *>(made.data)[i] = x;
    }
    return made;
  }

  // Some have no data, as under DM_SPARSE; and so have those in `absent`.
  std::vector<dm_array> like(const std::vector<dm_array> &models, uint64_t absent) {
    std::vector<dm_array> made;
    for (const dm_array &model : models) {
      made.push_back(array({model.shape, model.shape + model.rank}, model.dtype));
      if (absent >> (made.size() - 1) & 1 || generator() % 4 == 0) made.back().data = nullptr;
    }
    return made;
  }
};

struct Input {
  Shape shape;
  int32_t dtype;
};

void run_all(const dm_kernel &kernel, const std::vector<Input> &inputs, int64_t count = -1) {
  Host host;
  std::vector<dm_array> primals, values;
  for (const Input &input : inputs) primals.push_back(host.array(input.shape, input.dtype));
  char message[64];
  const dm_option option{count};
  dm_call call{.struct_size = sizeof(dm_call),
               .primals = primals.data(),
               .options = &option,
               .n_options = count >= 0,
               .context = kernel.context,
               .message = message,
               .message_size = sizeof message,
               .host = &host};
  call.scratch = [](const dm_call *call, size_t bytes) -> void * {
    Host &host = *static_cast<Host *>(call->host);
    return host.pieces_left-- > 0 ? host.allocate(bytes) : nullptr;
  };
  std::vector<dm_shape> described(kernel.n_outputs + kernel.n_aux + kernel.n_residuals);
  if (kernel.shapes(&call, described.data()) != DM_OK) abort();
  for (const dm_shape &each : described)
    values.push_back(host.array({each.shape, each.shape + each.rank}, each.dtype));
  const std::vector<dm_array> outputs(values.begin(), values.begin() + kernel.n_outputs);

  call.residuals = &values.back();

  const uint64_t fixed = kernel.nondifferentiable;
  const auto run = [&](dm_rule rule, const std::vector<dm_array> &results) {
    const auto c = host.like(outputs, 0), t = host.like(primals, fixed),
               u = host.like(primals, fixed);
    call.cotangents = c.data(), call.tangents = t.data(), call.tangents2 = u.data();
    call.results = results.data();
    host.pieces_left = generator() % 8 ? INT64_MAX : generator() % 12;
    if (rule) ++outcomes[rule(&call)];
  };
  run(kernel.value, host.like(values, 0));
  for (const dm_rule rule : {kernel.jvp, kernel.d2}) run(rule, host.like(outputs, 0));
  for (const dm_rule rule : {kernel.vjp, kernel.hvp}) run(rule, host.like(primals, fixed));
  std::vector<dm_array> fused = host.like(values, 0);
  for (const dm_array &gradient : host.like(primals, fixed)) fused.push_back(gradient);
  run(kernel.value_and_grad, fused);
  run(kernel.hessian, {host.array({primals[0].size, primals[0].size}, primals[0].dtype)});
}

}  // namespace

// Prints how many calls gave a result, rejected the point, and failed.
int main() {
  for (int round = 0; round < 200; ++round) {
    const int32_t real = round % 2 ? DM_FLOAT32 : DM_FLOAT64;
    const int64_t n = generator() % 6, many = generator() % 40;
    const Input scalar{{}, real}, vector{{n}, real}, matrix{{n, n}, real}, series{{many}, real};
    run_all(dm_kernel_function, {series, series, {{9}, DM_INT32}});
    run_all(dm_kernel_kalman, {matrix, matrix, vector, scalar, series});
    run_all(dm_kernel_normals, {series, series, scalar});
    run_all(dm_kernel_of_complex, {scalar, scalar});
    run_all(dm_kernel_kepler, {scalar, scalar});
    run_all(dm_kernel_settle, {matrix, vector});
    run_all(dm_kernel_powers, {scalar, scalar}, many);
    run_all(dm_kernel_wave, {series, scalar, {{}, DM_INT32}, scalar});
    run_all(dm_kernel_swirl, {{{many}, round % 2 ? DM_COMPLEX64 : DM_COMPLEX128}});
    for (const dm_kernel &kernel :
         {dm_kernel_by_grad, dm_kernel_by_products, dm_kernel_by_second, dm_kernel_by_hessian})
      run_all(kernel, {series});
  }
  std::cout << outcomes[DM_OK] << ' ' << outcomes[DM_REJECT] << ' ' << outcomes[DM_ERROR] << '\n';
}
