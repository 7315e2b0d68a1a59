# Only a build with libFuzzer links these. The others know how to compile them, which lets clang-tidy check them.
add_library(fuzz_inputs STATIC inputs.cpp)
target_link_libraries(fuzz_inputs PUBLIC test_support)
add_executable(fuzz-seeds seeds.cpp stage_seeds.cpp)
target_compile_options(fuzz-seeds PRIVATE -O0)
target_link_libraries(fuzz-seeds PRIVATE fuzz_inputs)

foreach(target page program messages record)
  add_executable(fuzz-${target} ${target}.cpp)
  target_link_libraries(fuzz-${target} PRIVATE fuzz_inputs)
  target_link_options(fuzz-${target} PRIVATE -fsanitize=fuzzer)
endforeach()
target_include_directories(fuzz-record PRIVATE ${PROJECT_SOURCE_DIR}/src)
