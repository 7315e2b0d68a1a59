# What stands in for PostgreSQL, here and in test/fuzz.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_compile_options(test_support PRIVATE -Og)
target_link_libraries(test_support PUBLIC engine)

find_package(GTest REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(millrace-unit ${test_sources})
target_include_directories(millrace-unit PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(millrace-unit PRIVATE -O0)
target_link_libraries(millrace-unit PRIVATE test_support GTest::gtest)

# Parsing the headers is most of the cost of these files, so each target is compiled as one.
set_target_properties(test_support millrace-unit PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
