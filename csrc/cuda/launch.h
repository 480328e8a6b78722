// All that touches CUDA itself. The tests put a header with host threads in this one's place.
#pragma once

#include <cuda_runtime.h>

#include "dualmode/kernel.h"
#include "simd/inline.h"

namespace dualmode::cuda {

// The threads of one block.
struct Team {
  static constexpr uint32_t kSize = 128;
  uint32_t rank;

  // Waits for all threads, and tells each whether any of them passed true.
  DM_INLINE bool any(bool flag) const {
#ifdef __CUDA_ARCH__
    return __syncthreads_or(flag);
#else
    return flag;
#endif
  }
};

template <class Body>
__global__ void __launch_bounds__(Team::kSize) run_block(const __grid_constant__ Body body) {
  extern __shared__ __align__(16) char shared[];
  body(Team{threadIdx.x}, blockIdx.x, shared);
}

// Queues body(team, block, shared memory) for each block, and waits for nothing.
template <class Body>
int32_t launch(const dm_call *call, void *stream, uint32_t blocks, size_t shared_bytes,
               const Body &body) {
  void *arguments[] = {const_cast<Body *>(&body)};
  const cudaError_t status =
      cudaLaunchKernel(reinterpret_cast<const void *>(run_block<Body>), blocks, Team::kSize,
                       arguments, shared_bytes, static_cast<cudaStream_t>(stream));
  return status == cudaSuccess ? DM_OK : dm_fail(call, cudaGetErrorString(status));
}

}  // namespace dualmode::cuda
