// Each `*.simd.cpp` is compiled once per instruction set, inside the namespace DM_BUILD. This picks
// one of them at run time.
//
// Keep standard containers and algorithms out of those files: the linker keeps one copy of an
// inline function, and the AVX copy would then run on processors without AVX.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

// DM_DISPATCH(name) is the `name` of the build in use, once DM_DECLARE has declared it.
#if defined(__x86_64__)
#define DM_DECLARE(...) \
  namespace baseline {  \
  __VA_ARGS__;          \
  }                     \
  namespace avx2 {      \
  __VA_ARGS__;          \
  }                     \
  namespace avx512 {    \
  __VA_ARGS__;          \
  }
#define DM_DISPATCH(name)                          \
  (::dualmode::simd::build() == 2   ? avx512::name \
   : ::dualmode::simd::build() == 1 ? avx2::name   \
                                    : baseline::name)
#else
#define DM_DECLARE(...) \
  namespace baseline {  \
  __VA_ARGS__;          \
  }
#define DM_DISPATCH(name) baseline::name
#endif

namespace dualmode::simd {

int build();  // the place in runnable_builds() of the one in use
std::string build_name();
std::vector<std::string> runnable_builds();  // slowest first
void select_build(const std::string &name);

// This thread's working memory, aligned to a cache line. It is kept between calls, so a rule
// allocates nothing, and is valid until the thread asks again.
void *scratch(size_t bytes);

}  // namespace dualmode::simd
