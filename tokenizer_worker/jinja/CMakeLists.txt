sluice_library(sluice_jinja
  PUBLIC sluice_common
  PRIVATE PkgConfig::Utf8proc)
