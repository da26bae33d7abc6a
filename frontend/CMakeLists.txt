# The package's own CMake files would also ask for its HTTP server and client.
find_library(PROMETHEUS_CORE prometheus-cpp-core REQUIRED)

sluice_library(sluice_frontend PUBLIC sluice_common PRIVATE ${PROMETHEUS_CORE})
