sluice_library(sluice_http SOURCES http/*.cc PUBLIC sluice_common PRIVATE CURL::libcurl)
sluice_library(sluice_hub SOURCES hub/*.cc PUBLIC sluice_http PRIVATE OpenSSL::Crypto)
sluice_library(sluice_client SOURCES client/*.cc PUBLIC sluice_http)
sluice_library(sluice_shell SOURCES shell/*.cc
  PUBLIC sluice_client sluice_supervisor
  PRIVATE PkgConfig::Editline OpenSSL::Crypto)
sluice_library(sluice_launch SOURCES launch/*.cc PRIVATE sluice_client)
sluice_library(sluice_command_line
  SOURCES flags/byte_size.cc flags/command_line.cc flags/*_commands.cc flags/flag_*.cc
          flags/default_flags.cc flags/image_flags.cc flags/override_flags.cc flags/peer_*.cc flags/settings.cc flags/spelling.cc
  PRIVATE sluice_client CLI11::CLI11 tomlplusplus::tomlplusplus)
# It runs once, for microseconds, and compiles much faster this way.
target_compile_options(sluice_command_line PRIVATE -O0)

file(GLOB commands CONFIGURE_DEPENDS commands/*.cc check/*.cc)
add_executable(sluice main.cc flags/flags.cc flags/secrets.cc ${commands})
target_link_libraries(sluice PRIVATE
  sluice_command_line sluice_hub sluice_launch sluice_shell sluice_supervisor sluice_frontend
  sluice_tokenizer_worker sluice_rank sluice_engine sluice_check)
if(TARGET sluice_cuda)
  add_dependencies(sluice sluice_cuda)
endif()
