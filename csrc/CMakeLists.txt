# Builds dualmode._host. packages/core/CMakeLists.txt includes this.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# The build requires the oldest supported jaxlib: a handler compiled against its headers runs on
# later ones, while one compiled against later headers stops older CPU back ends from starting.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

include_directories(. include)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-psabi>")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS host/*.cpp sampler/*.cpp simd/*.cpp kernels/*.cpp)
set(vectorised ${sources})
list(FILTER vectorised INCLUDE REGEX "\\.simd\\.cpp$")
list(REMOVE_ITEM sources ${vectorised})

# The kernels know nothing of Python, so a compiler's cache can serve them to every version of it.
set(kernel_sources ${sources})
list(FILTER kernel_sources INCLUDE REGEX "/kernels/[^/]+/[^/]+$")
list(REMOVE_ITEM sources ${kernel_sources})
add_library(kernels OBJECT ${kernel_sources})

nanobind_add_module(_host NOMINSIZE LTO ${sources})
target_link_libraries(_host PRIVATE kernels)
target_include_directories(_host SYSTEM PRIVATE "${jaxlib}/include")

# No -march=native and no -ffast-math: one wheel holds every build, and simd/builds.cpp picks one.
function(add_build name)
  add_library(${name} OBJECT ${vectorised})
  target_compile_definitions(${name} PRIVATE DM_BUILD=${name})
  target_compile_options(${name} PRIVATE -ffp-contract=fast -fno-math-errno -Wno-ignored-attributes
                                         ${ARGN})
  target_link_libraries(_host PRIVATE ${name})
endfunction()

# There a point has the same result alone as abreast of others: see simd/abreast.h.
file(GLOB unfused kernels/histfactory/*.simd.cpp)
set_source_files_properties(${unfused} PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

add_build(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_build(avx2 -mavx2 -mfma)
  add_build(avx512 -mavx2 -mfma -mavx512f -mavx512vl -mavx512dq -mprefer-vector-width=256)
endif()

option(DUALMODE_CUDA "Also build the CUDA kernels" OFF)
if(DUALMODE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90)  # others compile the PTX on first use
  endif()
  enable_language(CUDA)
  file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS kernels/*.cu)
  add_library(device OBJECT ${device_sources})
  set_target_properties(device PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
  target_compile_definitions(device PRIVATE DM_BUILD=device)
  target_link_libraries(_host PRIVATE device)
  target_compile_definitions(kernels PRIVATE DUALMODE_CUDA)
endif()

install(TARGETS _host LIBRARY DESTINATION dualmode)
install(DIRECTORY include DESTINATION dualmode)
