sluice_library(sluice_frontend PUBLIC sluice_common PRIVATE PkgConfig::Utf8proc)
