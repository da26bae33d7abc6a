sluice_library(sluice_hub SOURCES hub/*.cc
  PUBLIC sluice_common
  PRIVATE CURL::libcurl OpenSSL::Crypto)
sluice_library(sluice_launch SOURCES launch/*.cc PRIVATE sluice_common sluice_hub)
find_package(tomlplusplus REQUIRED)
sluice_library(sluice_command_line
  SOURCES cli/byte_size.cc cli/command_line.cc cli/flag_values.cc cli/settings.cc
  PRIVATE sluice_common CLI11::CLI11 tomlplusplus::tomlplusplus)
# It runs once, for microseconds, and compiles much faster this way.
target_compile_options(sluice_command_line PRIVATE -O0)

add_executable(sluice
  cli/api_keys.cc cli/check.cc cli/doctor.cc cli/flags.cc cli/launch.cc cli/main.cc cli/profile.cc
  cli/serve.cc cli/worker.cc)
target_link_libraries(sluice PRIVATE
  sluice_command_line sluice_hub sluice_launch sluice_supervisor sluice_frontend
  sluice_tokenizer_worker sluice_rank sluice_engine sluice_check)
if(TARGET sluice_cuda)
  add_dependencies(sluice sluice_cuda)
endif()
