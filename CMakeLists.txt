cmake_minimum_required(VERSION 3.24)
project(pg_millrace VERSION 0.1.0 LANGUAGES CXX)

include(CheckLanguage)
check_language(CUDA)

set(PG_CONFIG pg_config CACHE STRING "The pg_config of the server to build for")
set(MILLRACE_SANITIZE "" CACHE STRING "Sanitizers for the engine and its tests, as for -fsanitize")
option(MILLRACE_CUDA "Build the CUDA device if there is a CUDA compiler" ON)
option(MILLRACE_TESTING "Build the unit tests, and pause points and faults that tests can order" OFF)
option(MILLRACE_WERROR "Treat warnings as errors" ${MILLRACE_TESTING})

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

foreach(item includedir includedir-server pkglibdir sharedir)
  execute_process(COMMAND ${PG_CONFIG} --${item} OUTPUT_VARIABLE PG_${item} OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()

add_subdirectory(src/engine)
add_subdirectory(src/extension)
add_subdirectory(bench/ceiling)
if(MILLRACE_TESTING)
  add_subdirectory(test/unit)
endif()
