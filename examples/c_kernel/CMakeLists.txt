cmake_minimum_required(VERSION 3.21)
project(kepler LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import dualmode; print(dualmode.include_dir())"
                OUTPUT_VARIABLE dualmode_include OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_library(kepler MODULE kepler.c)
target_include_directories(kepler PRIVATE "${dualmode_include}")
target_link_libraries(kepler PRIVATE m)
