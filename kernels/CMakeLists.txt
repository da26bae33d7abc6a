sluice_library(sluice_ops SOURCES formats/*.cc formats/gguf/*.cc ops/*.cc PUBLIC sluice_common)
foreach(folder cpu reference check cuda)
  add_subdirectory(${folder})
endforeach()
sluice_library(sluice_kernels SOURCES host.cc open_backend.cc
  PUBLIC sluice_ops PRIVATE sluice_cpu)
