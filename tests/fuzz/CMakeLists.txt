# With SLUICE_FUZZ each target is a libFuzzer program. Otherwise it is a test that replays its seeds.

# sluice_fuzzer(NAME LIBRARY target SOURCES glob... [EXCLUDE regex] [NEEDS target...])
# Instrumented code compiles slowly, so libFuzzer gets only the SOURCES of LIBRARY and what they NEED.
function(sluice_fuzzer name)
  cmake_parse_arguments(ARG "" "LIBRARY;EXCLUDE" "SOURCES;NEEDS" ${ARGN})
  set(target ${name}_fuzzer)
  add_executable(${target} ${target}.cc)
  sluice_export_headers(${target} PRIVATE)
  if(SLUICE_FUZZ)
    sluice_fuzzed_library(fuzzed_${name} "${ARG_SOURCES}" "${ARG_EXCLUDE}")
    target_link_libraries(fuzzed_${name} PUBLIC fuzzed_common ${ARG_NEEDS})
    target_link_libraries(${target} PRIVATE fuzzed_${name} -fsanitize=fuzzer)
  else()
    target_compile_options(${target} PRIVATE -O0)
    target_link_libraries(${target} PRIVATE ${ARG_LIBRARY} replay_seeds)
    add_test(NAME ${target} COMMAND ${target} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
  endif()
endfunction()

function(sluice_fuzzed_library name globs exclude)
  list(TRANSFORM globs PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB sources CONFIGURE_DEPENDS ${globs})
  if(exclude)
    list(FILTER sources EXCLUDE REGEX ${exclude})
  endif()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()

if(SLUICE_FUZZ)
  sluice_fuzzed_library(fuzzed_common
    "common/error.cc;common/json.cc;common/text_file.cc;common/utf8.cc" "")
  target_link_libraries(fuzzed_common PUBLIC Boost::json fmt::fmt glog::glog PkgConfig::Utf8proc)
else()
  sluice_library(replay_seeds SOURCES replay_seeds.cc)
endif()

sluice_fuzzer(grammar LIBRARY sluice_grammar
  SOURCES grammar/format.cc grammar/automaton/*.cc grammar/schema/*.cc grammar/syntax/*.cc
          grammar/masks/matcher.cc grammar/masks/token_trie.cc common/json_reference.cc
  NEEDS sluice_proto)
sluice_fuzzer(jinja LIBRARY sluice_jinja SOURCES tokenizer_worker/jinja/*.cc)
sluice_fuzzer(reply LIBRARY sluice_tokenizer_worker
  SOURCES tokenizer_worker/parsers/*.cc common/json_reference.cc)
sluice_fuzzer(safetensors LIBRARY sluice_model_files
  SOURCES model_files/safetensors/safetensors.cc kernels/formats/floats.cc)
sluice_fuzzer(gguf LIBRARY sluice_model_files
  SOURCES model_files/gguf/*.cc model_files/config.cc model_files/safetensors/safetensors.cc
          kernels/formats/*.cc kernels/formats/gguf/*.cc common/gguf_*.cc
          common/platform/file*.cc common/platform/wildcard.cc
  EXCLUDE "/stored_blocks\\.cc$")
sluice_fuzzer(request LIBRARY sluice_frontend
  SOURCES frontend/anthropic/*.cc frontend/fields/*.cc frontend/generate/request.cc
          frontend/openai/*.cc frontend/requests/json_text.cc frontend/requests/new_id.cc
          frontend/responses/*.cc frontend/infill/request.cc
  EXCLUDE "/(choice|error|output|reply|routes|tokenize)\\.cc$"
  NEEDS sluice_proto OpenSSL::Crypto)
sluice_fuzzer(image LIBRARY sluice_images
  SOURCES tokenizer_worker/vision/*.cc common/parallel.cc
  EXCLUDE "/(fetch|picture_cache)\\.cc$"
  NEEDS sluice_proto PkgConfig::Images GIF::GIF)
