# XGrammar's C++ library, which no distribution packages, built from its makers' source package.
set(xgrammar_name xgrammar-0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(xgrammar_path 3a/2f/5bf8e8fa6619cff534932f79b0abc81a417d354bc5093252c1a6081d0a93)
set(SLUICE_XGRAMMAR_URL "$ENV{SLUICE_XGRAMMAR_URL}"
    CACHE STRING "A URL or a path of ${xgrammar_name}.tar.gz, for a build that cannot reach PyPI")

# Outside the build folder, so that every build shares one download and ccache's objects.
if(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(xgrammar_cache $ENV{XDG_CACHE_HOME}/sluice)
elseif(NOT "$ENV{HOME}" STREQUAL "")
  set(xgrammar_cache $ENV{HOME}/.cache/sluice)
else()
  set(xgrammar_cache ${PROJECT_BINARY_DIR})
endif()
set(xgrammar_root ${xgrammar_cache}/${xgrammar_name})

function(sluice_fetch_xgrammar)
  file(LOCK ${xgrammar_root}.lock GUARD FUNCTION)
  if(EXISTS ${xgrammar_root})
    return()
  endif()
  set(url https://files.pythonhosted.org/packages/${xgrammar_path}/${xgrammar_name}.tar.gz)
  if(SLUICE_XGRAMMAR_URL MATCHES "://")
    set(url ${SLUICE_XGRAMMAR_URL})
  elseif(SLUICE_XGRAMMAR_URL)
    get_filename_component(url ${SLUICE_XGRAMMAR_URL} ABSOLUTE)
    set(url file://${url})
  endif()
  set(work ${xgrammar_root}.part)
  file(REMOVE_RECURSE ${work})
  message(STATUS "Downloading ${xgrammar_name}")
  file(DOWNLOAD ${url} ${work}/source.tar.gz STATUS status INACTIVITY_TIMEOUT 180)
  list(POP_FRONT status code)
  if(NOT code EQUAL 0)
    message(FATAL_ERROR "${url} could not be downloaded: ${status}. "
                        "Set SLUICE_XGRAMMAR_URL to a copy of it.")
  endif()
  file(SHA256 ${work}/source.tar.gz digest)
  if(NOT digest STREQUAL xgrammar_sha256)
    message(FATAL_ERROR "${url} has the SHA-256 ${digest}, but must have ${xgrammar_sha256}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${work}/source.tar.gz DESTINATION ${work})
  file(RENAME ${work}/${xgrammar_name} ${xgrammar_root})
  file(REMOVE_RECURSE ${work})
endfunction()
sluice_fetch_xgrammar()

set(at ${xgrammar_root}/cpp)
file(GLOB xgrammar_sources ${at}/*.cc ${at}/converter_ext/*.cc ${at}/support/*.cc)

# Its rule for a string with a length admits raw tabs and other control characters, which is not
# JSON. No other way of writing that rule gets its fast masks, so one line is changed in a copy.
file(READ ${at}/json_schema_converter.cc text)
string(REPLACE [[AddCharacterClass({{'"', '"'}, {'\\', '\\'}, {'\r', '\r'}, {'\n', '\n'}}, true)]]
               [[AddCharacterClass({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}}, true)]] text "${text}")
set(converter ${PROJECT_BINARY_DIR}/generated/xgrammar/json_schema_converter.cc)
file(WRITE ${converter}.new "${text}")
file(COPY_FILE ${converter}.new ${converter} ONLY_IF_DIFFERENT)
set_source_files_properties(${converter} PROPERTIES INCLUDE_DIRECTORIES ${at})
list(TRANSFORM xgrammar_sources REPLACE ".*/json_schema_converter\\.cc$" ${converter})

add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(xgrammar PRIVATE -w)
# grammar/xgrammar_log.cc takes its messages.
target_compile_definitions(xgrammar PUBLIC XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM PUBLIC
  ${xgrammar_root}/include ${xgrammar_root}/3rdparty/dlpack/include
  ${xgrammar_root}/3rdparty/picojson)
target_link_libraries(xgrammar PUBLIC Threads::Threads)

# These run once for a grammar or never, and take most of the time to build.
file(GLOB xgrammar_cold ${at}/*_converter.cc ${at}/converter_ext/*.cc ${at}/structural_tag.cc
     ${at}/grammar.cc ${at}/grammar_parser.cc ${at}/grammar_printer.cc ${at}/compiled_grammar.cc
     ${at}/testing.cc)
set_source_files_properties(${xgrammar_cold} ${converter} PROPERTIES COMPILE_OPTIONS -Og)
