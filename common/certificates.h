#pragma once

#include "common/platform/file.h"

namespace sluice {

// Where this system keeps the certificates that it trusts, or null if libcurl's `built_in` path
// will do. The tarball's libcurl knows only where Debian keeps them.
inline const char* SystemCertificates(const char* built_in) {
  if (built_in == nullptr || IsReadable(built_in)) return nullptr;
  for (const char* path : {
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, RHEL
           "/etc/pki/tls/certs/ca-bundle.crt",
           "/etc/ssl/ca-bundle.pem",  // SUSE
           "/etc/ssl/cert.pem",
       }) {
    if (IsReadable(path)) return path;
  }
  return nullptr;
}

}  // namespace sluice
