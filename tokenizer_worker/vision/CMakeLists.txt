sluice_library(sluice_images
  PUBLIC sluice_common
  PRIVATE PkgConfig::Images GIF::GIF CURL::libcurl OpenSSL::Crypto)
# Its plain loops over pixels are vectorised only at this level.
set_source_files_properties(resize.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
