add_subdirectory(jinja)
add_subdirectory(vision)

sluice_library(sluice_tokenizer_worker
  SOURCES *.cc bpe/*.cc chat/*.cc model/*.cc parsers/*.cc requests/*.cc
  PUBLIC sluice_common sluice_images sluice_jinja
  PRIVATE PkgConfig::PCRE2 PkgConfig::Utf8proc OpenSSL::Crypto)

# Each built-in template becomes a string literal, which chat/built_in_template.cc includes.
foreach(family deepseek_v4 kimi_k3)
  set(template chat/templates/${family}.jinja)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${template})
  file(READ ${template} text)
  file(CONFIGURE OUTPUT templates/${family}.inc CONTENT [[R"jinja(@text@)jinja"]] @ONLY)
endforeach()
set_source_files_properties(chat/built_in_template.cc PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
