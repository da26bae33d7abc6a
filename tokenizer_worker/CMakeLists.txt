if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/jinja/CMakeLists.txt)
  add_subdirectory(jinja)
  set(jinja sluice_jinja)
endif()

sluice_library(sluice_tokenizer_worker
  SOURCES *.cc bpe/*.cc
  PUBLIC sluice_common ${jinja}
  PRIVATE PkgConfig::PCRE2 PkgConfig::Utf8proc)
