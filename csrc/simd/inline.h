// For functions that are written once for the CPU's builds and for the GPU.
#pragma once

#ifdef __CUDACC__
#define DM_INLINE __host__ __device__ __forceinline__
#else
#define DM_INLINE [[gnu::always_inline]] inline
#endif

// The same for a lambda, after its parameters.
#define DM_INLINED __attribute__((always_inline))
