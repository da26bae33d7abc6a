add_subdirectory(jinja)

sluice_library(sluice_tokenizer_worker
  SOURCES *.cc bpe/*.cc parsers/*.cc
  PUBLIC sluice_common sluice_jinja
  PRIVATE PkgConfig::PCRE2 PkgConfig::Utf8proc)
