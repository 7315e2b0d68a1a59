cmake_minimum_required(VERSION 3.24)
project(pg_millrace VERSION 0.2.0 LANGUAGES CXX)

set(PG_CONFIG pg_config CACHE STRING "The pg_config of the server to build for")
set(MILLRACE_SANITIZE "" CACHE STRING "Sanitizers for the engine and its tests, as for -fsanitize")
option(MILLRACE_CUDA "Build the CUDA device if there is a CUDA compiler" ON)
option(MILLRACE_TESTING "Build the unit tests, and pause points and faults that tests can order" OFF)
option(MILLRACE_WERROR "Treat warnings as errors" ${MILLRACE_TESTING})

if(MILLRACE_CUDA)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    # Machine code from Turing to Blackwell, and PTX for what comes after. Code for 8.0 runs on 8.6 and 8.9 too.
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120)
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(NOTICE "No working nvcc is in PATH, so the engine will run on CPU threads only.")
  endif()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -g1 -DNDEBUG")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
find_package(Threads REQUIRED)
find_package(hwy REQUIRED)

# Each part sees the headers of the parts that it may depend on, and no others.
function(millrace_part target)
  foreach(part IN LISTS ARGN)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/${target})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${part} ${PROJECT_BINARY_DIR}/include/${target}/${part} SYMBOLIC)
  endforeach()
  target_include_directories(${target} PUBLIC ${PROJECT_BINARY_DIR}/include/${target})
  # Pages are read through pointers of many types, and PostgreSQL's results have no fused multiply-add.
  target_compile_options(${target} PUBLIC
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -fno-strict-aliasing -ffp-contract=off $<$<BOOL:${MILLRACE_WERROR}>:-Werror>>)
  target_compile_definitions(${target} PUBLIC $<$<BOOL:${MILLRACE_TESTING}>:MILLRACE_TESTING>)
endfunction()

foreach(item includedir includedir-server pkglibdir sharedir version)
  execute_process(COMMAND ${PG_CONFIG} --${item} OUTPUT_VARIABLE PG_${item} OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()
if(NOT PG_version MATCHES "^PostgreSQL 1[5-8]")
  message(FATAL_ERROR "pg_millrace needs PostgreSQL 15 to 18, but ${PG_CONFIG} is of ${PG_version}. Set PG_CONFIG.")
endif()

add_subdirectory(src/engine)
add_subdirectory(src/extension)

# After an upgrade, a running server still has the old library. A new engine must not misread that one's programs.
file(GLOB protocol CONFIGURE_DEPENDS src/protocol/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${protocol})
set(digest ${PROJECT_VERSION})
foreach(header IN LISTS protocol)
  file(READ ${header} text)
  string(MD5 digest "${digest}${text}")
endforeach()
set_property(SOURCE src/engine/main.cpp src/extension/client/supervisor.cpp TARGET_DIRECTORY millrace-engine pg_millrace
             APPEND PROPERTY COMPILE_DEFINITIONS MILLRACE_PROTOCOL_DIGEST="${digest}")

add_subdirectory(bench/ceiling)
if(MILLRACE_TESTING)
  add_subdirectory(test/unit)
  add_subdirectory(test/fuzz EXCLUDE_FROM_ALL)
endif()
