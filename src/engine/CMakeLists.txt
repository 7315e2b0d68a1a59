file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
list(FILTER sources EXCLUDE REGEX "^device/")
set(cpu_sources device/batch_like.cpp device/batch_sums.cpp device/cpu.cpp device/screen.cpp device/simd.cpp
                device/simd_tuples.cpp)
add_library(engine STATIC ${sources} ${cpu_sources})
millrace_part(engine protocol kernels engine)
target_include_directories(engine PRIVATE ${PROJECT_SOURCE_DIR}/kmod)
target_link_libraries(engine PUBLIC Threads::Threads ${CMAKE_DL_LIBS} hwy::hwy)
set_source_files_properties(${cpu_sources} cache/sheaf.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(engine PRIVATE <algorithm> <chrono> <condition_variable> <deque> <filesystem> <fstream>
                          <functional> <list> <map> <thread> device/device.h)

if(MILLRACE_TESTING)
  target_sources(engine PRIVATE device/bar.cpp)
  set_source_files_properties(device/bar.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/test/guest/bar)
else()
  target_sources(engine PRIVATE device/no_bar.cpp)
endif()

if(MILLRACE_SANITIZE)
  target_compile_options(engine PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${MILLRACE_SANITIZE} -fno-sanitize-recover=all>)
  target_link_options(engine PUBLIC -fsanitize=${MILLRACE_SANITIZE})
  set_source_files_properties(${cpu_sources} cache/sheaf.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()

if(MILLRACE_CUDA AND CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  # CMake before 3.25.2 does not know that nvcc speaks C++20.
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
  find_package(CUDAToolkit 12.8 REQUIRED)
  add_library(engine_cuda OBJECT device/cuda_kernels.cu device/cuda_moves.cu device/cuda_sorts.cu)
  millrace_part(engine_cuda protocol kernels engine)
  target_compile_options(engine_cuda PRIVATE --fmad=false --expt-relaxed-constexpr -lineinfo --threads=0
                         $<$<BOOL:${MILLRACE_WERROR}>:--Werror=all-warnings>)
  target_sources(engine PRIVATE device/cuda.cpp $<TARGET_OBJECTS:engine_cuda>)
  target_link_libraries(engine PRIVATE CUDA::cudart_static)
else()
  target_sources(engine PRIVATE device/no_cuda.cpp)
endif()

add_executable(millrace-engine main.cpp)
target_link_libraries(millrace-engine PRIVATE engine)
install(TARGETS millrace-engine DESTINATION ${PG_pkglibdir})
