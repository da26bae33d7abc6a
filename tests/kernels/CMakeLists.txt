sluice_test(kernels_test SOURCES *.cc LIBRARIES sluice_check sluice_cpu sluice_kernels)

foreach(set avx2 avx512 avx512_vnni avx512_bf16 amx amx_int8)
  if(TARGET sluice_simd_${set})
    add_test(NAME ${set}_code_stays_in_its_namespace
      COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DSET=${set}
              "-DOBJECT=$<TARGET_OBJECTS:sluice_simd_${set}>"
              -P ${CMAKE_CURRENT_SOURCE_DIR}/simd_symbols.cmake)
  endif()
endforeach()
