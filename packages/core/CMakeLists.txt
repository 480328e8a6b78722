cmake_minimum_required(VERSION 3.21)
project(dualmode LANGUAGES CXX)

# An sdist carries its own copy of csrc/.
if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/csrc")
  add_subdirectory(csrc)
else()
  add_subdirectory(../../csrc csrc)
endif()
