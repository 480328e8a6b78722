#include "host/xla.h"

#include "host/launching.h"
#include "host/run.h"
#include "xla/ffi/api/ffi.h"

namespace dualmode {
namespace {

namespace ffi = xla::ffi;

int32_t dtype_of(ffi::DataType type) {
  switch (type) {
    case ffi::F64: return DM_FLOAT64;
    case ffi::F32: return DM_FLOAT32;
    case ffi::PRED: return DM_BOOL;
    case ffi::S8: return DM_INT8;
    case ffi::S16: return DM_INT16;
    case ffi::S32: return DM_INT32;
    case ffi::S64: return DM_INT64;
    case ffi::U8: return DM_UINT8;
    case ffi::U16: return DM_UINT16;
    case ffi::U32: return DM_UINT32;
    case ffi::U64: return DM_UINT64;
    case ffi::C64: return DM_COMPLEX64;
    case ffi::C128: return DM_COMPLEX128;
    default: return 0;  // which Frame refuses
  }
}

Buffer buffer_of(const ffi::AnyBuffer &buffer) {
  const auto shape = buffer.dimensions();
  return {buffer.untyped_data(), shape.begin(), int64_t(shape.size()),
          dtype_of(buffer.element_type())};
}

struct XlaWorkers final : Workers {
  explicit XlaWorkers(ffi::ThreadPool &pool) : pool(pool) {}
  int64_t count() override { return pool.num_threads(); }
  void schedule(std::function<void()> task) override { pool.Schedule(std::move(task)); }
  ffi::ThreadPool &pool;
};

template <class Action>
ffi::Error with_call(ffi::RemainingArgs operands, ffi::RemainingRets results, std::string_view name,
                     Action action) {
  auto failure = [&](const std::string &why) {
    return ffi::Error::InvalidArgument("kernel '" + std::string(name) + "': " + why);
  };
  Registered *entry = find_kernel(name);
  if (!entry) return failure("not defined in this process; import or load it before this call");
  try {
    const size_t n = operands.size(), total = n + results.size();
    SmallArray<Buffer, 32> buffers(total);
    for (size_t i = 0; i < n; ++i) buffers[i] = buffer_of(*operands.get<ffi::AnyBuffer>(i));
    for (size_t i = n; i < total; ++i) buffers[i] = buffer_of(**results.get<ffi::AnyBuffer>(i - n));
    action(*entry, std::span<const Buffer>(buffers.data(), total));
  } catch (const std::exception &error) {
    return failure(error.what());
  }
  return ffi::Error::Success();
}

ffi::Error execute(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   std::string_view name, ffi::Span<const int64_t> plan) {
  return with_call(operands, results, name, [&](Registered &entry, auto buffers) {
    XlaWorkers workers(pool);
    run(entry, {plan.begin(), plan.size()}, buffers, &workers);
  });
}

ffi::Error enqueue(void *stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   std::string_view name, ffi::Span<const int64_t> plan) {
  return with_call(operands, results, name, [&](Registered &entry, auto buffers) {
    launch(entry.kernel, {plan.begin(), plan.size()}, buffers, stream);
  });
}

// A launch depends on nothing but the buffers and attributes, so XLA may record it in a CUDA graph.
XLA_FFI_DEFINE_HANDLER(device_handler, enqueue,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void *>>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<std::string_view>("kernel")
                           .Attr<ffi::Span<const int64_t>>("plan"),
                       {ffi::Traits::kCmdBufferCompatible});

XLA_FFI_DEFINE_HANDLER(handler, execute,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<std::string_view>("kernel")
                           .Attr<ffi::Span<const int64_t>>("plan"));

}  // namespace

void *xla_handler() { return reinterpret_cast<void *>(handler); }
void *xla_device_handler() { return reinterpret_cast<void *>(device_handler); }

}  // namespace dualmode
