# The Debian package, which tools/package.sh makes with CPack.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The Sluice maintainers" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "language model server for NVIDIA GPUs and CPUs")
set(CPACK_PACKAGE_DESCRIPTION
    "Sluice serves Hugging Face checkpoints through OpenAI's and Anthropic's APIs.\n")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)

if(SLUICE_HAS_CUDA)
  set(cuda ${CUDAToolkit_VERSION_MAJOR})
  set(CPACK_DEBIAN_PACKAGE_RELEASE cuda${cuda})
  # Only suggested, so that the package installs on a machine with no GPU.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libcublas-${cuda}-${CUDAToolkit_VERSION_MINOR}, libnccl2")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CUDAToolkit_LIBRARY_DIR})
  string(APPEND CPACK_PACKAGE_DESCRIPTION
    "It runs on the CPU as it is. A GPU needs NVIDIA's driver and the cuBLASLt of\n"
    "CUDA ${cuda}, and several need NCCL: see /usr/${doc_folder}/docs/install.md.")
else()
  set(CPACK_DEBIAN_PACKAGE_RELEASE cpu)
  string(APPEND CPACK_PACKAGE_DESCRIPTION "This build runs on the CPU only.")
endif()

# The files that only this package has.
install(FILES deploy/systemd/sluice.toml DESTINATION /etc/sluice COMPONENT debian EXCLUDE_FROM_ALL)
install(FILES LICENSE DESTINATION ${doc_folder} RENAME copyright COMPONENT debian EXCLUDE_FROM_ALL)
set(CPACK_INSTALL_CMAKE_PROJECTS
    ${PROJECT_BINARY_DIR} sluice ALL /
    ${PROJECT_BINARY_DIR} sluice debian /)

set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
