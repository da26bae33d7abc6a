pkg_check_modules(Systemd REQUIRED IMPORTED_TARGET libsystemd)
sluice_library(sluice_supervisor PUBLIC sluice_common PRIVATE PkgConfig::Systemd)
