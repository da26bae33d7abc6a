# What `cmake --install` copies. The result can be moved: nothing in it names the prefix.
option(SLUICE_REDISTRIBUTABLE "Keep this machine's library folders out of what is installed" OFF)

# The program looks for its module in ../lib, so the two share a private folder.
set(private_folder lib/sluice)
set(doc_folder share/doc/sluice)

install(TARGETS sluice RUNTIME DESTINATION ${private_folder}/bin)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link)
file(CREATE_LINK ../${private_folder}/bin/sluice ${PROJECT_BINARY_DIR}/link/sluice SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/link/sluice DESTINATION bin)

if(TARGET sluice_cuda)
  # Where it looks for cuBLASLt and NCCL, before the system's folders.
  if(SLUICE_REDISTRIBUTABLE)
    set_target_properties(sluice_cuda PROPERTIES INSTALL_RPATH "$ORIGIN;/usr/local/cuda/lib64")
  else()
    set_target_properties(sluice_cuda PROPERTIES
      INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  # Otherwise CMake pads the built file's path with empty entries, which mean the current folder.
  set_target_properties(sluice_cuda PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS sluice_cuda LIBRARY DESTINATION ${private_folder}/lib)
else()
  # The module of an earlier build would be refused.
  set(module ${private_folder}/lib/libsluice_cuda.so)
  install(CODE "file(REMOVE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${module}\")")
endif()

install(FILES deploy/systemd/sluice.service DESTINATION lib/systemd/system)
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME sluice.conf)
install(FILES deploy/systemd/sluice.toml DESTINATION share/sluice)
install(FILES LICENSE README.md DESTINATION ${doc_folder})
install(DIRECTORY docs DESTINATION ${doc_folder})
include(${CMAKE_CURRENT_LIST_DIR}/licenses.cmake)
