set(SLUICE_SANITIZE "" CACHE STRING "What -fsanitize gets, such as address,undefined or thread")
option(SLUICE_FUZZ "Build the fuzzers with libFuzzer, which needs Clang" OFF)

if(SLUICE_SANITIZE)
  # NDEBUG stays: the distribution's protobuf was built with it, and its headers depend on it.
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
  add_compile_options(-fsanitize=${SLUICE_SANITIZE} -fno-sanitize-recover=undefined
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SLUICE_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND SLUICE_SANITIZE MATCHES "address")
    # As a second shared runtime, UBSan ignores log_path, and a worker's report would be missed.
    # Modules find the runtime among the symbols that the program exports.
    add_link_options(-static-libasan -static-libubsan -rdynamic)
  endif()
endif()
if(SLUICE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link,float-cast-overflow
                      -fno-sanitize-recover=float-cast-overflow)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
endif()
