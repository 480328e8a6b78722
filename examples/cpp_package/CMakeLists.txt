cmake_minimum_required(VERSION 3.21)
project(hidden_markov LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import dualmode; print(dualmode.include_dir())"
  OUTPUT_VARIABLE DUALMODE_INCLUDE OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_library(kernels MODULE kernels.cpp)
target_compile_features(kernels PRIVATE cxx_std_20)
target_include_directories(kernels PRIVATE "${DUALMODE_INCLUDE}")
set_target_properties(kernels PROPERTIES CXX_VISIBILITY_PRESET hidden)
install(TARGETS kernels DESTINATION hidden_markov)
