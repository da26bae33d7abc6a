sluice_library(sluice_cpu
  SOURCES cpu_backend.cc attention/*.cc linear/*.cc moe/*.cc recurrent/*.cc runtime/*.cc
          sampling/*.cc vision/*.cc
  PUBLIC sluice_ops PRIVATE ${GLOO_LIBRARY})

# Compiles the inner loops for one instruction set. They are optimised in every kind of build:
# simd/vector.h says why they depend on inlining.
function(sluice_simd_kernels set sources)
  add_library(sluice_simd_${set} OBJECT ${sources})
  target_include_directories(sluice_simd_${set} PRIVATE
    $<TARGET_PROPERTY:sluice_ops,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(sluice_simd_${set} PRIVATE SLUICE_SIMD=${set})
  target_compile_options(sluice_simd_${set} PRIVATE -O3 -fno-math-errno ${ARGN})
  target_sources(sluice_cpu PRIVATE $<TARGET_OBJECTS:sluice_simd_${set}>)
endfunction()

sluice_simd_kernels(portable simd/kernels.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  sluice_simd_kernels(avx2 "simd/kernels.cc;simd/integer_kernels.cc" -mavx2 -mfma -mf16c)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  sluice_simd_kernels(avx512 simd/kernels.cc ${avx512})
  sluice_simd_kernels(avx512_vnni simd/integer_kernels.cc ${avx512} -mavx512vnni)
  sluice_simd_kernels(avx512_bf16 simd/bf16_dots.cc ${avx512} -mavx512bf16)
  sluice_simd_kernels(amx simd/amx.cc ${avx512} -mamx-tile -mamx-bf16)
  sluice_simd_kernels(amx_int8 simd/integer_tiles.cc ${avx512} -mavx512vnni)
endif()

add_executable(sluice_bandwidth bandwidth_main.cc)
target_link_libraries(sluice_bandwidth PRIVATE sluice_cpu)
